// SPDX-License-Identifier: BSD-3-Clause
// The signals of `mlx4sim inject`.
#pragma once

#include "sim/control/front_end.h"
#include "sim/fabric/os.h"

#include <cerrno>
#include <cstring>

namespace mlx4sim {

// Sends a signal, and waits until a process that it stops or kills has got there. Returns what went
// wrong, or nothing.
inline text deliver(signal_order order) {
    constexpr int attempts = 5000;
    const timespec pause{0, millisecond};
    if (kill(order.pid, order.number) != 0) {
        return text("cannot signal process %d: %s", order.pid, strerror(errno));
    }
    if (order.number == SIGCONT || order.pid == getpid()) {
        return {};
    }
    const char* states = order.number == SIGSTOP ? "TtZX" : "ZX";
    for (int attempt = 0;
         attempt < attempts && strchr(states, os::process_state(order.pid)) == nullptr; ++attempt) {
        nanosleep(&pause, nullptr);
    }
    return {};
}

} // namespace mlx4sim
