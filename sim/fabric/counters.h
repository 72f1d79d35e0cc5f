// SPDX-License-Identifier: BSD-3-Clause
// What the adapters count, per port, adapter and node and in total.
#pragma once

#include <cstdint>
#include <iterator>
#include <string_view>

namespace mlx4sim {

enum class counter : uint8_t {
    rc_wqes,
    ud_wqes,
    xrc_wqes,
    uc_wqes,
    raw_wqes,
    atomics,
    sent_bytes,
    received_bytes,
    ud_dropped,
    rnr_naks,
    timeouts,
    dma_reads,
    flight_ns,
    link_ns,
    // The rest belong to an adapter, not to a port.
    receive_wqe_reads,
    all_dma_reads,
    dma_writes,
    blueflame_posts,
    doorbells,
    mmio_writes,
    mmio_bytes,
    cqes,
    send_cqes,
    error_cqes,
    completion_events,
    adapter_ns,
    pcie_ns,
    critical_path_ns,
    qp_cache_misses,
    commands,
    firmware_commands,
    injected_failures,
    registrations,
    registered_bytes,
    violations,
    contexts,
    pds,
    mrs,
    mws,
    cqs,
    srqs,
    xrcds,
    qps,
    peak_qps,
    pinned_bytes,
    peak_pinned_bytes,
    end
};

inline constexpr std::string_view counter_names[] = {"rc_wqes",
                                                     "ud_wqes",
                                                     "xrc_wqes",
                                                     "uc_wqes",
                                                     "raw_wqes",
                                                     "atomics",
                                                     "sent_bytes",
                                                     "received_bytes",
                                                     "ud_dropped",
                                                     "rnr_naks",
                                                     "timeouts",
                                                     "dma_reads",
                                                     "flight_ns",
                                                     "link_ns",
                                                     "receive_wqe_reads",
                                                     "all_dma_reads",
                                                     "dma_writes",
                                                     "blueflame_posts",
                                                     "doorbells",
                                                     "mmio_writes",
                                                     "mmio_bytes",
                                                     "cqes",
                                                     "send_cqes",
                                                     "error_cqes",
                                                     "completion_events",
                                                     "adapter_ns",
                                                     "pcie_ns",
                                                     "critical_path_ns",
                                                     "qp_cache_misses",
                                                     "commands",
                                                     "firmware_commands",
                                                     "injected_failures",
                                                     "registrations",
                                                     "registered_bytes",
                                                     "violations",
                                                     "contexts",
                                                     "pds",
                                                     "mrs",
                                                     "mws",
                                                     "cqs",
                                                     "srqs",
                                                     "xrcds",
                                                     "qps",
                                                     "peak_qps",
                                                     "pinned_bytes",
                                                     "peak_pinned_bytes"};

inline constexpr size_t counter_count = static_cast<size_t>(counter::end);
inline constexpr size_t port_counter_count = static_cast<size_t>(counter::receive_wqe_reads);
static_assert(std::size(counter_names) == counter_count);

struct counters {
    int64_t values[counter_count];

    int64_t& operator[](counter which) { return values[static_cast<size_t>(which)]; }

    void add(counter which, int64_t amount) {
        const int64_t value = (*this)[which] += amount;
        if (which == counter::dma_reads || which == counter::receive_wqe_reads) {
            (*this)[counter::all_dma_reads] += amount;
        } else if (which == counter::qps || which == counter::pinned_bytes) {
            int64_t& peak =
                (*this)[which == counter::qps ? counter::peak_qps : counter::peak_pinned_bytes];
            peak = value > peak ? value : peak;
        }
    }
};

} // namespace mlx4sim
