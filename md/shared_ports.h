// SPDX-License-Identifier: BSD-3-Clause
// What our transports and stock's must tell UCP alike about the ports of one adapter. Where they
// disagree, the two ends of a connection choose different lanes, and UCP aborts.
#pragma once

#include "abi/topo.h"

#include <array>
#include <atomic>
#include <span>

namespace mlx4 {

class shared_ports {
public:
    // The ports of a card share its PCIe slot. So those after the first report a little less
    // bandwidth, and UCP takes another card's first port for its second rail.
    static constexpr double share_of_further_port = 0.99;

    explicit shared_ports(abi::sys_device adapter) noexcept : adapter_(adapter) {}

    // Call it whenever the ports are listed.
    void set_usable(std::span<const uint8_t> ports) noexcept {
        first_of_several_ = ports.size() > 1 ? ports.front() : 0;
    }

    // Whether the adapter has several usable ports, and this is not the first of them.
    bool is_further(uint8_t port) const noexcept {
        return first_of_several_ != 0 && port != first_of_several_;
    }

    // The system device to report for the ports. From 1.14, UCP would merge the ports of one system
    // device, so an adapter with several usable ports reports none.
    abi::sys_device named_device() const noexcept {
        return abi::ucp_merges_ports && first_of_several_ != 0 ? abi::unknown_sys_device : adapter_;
    }

    // The latency that UCP would have added for the adapter's distance, had it been told the system
    // device. The transports add that themselves.
    double unnamed_distance() const noexcept {
        return named_device() != adapter_ ? abi::distance_latency(adapter_) : 0;
    }

    // UCP keeps one count of paths for all transports of a port. The first interface to open there
    // sets it, and the others report the same. It is 0 until then.
    std::atomic<unsigned>& path_count(uint8_t port) noexcept { return path_counts_[port]; }

private:
    const abi::sys_device adapter_;
    std::atomic<uint8_t> first_of_several_{0}; // 0 unless several are usable
    std::array<std::atomic<unsigned>, UINT8_MAX + 1> path_counts_{};
};

} // namespace mlx4
