// SPDX-License-Identifier: BSD-3-Clause
// Replaces the functions by which the "ib" component opens its domains and interfaces.
#include "uct_mlx4/shared_domains.h"

#include "abi/stock_ib.h"
#include "engine/error.h"
#include "md/memory_domain.h"
#include "uct_mlx4/ignored_settings.h"
#include "uct_mlx4/settings.h"
#include "uct_mlx4/stock_settings.h"

#include <algorithm>
#include <array>

namespace mlx4 {
namespace {

uct_component_h our_component = nullptr;
decltype(abi::raw::component::md_open) open_stock_domain = nullptr;

// The text of one parsed setting, or nothing if there is no such setting.
std::string value_of(const void* config, const char* name) {
    char text[1024] = "";
    return uct_config_get(const_cast<void*>(config), name, text, sizeof text) == UCS_OK ? text : "";
}

// A program may change stock's settings after they were read, with ucp_config_modify(). We inherit
// those as we do the environment's.
void inherit_changes(const ucs_config_field_t* row, const void* as_read, const void* as_given,
                     void* ours) {
    for (; row->name != nullptr; ++row) {
        void* const field = static_cast<std::byte*>(ours) + row->offset;
        if (const ucs_config_field_t* inner = abi::nested_rows(*row)) {
            inherit_changes(inner, as_read, as_given, field);
        } else if (const std::string given = value_of(as_given, row->name);
                   given != value_of(as_read, row->name)) {
            row->parser.release(field, row->parser.arg);
            if (row->parser.read(given.c_str(), field, row->parser.arg) == 0) {
                row->parser.read(row->dfl_value, field, row->parser.arg);
                fail(EINVAL, "the program has set %s to \"%s\"", row->name, given.c_str());
            }
        }
    }
}

// A domain that we cannot adopt stays as stock has made it, and has none of our transports.
ucs_status_t open_and_adopt(uct_component_h stock, const char* name, const uct_md_config_t* config,
                            uct_md_h* opened) {
    if (const ucs_status_t status = open_stock_domain(stock, name, config, opened)) {
        return status;
    }
    abi::at_c_boundary(name, [&] {
        try {
            if (std::ranges::count(driven_adapters(), name) > 0) {
                const config_ptr ours = read_md_config(our_component);
                const config_ptr theirs = read_md_config(stock);
                if (!ours || !theirs) {
                    fail(EINVAL, "a UCX_MLX4_* or UCX_IB_* setting is invalid");
                }
                auto& settings = *reinterpret_cast<md_settings*>(ours.get());
                warn_of_ignored_engine(settings.engine);
                inherit_changes(ib_md_fields(), theirs.get(), config, &settings.ib);
                new memory_domain(abi::stock_domain(*opened), settings, md_settings_table().fields);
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

// Makes rc_verbs or ud_verbs report the same system device, paths, latency and share of bandwidth
// for a port as our transports do: see md/shared_ports.h.
template <const char* Name>
class stock_transport {
public:
    static void follow_ours(abi::raw::component& stock) noexcept {
        if (abi::raw::tl* const entry = abi::find_transport(stock, Name)) {
            stock_ = *entry;
            entry->query_devices = query_devices;
            entry->iface_open = open;
        }
    }

private:
    static ucs_status_t query_devices(uct_md_h handle, abi::raw::tl_device_resource** ports,
                                      unsigned* count) {
        const ucs_status_t status = stock_.query_devices(handle, ports, count);
        auto* const domain = abi::md::find<memory_domain>(handle);
        for (unsigned each = 0; status == UCS_OK && domain != nullptr && each < *count; ++each) {
            (*ports)[each].sys_device = domain->ports().named_device();
        }
        return status;
    }

    static ucs_status_t open(uct_md_h handle, uct_worker_h worker, const uct_iface_params_t* params,
                             const uct_iface_config_t* config, uct_iface_h* opened) {
        auto* const domain = abi::md::find<memory_domain>(handle);
        const bool names_port = (params->field_mask & UCT_IFACE_PARAM_FIELD_DEVICE) != 0;
        const char* port = names_port ? std::strrchr(params->mode.device.dev_name, ':') : nullptr;
        if (domain == nullptr || port == nullptr) {
            return stock_.iface_open(handle, worker, params, config, opened);
        }
        const uint8_t number = std::strtoul(port + 1, nullptr, 10);
        if (const unsigned paths = domain->ports().path_count(number)) {
            char text[16];
            std::snprintf(text, sizeof text, "%u", paths);
            uct_config_modify(const_cast<uct_iface_config_t*>(config), "IB_NUM_PATHS", text);
        }
        const ucs_status_t status = stock_.iface_open(handle, worker, params, config, opened);
        if (status == UCS_OK) {
            stock_query_ =
                std::exchange((*opened)->ops.iface_query,
                              domain->ports().is_further(number) ? query<true> : query<false>);
        }
        return status;
    }

    template <bool IsFurtherPort>
    static ucs_status_t query(uct_iface_h iface, uct_iface_attr_t* attr) {
        const ucs_status_t status = stock_query_.load()(iface, attr);
        uct_md_h handle = reinterpret_cast<abi::raw::base_iface*>(iface)->md;
        attr->latency.c += abi::md::from<memory_domain>(handle).ports().unnamed_distance();
        attr->bandwidth.shared *= IsFurtherPort ? shared_ports::share_of_further_port : 1;
        return status;
    }

    static inline abi::raw::tl stock_;
    static inline std::atomic<uct_iface_query_func_t> stock_query_;
};

constexpr char rc_verbs[] = "rc_verbs";
constexpr char ud_verbs[] = "ud_verbs";

} // namespace

config_ptr read_md_config(uct_component_h component) {
    uct_md_config_t* config = nullptr;
    const ucs_status_t status = uct_md_config_read(component, nullptr, nullptr, &config);
    return {status == UCS_OK ? config : nullptr, uct_config_release};
}

uct_component_h share_stock_domains(uct_component_h ours) noexcept {
    static std::mutex lock;
    const std::lock_guard guard(lock);
    abi::raw::component* const stock = abi::find_stock_component();
    if (stock != nullptr && our_component == nullptr) {
        our_component = ours;
        static std::array<abi::raw::tl, transport_count> copies;
        abi::add_transports(*stock, ours, copies);
        stock_transport<rc_verbs>::follow_ours(*stock);
        stock_transport<ud_verbs>::follow_ours(*stock);
        open_stock_domain = std::exchange(stock->md_open, open_and_adopt);
    }
    return reinterpret_cast<uct_component_h>(stock);
}

} // namespace mlx4
