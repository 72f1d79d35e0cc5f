// SPDX-License-Identifier: BSD-3-Clause
// Reads UCT's gather lists.
#pragma once

#include "engine/compiler.h"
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

// Copies all pieces, one behind the other.
inline void flatten(std::byte* to, iov_list list) noexcept {
    for (const uct_iov_t& piece : list) {
        to = std::copy_n(static_cast<const std::byte*>(piece.buffer), length_of(piece), to);
    }
}

} // namespace mlx4
