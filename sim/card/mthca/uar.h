// SPDX-License-Identifier: BSD-3-Clause
// InfiniHost's doorbells.
#pragma once

#include "sim/fabric/fabric.h"

#include <span>

namespace mlx4sim::mthca {

// One store instruction. Needs the fabric's lock.
void store_to_doorbell(uar& region, uint32_t offset, std::span<const uint8_t> data);

} // namespace mlx4sim::mthca
