// SPDX-License-Identifier: BSD-3-Clause
// An interface's two operation tables, for any UCX version.
//
// They call these members of Iface, which derives from base_iface:
//   perf_estimate estimate_perf(ep_operation) noexcept;
//   const char* why_unreachable(const peer_address&) noexcept;  // null if it is reachable
//   bool is_on_same_device(const peer_address&) noexcept;       // asked only if it is
// and of Ep, which derives from uct_ep_t:
//   bool is_connected(const peer_address&) noexcept;
//   ucs_status_t connect_to_ep(const peer_address&);            // optional; may throw
//   ucs_status_t invalidate();                                  // optional; may throw
#pragma once

#include "abi/iface.h"
#include "abi/slot.h"

namespace mlx4::abi {

using ep_operation = raw::ep_operation;

// From 1.14, UCX's own transports add the PCIe bus's delays to their estimates. Ours must then add
// them too, since UCP compares the two.
inline constexpr bool estimates_include_bus = MLX4_UCX_MINOR >= 14;
// From 1.16, UCP compares the estimates of all protocols. Before, each threshold has a formula.
inline constexpr bool ucp_estimates_protocols = MLX4_UCX_MINOR >= 16;
// The first two of those versions count the latency of a message in fragments twice.
inline constexpr bool ucp_counts_latency_twice = ucp_estimates_protocols && MLX4_UCX_MINOR < 18;

// Times are in seconds, bandwidth in bytes a second.
struct perf_estimate {
    double send_pre_overhead = 0;
    double send_post_overhead = 0;
    double recv_overhead = 0;
    uct_ppn_bandwidth_t bandwidth{};
    ucs_linear_func_t latency{};
};

// What UCX told us of a peer. A part that it did not give is null, and an unknown length is 0.
struct peer_address {
    const uct_device_addr_t* device = nullptr;
    const uct_iface_addr_t* iface = nullptr;
    const uct_ep_addr_t* ep = nullptr;
    size_t iface_length = 0;
    size_t ep_length = 0;
};

// The addresses that come with uct_ep_create.
peer_address address_of(const uct_ep_params_t&) noexcept;

namespace detail {

void export_perf(const perf_estimate&, raw::perf_attr&) noexcept;
peer_address address_of(const raw::is_reachable_params&) noexcept;
peer_address address_of(const raw::is_connected_params&) noexcept;
peer_address address_of(const uct_device_addr_t*, const uct_ep_addr_t*,
                        const raw::connect_to_ep_params&) noexcept;
bool asks_for_same_device(const raw::is_reachable_params&) noexcept;
int answer_reachable(const raw::is_reachable_params&, const char* why_not) noexcept;

template <class Ep>
ucs_status_t connect_to_ep(uct_ep_h ep, const uct_device_addr_t* device, const uct_ep_addr_t* peer,
                           const raw::connect_to_ep_params* params) {
    if constexpr (requires(Ep & each, const peer_address& to) { each.connect_to_ep(to); }) {
        return at_c_boundary("mlx4: connect endpoint", [&] {
            return static_cast<Ep*>(ep)->connect_to_ep(address_of(device, peer, *params));
        });
    } else {
        return UCS_ERR_UNSUPPORTED;
    }
}

} // namespace detail

// Fills iface_is_reachable, ep_connect_to_ep, iface_progress_enable and iface_progress_disable.
// Every other operation is unsupported until the caller fills it.
template <class Iface, class Ep>
uct_iface_ops_t make_iface_ops() {
    auto ops = unsupported_ops<uct_iface_ops_t>();
    ops.iface_progress_enable = raw::progress_enable;
    ops.iface_progress_disable = raw::progress_disable;
    ops.iface_is_reachable = [](uct_iface_h iface, const uct_device_addr_t* device,
                                const uct_iface_addr_t* peer) -> int {
        return !base_iface::from<Iface>(iface).why_unreachable({.device = device, .iface = peer});
    };
    ops.ep_connect_to_ep = [](uct_ep_h ep, const uct_device_addr_t* device,
                              const uct_ep_addr_t* peer) {
        const raw::connect_to_ep_params no_lengths{};
        return detail::connect_to_ep<Ep>(ep, device, peer, &no_lengths);
    };
    return ops;
}

template <class Iface, class Ep>
const internal_ops& make_internal_ops() {
    static constexpr internal_ops table = [] {
        auto ops = unsupported_ops<internal_ops>();
        ops.iface_estimate_perf = [](uct_iface_h iface, raw::perf_attr* attr) {
            const ep_operation operation = (attr->field_mask & raw::perf_attr::has_operation)
                                               ? attr->operation
                                               : ep_operation::unspecified;
            detail::export_perf(base_iface::from<Iface>(iface).estimate_perf(operation), *attr);
            return UCS_OK;
        };
        if constexpr (requires { &Ep::invalidate; }) {
            ops.ep_invalidate = [](uct_ep_h ep, auto /*no options are defined*/) {
                return at_c_boundary("mlx4: invalidate endpoint",
                                     [&] { return static_cast<Ep*>(ep)->invalidate(); });
            };
        }
#if MLX4_UCX_MINOR >= 14
        ops.ep_connect_to_ep_v2 = detail::connect_to_ep<Ep>;
#endif
#if MLX4_UCX_MINOR >= 15
        ops.iface_is_reachable_v2 = [](uct_iface_h iface, const raw::is_reachable_params* params) {
            Iface& asked = base_iface::from<Iface>(iface);
            const peer_address peer = detail::address_of(*params);
            const char* why_not = asked.why_unreachable(peer);
            if (why_not == nullptr && detail::asks_for_same_device(*params) &&
                !asked.is_on_same_device(peer)) {
                why_not = "the peer is on another device";
            }
            return detail::answer_reachable(*params, why_not);
        };
#endif
#if MLX4_UCX_MINOR >= 16
        ops.ep_is_connected = [](uct_ep_h ep, const raw::is_connected_params* params) -> int {
            return static_cast<Ep*>(ep)->is_connected(detail::address_of(*params));
        };
#endif
#if MLX4_UCX_HAS_IFACE_QUERY_V2
        ops.iface_query_v2 = raw::base_query_v2;
#endif
        return ops;
    }();
    return table;
}

} // namespace mlx4::abi
