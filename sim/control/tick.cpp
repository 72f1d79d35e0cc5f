// SPDX-License-Identifier: BSD-3-Clause
// One round of everything that the adapters do without a doorbell.
#include "sim/control/tick.h"

#include "sim/card/scheduler.h"
#include "sim/kernel/uverbs.h"

#include <endian.h>

namespace mlx4sim {

bool tick() {
    fabric& all = shared();
    const uint64_t before = all.progress;
    all.core_clock[0] = htobe32(static_cast<uint32_t>(core_clock_cycles() >> 32U));
    all.core_clock[1] = htobe32(static_cast<uint32_t>(core_clock_cycles()));
    reclaim_dead_processes();
    if (all.counted[counter::contexts] != all.trapped_contexts) {
        poll_untrapped_queues();
    }
    run_due_work();
    return all.progress != before;
}

} // namespace mlx4sim
