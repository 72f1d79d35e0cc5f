// SPDX-License-Identifier: BSD-3-Clause
// Stands in front of the functions that open stock's domains and interfaces.
#include "uct_mlx4/shared_domains.h"

#include "abi/stock_ib.h"
#include "engine/error.h"
#include "md/memory_domain.h"
#include "uct_mlx4/settings.h"
#include "uct_mlx4/stock_settings.h"

#include <algorithm>
#include <memory>

namespace mlx4 {
namespace {

using config_ptr = std::unique_ptr<void, decltype(&uct_config_release)>;

uct_component_h our_component = nullptr;
abi::stock_component::md_open open_stock_domain = nullptr;

config_ptr read_md_config(uct_component_h component) {
    uct_md_config_t* config = nullptr;
    if (const ucs_status_t status = uct_md_config_read(component, nullptr, nullptr, &config)) {
        throw abi::status_error(status, "a UCX_MLX4_* or UCX_IB_* setting is invalid");
    }
    return {config, uct_config_release};
}

// Empty if there is no such setting.
std::string value_of(const void* config, const char* name) {
    char text[1024] = "";
    return uct_config_get(const_cast<void*>(config), name, text, sizeof text) == UCS_OK ? text : "";
}

// A program may change stock's settings after they were read, with ucp_config_modify(). We inherit
// those as we do the environment's.
void inherit_changes(const ucs_config_field_t* row, const void* as_read, const void* as_given,
                     void* ours) {
    for (; row->name != nullptr; ++row) {
        if (const ucs_config_field_t* inner = abi::nested_rows(*row)) {
            inherit_changes(inner, as_read, as_given, ours);
        } else if (const std::string given = value_of(as_given, row->name);
                   given != value_of(as_read, row->name)) {
            uct_config_modify(ours, format("*%s", row->name).c_str(), given.c_str());
        }
    }
}

bool is_mlx4(std::string_view name) {
    return std::ranges::any_of(list_adapters(), [&](const adapter_listing& adapter) {
        return adapter.is_mlx4 && adapter.name == name;
    });
}

// A domain that we cannot adopt stays as stock has made it, and has none of our transports.
ucs_status_t open_and_adopt(uct_component_h stock, const char* name, const uct_md_config_t* config,
                            uct_md_h* opened) {
    if (const ucs_status_t status = open_stock_domain(stock, name, config, opened)) {
        return status;
    }
    abi::at_c_boundary(name, [&] {
        try {
            if (is_mlx4(name)) {
                const config_ptr ours = read_md_config(our_component);
                inherit_changes(ib_md_fields(), read_md_config(stock).get(), config, ours.get());
                new memory_domain(abi::stock_domain(*opened),
                                  *static_cast<md_settings*>(ours.get()),
                                  md_settings_table().fields);
            }
        } catch (const std::runtime_error& refusal) {
            warn_once(
                format("%s: uct-mlx4 cannot share UCX's memory domain, so stock transports are "
                       "used: %s",
                       name, refusal.what()));
        }
        return UCS_OK;
    });
    return UCS_OK;
}

// Has a stock transport report as many paths as ours, which UCP has opened just before.
template <const char* Name>
class stock_transport {
public:
    static void follow_our_paths(abi::stock_component& stock) noexcept {
        open_stock_ = stock.replace_iface_open(Name, open);
    }

private:
    static ucs_status_t open(uct_md_h handle, uct_worker_h worker, const uct_iface_params_t* params,
                             const uct_iface_config_t* config, uct_iface_h* opened) {
        auto* const domain = abi::md::find<memory_domain>(handle);
        const bool names_port = (params->field_mask & UCT_IFACE_PARAM_FIELD_DEVICE) != 0;
        const char* port = names_port ? std::strrchr(params->mode.device.dev_name, ':') : nullptr;
        const unsigned paths = domain != nullptr && port != nullptr
                                   ? domain->path_count(std::strtoul(port + 1, nullptr, 10)).load()
                                   : 0;
        if (paths != 0) {
            char text[16];
            std::snprintf(text, sizeof text, "%u", paths);
            uct_config_modify(const_cast<uct_iface_config_t*>(config), "*NUM_PATHS", text);
        }
        return open_stock_(handle, worker, params, config, opened);
    }

    static inline abi::stock_component::iface_open open_stock_;
};

constexpr char rc_verbs[] = "rc_verbs";
constexpr char ud_verbs[] = "ud_verbs";

} // namespace

uct_component_h share_stock_domains(uct_component_h ours) {
    static std::mutex lock;
    const std::lock_guard guard(lock);
    abi::stock_component stock = abi::stock_component::find();
    if (stock && our_component == nullptr) {
        our_component = ours;
        stock.add_transports_of(ours);
        stock_transport<rc_verbs>::follow_our_paths(stock);
        stock_transport<ud_verbs>::follow_our_paths(stock);
        open_stock_domain = stock.replace_md_open(open_and_adopt);
    }
    return stock.handle();
}

} // namespace mlx4
