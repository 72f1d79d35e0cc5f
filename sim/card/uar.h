// SPDX-License-Identifier: BSD-3-Clause
// The registers that software writes: doorbells and BlueFlame.
#pragma once

#include "sim/fabric/fabric.h"

#include <span>

namespace mlx4sim {

enum class uar_page : uint8_t { doorbell, blueflame };

// One store instruction. Called with signals blocked, and without the fabric's lock.
void store_to_uar(uar& region, uar_page page, uint32_t offset, std::span<const uint8_t> data);

} // namespace mlx4sim
