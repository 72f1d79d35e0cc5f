// SPDX-License-Identifier: BSD-3-Clause
// Stands in for the doorbells that are not trapped.
#pragma once

namespace mlx4sim {

// Looks for the new WQEs and arming requests of every context whose doorbell page is plain memory.
void poll_untrapped_queues();

} // namespace mlx4sim
