// SPDX-License-Identifier: BSD-3-Clause
// Copies of a few bytes, which a call of memcpy() would cost more than.
#pragma once

#include "engine/compiler.h"

#include <cstddef>
#include <cstring>

namespace mlx4::engine {

template <size_t Width>
MLX4_INLINE void copy_both_ends(std::byte* to, const std::byte* from, size_t length) noexcept {
    std::memcpy(to, from, Width);
    std::memcpy(to + length - Width, from + length - Width, Width);
}

// The commonest lengths by far.
constexpr bool is_one_or_two_words(unsigned length) noexcept {
    return length - 8 <= 8;
}

// Copies at most 64 bytes without a call or a loop, touching no byte outside either range.
MLX4_INLINE void copy_short(void* target, const void* source, unsigned length) noexcept {
    auto* to = static_cast<std::byte*>(target);
    const auto* from = static_cast<const std::byte*>(source);
    if (__builtin_constant_p(length)) {
        std::memcpy(to, from, length);
    } else if (length > 16) {
        if (length > 32) {
            copy_both_ends<32>(to, from, length);
        } else {
            copy_both_ends<16>(to, from, length);
        }
    } else if (length >= 8) [[likely]] {
        copy_both_ends<8>(to, from, length);
    } else if (length >= 4) {
        copy_both_ends<4>(to, from, length);
    } else if (length > 0) {
        to[0] = from[0];
        to[length / 2] = from[length / 2];
        to[length - 1] = from[length - 1];
    }
}

} // namespace mlx4::engine
