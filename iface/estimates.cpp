// SPDX-License-Identifier: BSD-3-Clause
// Estimates for each kind of operation. tests/selection/test_thresholds.py compares the protocols
// that UCP derives from them with stock's.
#include "iface/estimates.h"

#include "abi/config.h"
#include "base/launcher.h"

#include <algorithm>

namespace mlx4 {
namespace {

// UCX's nominal figures for the bus: telling the adapter, a CQE, and the adapter's fetch of a
// payload that is not inline.
constexpr double bus = abi::estimates_include_bus ? 1 : 0;
constexpr double doorbell = bus * 40e-9;
constexpr double completion = bus * 20e-9;
constexpr double fetch = bus * 350e-9;

// A send also waits for its receive WQE and its CQE, and a zero-copy one ends only with its
// acknowledgement.
constexpr double receive = 650e-9;
constexpr double acknowledgement = 350e-9;
// Where UCP counts that wait twice, the messages of a rendezvous must claim as much again.
constexpr double second_count = abi::ucp_counts_latency_twice ? 470e-9 : 0;

// A rendezvous puts three more packets on the wire, which is 2% of 8 KiB. UCP does not count them,
// and gives it a bonus of 1% instead. Without this, every message would take it on a busy node.
constexpr double gain_of_short = 1.02;

// Stock's formula for the threshold counts its overhead twice and its latency four times. This much
// more latency makes up for our lower overhead, and still lets us win UCP's choice of transport.
constexpr double headroom = abi::ucp_estimates_protocols ? 0 : 45e-9;

// What the job has told UCP, or else its launcher us. It is `unknown` if neither has.
double job_figure(const char* setting, int from_launcher, double unknown) noexcept {
    try {
        const int given = std::atoi(abi::read_variable(setting).value_or("").c_str());
        return given > 0 ? given : from_launcher > 0 ? from_launcher : unknown;
    } catch (const std::bad_alloc&) {
        return unknown;
    }
}

// Before 1.16, UCP starts rendezvous at
//
//     (4 latency + 2 overhead) / (1% of the time of a byte + a fragment's overhead / its size).
//
// This is the overhead of a fragment that gives stock's threshold.
double fragment_overhead(const transport_costs& costs, link_speed link) noexcept {
    constexpr double most_ranks_on_rc = 90; // in a larger job stock's messages go over UD
    constexpr double usual_ranks_on_node = 32;
    static const double ranks =
        std::min(job_figure("NUM_EPS", launcher_size(), most_ranks_on_rc), most_ranks_on_rc);
    static const double ranks_on_node =
        job_figure("NUM_PPN", launcher_local_size(), usual_ranks_on_node);
    constexpr double latency_per_rank = 1e-9; // rc_verbs claims that
    constexpr double margin = 0.98;
    const double ratio = margin * (4 * (link.latency + headroom) + 2 * costs.overhead) /
                         (4 * (link.latency + ranks * latency_per_rank) + 2 * costs.stock_overhead);
    const double wire = 0.01 * costs.stock_fragment * ranks_on_node / link.bandwidth;
    return std::max(ratio * (wire + costs.stock_overhead + doorbell + completion) - wire, 0.0);
}

} // namespace

abi::perf_estimate estimate(abi::ep_operation operation, const transport_costs& costs,
                            link_speed link) noexcept {
    using enum abi::raw::ep_operation;
    abi::perf_estimate perf{.send_pre_overhead = costs.overhead,
                            .send_post_overhead = doorbell,
                            .recv_overhead = costs.overhead,
                            .bandwidth = {.dedicated = 0, .shared = link.bandwidth},
                            .latency = {.c = link.latency + headroom, .m = 0}};
    const bool zcopy = operation == am_zcopy || operation == put_zcopy || operation == get_zcopy;
    const bool bcopy = operation == am_bcopy || operation == put_bcopy || operation == get_bcopy;
    if (operation == am_short) {
        perf.bandwidth.shared *= gain_of_short;
    } else if (operation == am_zcopy && !abi::ucp_estimates_protocols) {
        perf.send_pre_overhead = fragment_overhead(costs, link);
        perf.send_post_overhead = 0;
    } else if (zcopy || bcopy) {
        // With UCP's request and a buffer or a record, these cost about as much as stock's.
        constexpr double buffer = bus * 10e-9;
        perf.send_pre_overhead = costs.stock_overhead + (bcopy ? buffer : 0);
        perf.send_post_overhead += zcopy ? completion : 0;
        perf.recv_overhead = costs.stock_overhead;
        perf.latency.c +=
            fetch + (operation == am_bcopy   ? receive + second_count + costs.cache_misses
                     : operation == am_zcopy ? receive + acknowledgement
                                             : 0);
    }
    return perf;
}

} // namespace mlx4
