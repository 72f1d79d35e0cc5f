// SPDX-License-Identifier: BSD-3-Clause
// Answers what UCP asks of every interface.
#include "iface/idle_iface.h"

namespace mlx4 {
namespace {

// It has no endpoints; this only fills the tables.
struct no_ep : uct_ep_t {
    static bool is_connected(const abi::peer_address&) noexcept { return false; }
};

class idle_iface final : public abi::base_iface {
public:
    idle_iface(const iface_request& request, const abi::iface_config& config)
        : base_iface(operations(), abi::make_internal_ops<idle_iface, no_ep>(),
                     request.domain.handle(), request.worker, request.params, config,
                     request.transport) {}

    static abi::perf_estimate estimate_perf(abi::ep_operation) noexcept { return {}; }
    static const char* why_unreachable(const abi::peer_address&) noexcept {
        return "uct-mlx4 has left the local port to stock transports";
    }
    static bool is_on_same_device(const abi::peer_address&) noexcept { return false; }

private:
    static uct_iface_ops_t operations() noexcept {
        uct_iface_ops_t ops = abi::make_iface_ops<idle_iface, no_ep>();
        ops.iface_close = [](uct_iface_h iface) { delete &from<idle_iface>(iface); };
        ops.iface_query = [](uct_iface_h iface, uct_iface_attr_t* attr) {
            from<idle_iface>(iface).query_base(*attr);
            // UCP asserts some way to connect. This one it neither uses nor tells its peers of.
            attr->cap.flags = UCT_IFACE_FLAG_CONNECT_TO_SOCKADDR;
            return UCS_OK;
        };
        ops.iface_flush = [](uct_iface_h, unsigned, uct_completion_t*) { return UCS_OK; };
        ops.iface_fence = [](uct_iface_h, unsigned) { return UCS_OK; };
        return ops;
    }
};

} // namespace

uct_iface_h open_idle_iface(const iface_request& request, const abi::iface_config& config) {
    return (new idle_iface(request, config))->handle();
}

} // namespace mlx4
