// SPDX-License-Identifier: BSD-3-Clause
// Runs a 32-bit atomic for a peer, on the CPU.
//
// The adapter has 64-bit atomics only. Its masked form of a 32-bit one writes the whole word back,
// and so can undo a store that the CPU made to the other half meanwhile.
#pragma once

#include "md/region_table.h"
#include "protocol/control.h"

namespace mlx4 {

// Checks the key, the range and the alignment, as the adapter would.
control::atomic_reply execute_atomic(const region_table& regions,
                                     const control::atomic_request& request) noexcept;

} // namespace mlx4
