// SPDX-License-Identifier: BSD-3-Clause
// Compiles an operation twice: for its commonest arguments, with the tests that they imply folded
// away, and for all others.
#pragma once

#include "engine/compiler.h"

namespace mlx4 {

template <typename Op, typename... Arguments>
MLX4_NOINLINE auto run_uncommon_case(Arguments... arguments) noexcept {
    return Op::run(arguments...);
}

// Has the signature of Op::run(), which is inline, and of Op::is_common().
template <typename Op, typename... Arguments>
auto run_by_case(Arguments... arguments) noexcept -> decltype(Op::run(arguments...)) {
    return Op::is_common(arguments...) ? Op::run(arguments...)
                                       : run_uncommon_case<Op>(arguments...);
}

} // namespace mlx4
