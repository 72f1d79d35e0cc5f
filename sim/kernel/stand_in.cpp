// SPDX-License-Identifier: BSD-3-Clause
// The stand-in kernel as a front end.
#include "sim/kernel/stand_in.h"

#include "sim/card/scheduler.h"
#include "sim/control/signals.h"
#include "sim/kernel/polling.h"
#include "sim/kernel/sysfs.h"
#include "sim/kernel/uverbs.h"

#include <endian.h>

namespace mlx4sim {

void stand_in::tick() {
    fabric& all = shared();
    all.core_clock[0] = htobe32(static_cast<uint32_t>(core_clock_cycles() >> 32U));
    all.core_clock[1] = htobe32(static_cast<uint32_t>(core_clock_cycles()));
    reclaim_dead_processes();
    poll_untrapped_queues();
    run_due_work();
}

text stand_in::change_setting(std::string_view assignment) {
    return apply_setting(assignment);
}

node* stand_in::powered_node(unsigned id) {
    return &booted_node(id);
}

std::optional<int> stand_in::command_named(std::string_view name) {
    return verb_named(name);
}

text stand_in::command_names() {
    return verb_names();
}

// The signal takes effect while we hold the lock, so its victim is not in the middle of a WQE.
text stand_in::send_signal(signal_order order, signal_order& left_to_caller) {
    process* victim = kernel().processes.find(0, order.pid);
    if (victim == nullptr) {
        return text("process %d has no device of this fabric open", order.pid);
    }
    if (order.pid == getpid()) {
        left_to_caller = order;
        return {};
    }
    const text error = deliver(order);
    if (error.empty() && order.number == SIGKILL) {
        victim->memory->gone = true;
        reclaim_dead_processes();
    }
    return error;
}

} // namespace mlx4sim
