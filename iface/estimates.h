// SPDX-License-Identifier: BSD-3-Clause
// What an interface tells UCP of its speed. UCP chooses transports and protocols by that.
//
// Two of its choices matter to us. A message of up to 8 KiB should be short, which costs UCP the
// least. And rendezvous must not start below stock's threshold, since a program that sends before
// it receives would hang; nor far above it, since an eager message is copied.
#pragma once

#include "abi/iface_ops.h"

namespace mlx4 {

// Times are in seconds.
struct transport_costs {
    double overhead; // of the CPU, for a short message
    double extra_latency;
    unsigned header_bytes;
    // What the stock transport that it replaces claims as its overhead, and the size of that one's
    // fragments.
    double stock_overhead = 75e-9;
    unsigned stock_fragment = 8256;
    // What a message that is not short waits besides, when the adapters have to fetch its QPs'
    // state.
    double cache_misses = 0;
};

struct link_speed {
    double latency;
    double bandwidth; // bytes a second
};

abi::perf_estimate estimate(abi::ep_operation operation, const transport_costs& costs,
                            link_speed link) noexcept;

} // namespace mlx4
