// SPDX-License-Identifier: BSD-3-Clause
// The registers that software writes: doorbells and BlueFlame.
#pragma once

#include "sim/fabric/fabric.h"

#include <span>

namespace mlx4sim {

enum class uar_page : uint8_t { doorbell, blueflame };

// One store instruction. Called with signals blocked, and without the fabric's lock.
void store_to_uar(uar& region, uar_page page, uint32_t offset, std::span<const uint8_t> data);

// The queue that a send or CQ doorbell names. Null, after a violation, if it may not be rung here.
qp* rung_qp(uar& region, uint32_t qpn);
cq* rung_cq(uar& region, uint32_t cqn);

void uar_violation(uar& region, const char* rule, const text& details);
void report_stray_store(uar& region, uint32_t offset, size_t size);

} // namespace mlx4sim
