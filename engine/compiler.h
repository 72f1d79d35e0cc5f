// SPDX-License-Identifier: BSD-3-Clause
// Tells the compiler which code is the data path and which is not.
#pragma once

// Without optimisation GCC would keep the dead branches of what it inlines, and warn of them.
#ifdef __OPTIMIZE__
#define MLX4_INLINE [[gnu::always_inline]] inline
#define MLX4_INLINE_LAMBDA __attribute__((always_inline))
#else
#define MLX4_INLINE inline
#define MLX4_INLINE_LAMBDA
#endif
// GCC must not rearrange the arguments either, or a jump to the function would first shuffle them.
#if __has_cpp_attribute(gnu::noipa)
#define MLX4_NOINLINE [[gnu::noipa]]
#else
#define MLX4_NOINLINE [[gnu::noinline]]
#endif
#define MLX4_COLD [[gnu::noinline, gnu::cold]]

namespace mlx4 {

// Makes the compiler forget what it has loaded. An update that follows is then one instruction on
// memory, and holds no register until it is due.
MLX4_INLINE void forget_memory() noexcept {
    asm volatile("" ::: "memory");
}

// Takes one from a positive count: a subtraction and a branch.
MLX4_INLINE bool try_decrement(int& count) noexcept {
    if (--count >= 0) [[likely]] {
        return true;
    }
    forget_memory();
    ++count;
    return false;
}

} // namespace mlx4
