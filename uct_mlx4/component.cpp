// SPDX-License-Identifier: BSD-3-Clause
// Lists adapters and ports, and opens memory domains and interfaces.
#include "uct_mlx4/component.h"

#include "abi/component.h"
#include "abi/ucp.h"
#include "engine/error.h"
#include "iface/idle_iface.h"
#include "uct_mlx4/ignored_settings.h"
#include "uct_mlx4/operations.h"
#include "uct_mlx4/report/observer.h"
#include "uct_mlx4/settings.h"
#include "uct_mlx4/shared_domains.h"

#include <memory>
#include <span>

namespace mlx4 {
namespace {

uct_component_h registered = nullptr;

struct component {
    static constexpr const char* name = "mlx4";

    static abi::config_table settings() { return md_settings_table(); }

    // UCX has loaded its modules by now. If "ib" is among them, our transports join its memory
    // domains, and this component lists none.
    static std::vector<std::string> query_md_resources() {
        return share_stock_domains(registered) ? std::vector<std::string>() : driven_adapters();
    }

    static ucs_status_t md_open(const char* adapter, const uct_md_config_t* config,
                                uct_md_h* opened) {
        const auto& chosen = *reinterpret_cast<const md_settings*>(config);
        warn_of_ignored_engine(chosen.engine);
        // NOLINTNEXTLINE(clang-analyzer-cplusplus.NewDeleteLeaks): closing the handle deletes it
        *opened = (new memory_domain(adapter, chosen, settings().fields))->handle();
        return UCS_OK;
    }
};

// What the transports have in common. `Transport` adds its name, settings and needs.
template <typename Transport, typename Iface, typename Ep>
struct transport {
    static std::vector<abi::device_resource> query_devices(uct_md_h handle) {
        auto* const domain = abi::md::find<memory_domain>(handle);
        if (domain == nullptr) { // stock's, of another kind of adapter
            return {};
        }
        const device& adapter = domain->adapter();
        std::vector<abi::device_resource> ports;
        const std::vector<uint8_t> usable = usable_ports(adapter, domain->settings());
        domain->ports().set_usable(usable);
        for (const uint8_t number : usable) {
            if (Transport::works_on(adapter, number, domain->settings().ib.gid_index)) {
                ports.push_back(
                    {format("%s:%d", adapter.name(), number), domain->ports().named_device()});
            }
        }
        return ports;
    }

    static ucs_status_t iface_open(uct_md_h domain, uct_worker_h worker,
                                   const uct_iface_params_t& params,
                                   const uct_iface_config_t* config, uct_iface_h* opened) {
        if (abi::md::find<memory_domain>(domain) == nullptr) {
            fail(ENODEV, "the memory domain is not that of an mlx4 adapter in use by uct-mlx4");
        }
        warn_of_ignored_settings(Transport::stock_family);
        const uct_iface_ops_t ops = Transport::operations();
        const iface_request request{.transport = Transport::name,
                                    .settings = Transport::settings(),
                                    .ops = ops,
                                    .internal_ops = abi::make_internal_ops<Iface, Ep>(),
                                    .domain = abi::md::from<memory_domain>(domain),
                                    .worker = worker,
                                    .params = params};
        std::unique_ptr<Iface> iface;
        try {
            iface = std::make_unique<Iface>(
                request, *reinterpret_cast<const typename Iface::settings*>(config));
        } catch (const left_to_stock&) {
            *opened = open_idle_iface(request, *reinterpret_cast<const abi::iface_config*>(config));
            return UCS_OK;
        }
        report::observe_if_wanted(*iface, Transport::name, [](interface& observed) {
            static_cast<Iface&>(observed).update_counters();
        });
        *opened = iface.release()->handle();
        return UCS_OK;
    }
};

struct rc_transport : transport<rc_transport, rc_iface, rc_ep> {
    static constexpr const char* name = "rc_mlx4";
    static constexpr const char* stock_family = "RC_";
    static constexpr auto settings = rc_settings_table;
    static constexpr auto operations = rc_operations;

    static bool works_on(const device& adapter, uint8_t, unsigned long) {
        return adapter.limits().max_srq > 0;
    }
};

struct xrc_transport : transport<xrc_transport, xrc_iface, xrc_ep> {
    static constexpr const char* name = "xrc_mlx4";
    static constexpr const char* stock_family = "RC_";
    static constexpr auto settings = xrc_settings_table;
    static constexpr auto operations = xrc_operations;

    static bool works_on(const device& adapter, uint8_t port_number, unsigned long gid_index) {
        return adapter.features().xrc && can_address_datagrams(adapter, port_number, gid_index);
    }
};

struct ud_transport : transport<ud_transport, ud_iface, ud_ep> {
    static constexpr const char* name = "ud_mlx4";
    static constexpr const char* stock_family = "UD_";
    static constexpr auto settings = ud_settings_table;
    static constexpr auto operations = ud_operations;
    static constexpr auto works_on = can_address_datagrams;
};

} // namespace

void register_component() noexcept {
    registered = abi::register_component<component>();
    abi::register_transport<rc_transport>(registered);
    abi::register_transport<xrc_transport>(registered);
    abi::register_transport<ud_transport>(registered);
    abi::filter_ucp_log();
}

void join_stock_component() noexcept {
    share_stock_domains(registered);
}

std::set<std::string> available_transports() {
    std::set<std::string> names;
    uct_component_h* all = nullptr;
    if (unsigned count = 0; uct_query_components(&all, &count) == UCS_OK) { // loads UCX's modules
        uct_release_component_list(all);
    }
    uct_component* const stock = share_stock_domains(registered);
    uct_component* const serving = stock != nullptr ? stock : registered;
    const config_ptr config = read_md_config(serving);
    for (const std::string& adapter : driven_adapters()) {
        uct_md_h opened = nullptr;
        if (!config || uct_md_open(serving, adapter.c_str(), config.get(), &opened) != UCS_OK) {
            continue;
        }
        const std::unique_ptr<uct_md, decltype(&uct_md_close)> domain(opened, uct_md_close);
        uct_tl_resource_desc_t* resources = nullptr;
        unsigned count = 0;
        if (uct_md_query_tl_resources(opened, &resources, &count) == UCS_OK) {
            const std::unique_ptr<uct_tl_resource_desc_t, decltype(&uct_release_tl_resource_list)>
                list(resources, uct_release_tl_resource_list);
            for (const uct_tl_resource_desc_t& resource : std::span(resources, count)) {
                names.insert(resource.tl_name);
            }
        }
    }
    return names;
}

} // namespace mlx4
