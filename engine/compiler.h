// SPDX-License-Identifier: BSD-3-Clause
// Tells the compiler which code is the data path and which is not.
#pragma once

#define MLX4_INLINE [[gnu::always_inline]] inline
#define MLX4_NOINLINE [[gnu::noinline]]
#define MLX4_COLD [[gnu::noinline, gnu::cold]]
