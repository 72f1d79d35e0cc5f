// SPDX-License-Identifier: BSD-3-Clause
// Compiles an operation twice: for its commonest arguments, with the tests that they imply folded
// away, and for all others.
#pragma once

#include "engine/compiler.h"

namespace mlx4 {

// Out of line, so that neither copy saves the registers that the other needs.
template <typename Op, bool IsCommon, typename... Arguments>
MLX4_NOINLINE auto run_case(Arguments... arguments) noexcept {
    if (IsCommon && !Op::is_common(arguments...)) {
        __builtin_unreachable();
    }
    return Op::run(arguments...);
}

// Has the signature of Op::run(), which is inline, and of Op::is_common().
template <typename Op, typename... Arguments>
MLX4_INLINE auto run_by_case(Arguments... arguments) noexcept {
    return Op::is_common(arguments...) ? run_case<Op, true>(arguments...)
                                       : run_case<Op, false>(arguments...);
}

} // namespace mlx4
