// SPDX-License-Identifier: BSD-3-Clause
// Reports the end of one operation to a UCT completion object.
#pragma once

#include "abi/ucx.h"

namespace mlx4::abi {

// A completion counts several operations, keeps the first error, and is called after the last.
inline void complete(uct_completion_t& completion, ucs_status_t status) noexcept {
    uct_completion_update_status(&completion, status);
    if (--completion.count == 0) {
        completion.func(&completion);
    }
}

} // namespace mlx4::abi
