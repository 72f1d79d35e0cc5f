// SPDX-License-Identifier: BSD-3-Clause
// Reads UCT's gather lists.
#pragma once

#include "engine/engine.h"
#include "md/memory_domain.h"

#include <algorithm>
#include <span>

namespace mlx4 {

using iov_list = std::span<const uct_iov_t>;

MLX4_INLINE size_t length_of(const uct_iov_t& piece) noexcept {
    return piece.length * piece.count;
}

MLX4_INLINE size_t length_of(iov_list list) noexcept {
    if (list.size() == 1) [[likely]] {
        return length_of(list[0]);
    }
    size_t total = 0;
    for (const uct_iov_t& piece : list) {
        total += length_of(piece);
    }
    return total;
}

MLX4_INLINE engine::local_buffer buffer_of(const uct_iov_t& piece) noexcept {
    return {piece.buffer, static_cast<uint32_t>(length_of(piece)), local_key_of(piece.memh)};
}

// Writes a request that gathers from `head` and the pieces, or scatters to the pieces.
template <engine::transfer Kind>
MLX4_INLINE void refer_to(engine::request_writer request, engine::local_buffer head, iov_list list,
                          auto&& post) noexcept {
    request.refer<Kind>(
        head, list.size(), [&](size_t i) MLX4_INLINE_LAMBDA { return length_of(list[i]); },
        [&](size_t i) MLX4_INLINE_LAMBDA { return buffer_of(list[i]); }, post);
}

// Copies all pieces, one behind the other.
inline void flatten(std::byte* to, iov_list list) noexcept {
    for (const uct_iov_t& piece : list) {
        to = std::copy_n(static_cast<const std::byte*>(piece.buffer), length_of(piece), to);
    }
}

} // namespace mlx4
