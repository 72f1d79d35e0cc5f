// SPDX-License-Identifier: BSD-3-Clause
// Lists adapters and ports, and opens memory domains and interfaces.
#include "uct_mlx4/component.h"

#include "abi/component.h"
#include "engine/error.h"
#include "md/remote_key.h"
#include "uct_mlx4/operations.h"
#include "uct_mlx4/settings.h"

namespace mlx4 {
namespace {

struct component {
    static constexpr const char* name = "mlx4";

    static abi::config_table settings() { return md_settings_table(); }

    static std::vector<std::string> query_md_resources() {
        std::vector<std::string> names;
        for (const adapter_listing& adapter : list_adapters()) {
            if (adapter.is_mlx4) {
                names.push_back(adapter.name);
            }
        }
        return names;
    }

    static ucs_status_t md_open(const char* adapter, const uct_md_config_t* config,
                                uct_md_h* opened) {
        *opened =
            (new memory_domain(adapter, *reinterpret_cast<const md_settings*>(config)))->handle();
        return UCS_OK;
    }

    static ucs_status_t rkey_unpack(const void* packed, uct_rkey_t* rkey) noexcept {
        return unpack_key(packed, *rkey);
    }
};

// What the transports have in common. `Transport` adds its name, settings and needs.
template <typename Transport, typename Iface, typename Ep>
struct transport {
    static std::vector<abi::device_resource> query_devices(uct_md_h handle) {
        const device& adapter = abi::md::from<memory_domain>(handle).adapter();
        std::vector<abi::device_resource> ports;
        for (const uint8_t number : active_ports(adapter)) {
            if (Transport::works_on(adapter, number)) {
                ports.push_back(
                    {format("%s:%d", adapter.name(), number), adapter.place().system_device()});
            }
        }
        return ports;
    }

    static ucs_status_t iface_open(uct_md_h domain, uct_worker_h worker,
                                   const uct_iface_params_t& params,
                                   const uct_iface_config_t* config, uct_iface_h* opened) {
        const uct_iface_ops_t ops = Transport::operations();
        const iface_request request{.transport = Transport::name,
                                    .prefix = Transport::settings().prefix,
                                    .ops = ops,
                                    .internal_ops = abi::make_internal_ops<Iface, Ep>(),
                                    .domain = abi::md::from<memory_domain>(domain),
                                    .worker = worker,
                                    .params = params};
        *opened = (new Iface(request, *reinterpret_cast<const typename Iface::settings*>(config)))
                      ->handle();
        return UCS_OK;
    }
};

struct rc_transport : transport<rc_transport, rc_iface, rc_ep> {
    static constexpr const char* name = "rc_mlx4";
    static constexpr auto settings = rc_settings_table;
    static constexpr auto operations = rc_operations;

    static bool works_on(const device&, uint8_t) { return true; }
};

struct xrc_transport : transport<xrc_transport, xrc_iface, xrc_ep> {
    static constexpr const char* name = "xrc_mlx4";
    static constexpr auto settings = xrc_settings_table;
    static constexpr auto operations = xrc_operations;

    static bool works_on(const device& adapter, uint8_t port_number) {
        return adapter.has_xrc() && can_address_datagrams(adapter, port_number);
    }
};

struct ud_transport : transport<ud_transport, ud_iface, ud_ep> {
    static constexpr const char* name = "ud_mlx4";
    static constexpr auto settings = ud_settings_table;
    static constexpr auto operations = ud_operations;
    static constexpr auto works_on = can_address_datagrams;
};

} // namespace

void register_component() noexcept {
    uct_component_h registered = abi::register_component<component>();
    abi::register_transport<rc_transport>(registered);
    abi::register_transport<xrc_transport>(registered);
    abi::register_transport<ud_transport>(registered);
}

} // namespace mlx4
