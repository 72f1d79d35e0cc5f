// SPDX-License-Identifier: BSD-3-Clause
// Decides when the adapters do their work.
#pragma once

#include "sim/fabric/fabric.h"

namespace mlx4sim {

// Has a QP looked at no later than `time`.
void wake_at(qp& queue, uint64_t time);

// Fails a QP. Its queues are flushed when it is next looked at.
void enter_error_state(qp& queue);

// Does all the work that is due.
void run_due_work();

// Looks at a share of the trapped QPs for WQEs that have had no doorbell for `patience`
// nanoseconds. Only the ticker calls this.
void watch_for_unrung_wqes(uint64_t patience);

} // namespace mlx4sim
