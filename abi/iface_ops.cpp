// SPDX-License-Identifier: BSD-3-Clause
// Converts between UCX's structures of optional fields and our plain ones.
#include "abi/iface_ops.h"

namespace mlx4::abi::detail {

void export_perf(const perf_estimate& from, raw::perf_attr& to) noexcept {
    const auto give = [&to]<class T>(uint64_t field, T& member, const T& value) {
        if (to.field_mask & field) {
            member = value;
        }
    };
    give(to.wants_send_pre_overhead, to.send_pre_overhead, from.send_pre_overhead);
    give(to.wants_send_post_overhead, to.send_post_overhead, from.send_post_overhead);
    give(to.wants_recv_overhead, to.recv_overhead, from.recv_overhead);
    give(to.wants_bandwidth, to.bandwidth, from.bandwidth);
    give(to.wants_latency, to.latency, from.latency);
    give(to.wants_max_inflight_eps, to.max_inflight_eps, size_t{SIZE_MAX});
#if MLX4_UCX_MINOR >= 17
    give(to.wants_flags, to.flags, uint64_t{0});
#endif
#if MLX4_UCX_MINOR >= 19
    give(to.wants_path_bandwidth, to.path_bandwidth, from.bandwidth);
#endif
}

peer_address address_of(const raw::is_reachable_params& params) noexcept {
    using p = raw::is_reachable_params;
    return {.device = if_given(params, p::has_device_addr, &p::device_addr),
            .iface = if_given(params, p::has_iface_addr, &p::iface_addr),
            .iface_length = if_given(params, p::has_iface_addr_length, &p::iface_addr_length)};
}

peer_address address_of(const raw::is_connected_params& params) noexcept {
    using p = raw::is_connected_params;
    return {.device = if_given(params, p::has_device_addr, &p::device_addr),
            .iface = if_given(params, p::has_iface_addr, &p::iface_addr),
            .ep = if_given(params, p::has_ep_addr, &p::ep_addr)};
}

peer_address address_of(const uct_device_addr_t* device, const uct_ep_addr_t* ep,
                        const raw::connect_to_ep_params& params) noexcept {
    using p = raw::connect_to_ep_params;
    return {.device = device,
            .ep = ep,
            .ep_length = if_given(params, p::has_ep_addr_length, &p::ep_addr_length)};
}

bool asks_for_same_device(const raw::is_reachable_params& params) noexcept {
    using p = raw::is_reachable_params;
    return (params.field_mask & p::has_scope) != 0 && params.scope == p::scope_same_device;
}

int answer_reachable(const raw::is_reachable_params& params, const char* why_not) noexcept {
    using p = raw::is_reachable_params;
    char* info = if_given(params, p::has_info_string, &p::info_string);
    if (why_not != nullptr && info != nullptr) {
        std::snprintf(info, if_given(params, p::has_info_string_length, &p::info_string_length),
                      "%s", why_not);
    }
    return why_not == nullptr;
}

} // namespace mlx4::abi::detail

namespace mlx4::abi {

peer_address address_of(const uct_ep_params_t& params) noexcept {
    peer_address peer{
        .device = if_given(params, UCT_EP_PARAM_FIELD_DEV_ADDR, &uct_ep_params_t::dev_addr),
        .iface = if_given(params, UCT_EP_PARAM_FIELD_IFACE_ADDR, &uct_ep_params_t::iface_addr)};
#if MLX4_UCX_MINOR >= 18
    peer.iface_length =
        if_given(params, UCT_EP_PARAM_FIELD_IFACE_ADDR_LENGTH, &uct_ep_params_t::iface_addr_length);
#endif
    return peer;
}

} // namespace mlx4::abi
