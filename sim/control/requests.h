// SPDX-License-Identifier: BSD-3-Clause
// The calls of mlx4sim.h and `mlx4sim inject` as plain data, which can also leave a guest.
#pragma once

#include "sim/control/front_end.h"

namespace mlx4sim {

struct control_request {
    enum class kind : uint8_t {
        step,
        hold,
        resume,
        advance,
        seed,
        jitter,
        set,
        inject,
        node_counter,
        port_counter,
        take_violations
    };

    kind what;
    uint64_t value = 0;
    int node = 0; // for inject, the caller's own
    int adapter = 0, port = 0;
    text words{};
};

struct control_reply {
    int64_t value = 0;
    signal_order signal{};
    text message{}; // an error, or the first violation
};

// Takes the fabric's lock.
control_reply serve(front_end& front, const control_request& asked);

// Has a request served, wherever the fabric is. Each library with the API of mlx4sim.h defines
// this. Outside a run the reply has a message, and the value -1.
control_reply submit(const control_request& asked);

} // namespace mlx4sim
