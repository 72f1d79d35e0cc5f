// SPDX-License-Identifier: BSD-3-Clause
// Registers a component and its transports with libuct, for the life of the process.
#pragma once

#include "abi/config.h"
#include "abi/md.h"
#include "abi/topo.h"

#include <string>
#include <vector>

namespace mlx4::abi {

// A port on which a transport can open an interface.
struct device_resource {
    std::string name;
    sys_device system_device = unknown_sys_device;
};

namespace detail {

uct_component_h add_component(raw::component&, const char* name, const config_table&) noexcept;
void add_transport(uct_component_h, raw::tl&, const char* name, const config_table&) noexcept;
ucs_status_t export_list(const std::vector<std::string>&, uct_md_resource_desc_t**, unsigned*);
ucs_status_t export_list(const std::vector<device_resource>&, raw::tl_device_resource**, unsigned*);

} // namespace detail

// Call once. Component has these static members, and its functions may throw:
//   const char* name;
//   config_table settings();              // of a structure that starts with an md_config
//   std::vector<std::string> query_md_resources();
//   ucs_status_t md_open(const char* name, const uct_md_config_t*, uct_md_h*);
// A packed remote key is its uct_rkey_t.
template <class Component>
uct_component_h register_component() noexcept {
    static raw::component entry;
    entry.query_md_resources = [](uct_component_h, uct_md_resource_desc_t** list, unsigned* count) {
        return at_c_boundary("mlx4: list adapters", [&] {
            return detail::export_list(Component::query_md_resources(), list, count);
        });
    };
    entry.md_open = [](uct_component_h self, const char* name, const uct_md_config_t* config,
                       uct_md_h* opened) {
        const ucs_status_t status =
            at_c_boundary(name, [&] { return Component::md_open(name, config, opened); });
        if (status == UCS_OK) {
            reinterpret_cast<raw::md*>(*opened)->component = self;
        }
        return status;
    };
    return detail::add_component(entry, Component::name, Component::settings());
}

// Call once for each Transport, which has these static members; its functions may throw:
//   const char* name;                     // at most 9 characters
//   config_table settings();              // of a structure that starts with an iface_config
//   std::vector<device_resource> query_devices(uct_md_h);
//   ucs_status_t iface_open(uct_md_h, uct_worker_h, const uct_iface_params_t&,
//                           const uct_iface_config_t*, uct_iface_h*);
template <class Transport>
void register_transport(uct_component_h component) noexcept {
    static raw::tl entry;
    entry.query_devices = [](uct_md_h domain, raw::tl_device_resource** list, unsigned* count) {
        return at_c_boundary(Transport::name, [&] {
            return detail::export_list(Transport::query_devices(domain), list, count);
        });
    };
    entry.iface_open = [](uct_md_h domain, uct_worker_h worker, const uct_iface_params_t* params,
                          const uct_iface_config_t* config, uct_iface_h* opened) {
        return at_c_boundary(Transport::name, [&] {
            return Transport::iface_open(domain, worker, *params, config, opened);
        });
    };
    detail::add_transport(component, entry, Transport::name, Transport::settings());
}

// Null if the loaded UCX, of this version, is as abi/ was compiled to expect; else what differs.
const char* mismatch_with_loaded_ucx(unsigned major, unsigned minor) noexcept;

} // namespace mlx4::abi
