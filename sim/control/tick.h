// SPDX-License-Identifier: BSD-3-Clause
// One round of everything that the adapters do without a doorbell.
#pragma once

namespace mlx4sim {

// Returns whether anything happened. Needs the fabric's lock.
bool tick();

} // namespace mlx4sim
