// SPDX-License-Identifier: BSD-3-Clause
// What the timing model remembers. Its times are predicted nanoseconds, and have nothing to do with
// the clock by which the emulator runs.
#pragma once

#include "sim/fabric/prices.h"

#include <cstdint>

namespace mlx4sim {

// A bus or a link interleaves packets, so a doorbell, a WQE, a CQE or an ACK does not wait for the
// end of a long message.
enum class traffic : uint8_t { payload, control };

// A part that serves one request at a time, such as one direction of a link.
struct resource {
    struct queue {
        double empty_at; // on the critical path
        uint64_t latest_request;
    };

    double busy;     // in all
    queue queues[2]; // for each kind of traffic
};

// Parts that work side by side, and so are busy for as long as the busiest of them.
struct resource_group {
    double busy;
    double busy_at_lull; // where every part started level
    uint64_t lull;
};

// Holds the table slots of QPs; 0 is a free entry.
template <unsigned capacity>
struct qp_cache {
    uint32_t entries[capacity];
    uint32_t latest;
    uint32_t used;
    uint32_t misses;
};

struct qp_load {
    resource requester, responder;
    double completed_at;
    uint16_t sending_entry, receiving_entry; // where the caches hold it, if they still do
};

struct port_load {
    resource out, in;
    resource_group link;
};

struct adapter_load {
    resource sending, receiving, atomics;
    resource bus_out, bus_in;
    resource_group adapter, bus;
    qp_cache<price::sending_qps> sending_cache;
    qp_cache<price::receiving_qps> receiving_cache;
};

// The chain of requests of which each was posted after the one before had reached its node.
struct critical_path {
    double end;
    double latest_lull_at;
    uint64_t lulls;
    uint64_t requests; // numbers them, so that none waits for itself

    // Everything has landed, and all parts of all adapters are idle.
    void lull() {
        latest_lull_at = end;
        ++lulls;
    }
};

} // namespace mlx4sim
