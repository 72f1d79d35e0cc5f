// SPDX-License-Identifier: BSD-3-Clause
// Drives the emulated adapter between measurements.
#pragma once

#include "sim/mlx4sim.h"

namespace bench {

// Returns 0 if there was no work. Its clock moves too, or a send that found no receive buffer
// would never be retried.
inline int step_adapter() {
    constexpr uint64_t millisecond = 1'000'000;
    mlx4sim_advance(millisecond);
    return mlx4sim_step();
}

} // namespace bench
