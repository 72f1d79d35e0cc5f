// SPDX-License-Identifier: BSD-3-Clause
// Notices when registered memory is unmapped, for stale_pages=violation.
#pragma once

#include "sim/kernel/objects.h"

namespace mlx4sim {

// Starts this process's watcher thread if its node asks for one. Call without the fabric's lock.
void start_unmap_watcher(const context& ctx);

void watch_for_unmapping(const context& ctx, uint64_t address, uint64_t length);

} // namespace mlx4sim
