// SPDX-License-Identifier: BSD-3-Clause
// Invariants, checked in the build that the tests link (-DMLX4_CHECKED) and absent from the
// release. They are for our own mistakes: what a user or a peer can cause gets an error instead.
#pragma once

#include <cstdio>
#include <cstdlib>

namespace mlx4 {

#ifdef MLX4_CHECKED
inline constexpr bool checks_invariants = true;
#else
inline constexpr bool checks_invariants = false;
#endif

[[noreturn, gnu::cold]] inline void violated(const char* what, const char* file,
                                             int line) noexcept {
    std::fprintf(stderr, "%s:%d: uct-mlx4: this does not hold: %s\n", file, line, what);
    std::abort();
}

} // namespace mlx4

#define MLX4_ASSERT(condition)                                                                     \
    ((!::mlx4::checks_invariants || (condition))                                                   \
         ? void()                                                                                  \
         : ::mlx4::violated(#condition, __FILE__, __LINE__))
