// SPDX-License-Identifier: BSD-3-Clause
// Fills the entries by which libuct knows a component and its transports.
#include "abi/component.h"

#include "abi/async.h"

#include <algorithm>
#include <cstring>
#include <new>

namespace mlx4::abi {
namespace {

template <size_t size>
void copy_name(char (&to)[size], const char* from) noexcept {
    std::snprintf(to, size, "%s", from);
}

ucs_config_global_list_entry_t list_entry(const config_table& table) noexcept {
    ucs_config_global_list_entry_t entry{};
    entry.name = table.title;
    entry.prefix = table.prefix;
    entry.table = table.fields;
    entry.size = table.size;
    return entry;
}

template <class From, class To, class Convert>
ucs_status_t export_as(const std::vector<From>& items, To** list, unsigned* count,
                       Convert convert) {
    *list = static_cast<To*>(
        raw::tracked_calloc(std::max<size_t>(items.size(), 1), sizeof(To), "mlx4 resources"));
    if (*list == nullptr) {
        throw std::bad_alloc();
    }
    *count = items.size();
    for (size_t i = 0; i < items.size(); ++i) {
        convert(items[i], (*list)[i]);
    }
    return UCS_OK;
}

} // namespace

uct_component_h detail::add_component(raw::component& entry, const char* name,
                                      const config_table& settings) noexcept {
    copy_name(entry.name, name);
    entry.cm_open = any_slot{};
    entry.rkey_ptr = any_slot{};
    entry.md_vfs_init = any_slot{};
    entry.rkey_unpack = [](uct_component_h, const void* packed,
#if MLX4_UCX_MINOR >= 19
                           const void* /*params*/,
#endif
                           uct_rkey_t* rkey, void** handle) {
        *handle = nullptr;
        std::memcpy(rkey, packed, sizeof *rkey);
        return UCS_OK;
    };
    entry.rkey_release = [](uct_component_h, uct_rkey_t, void*) { return UCS_OK; };
#if MLX4_UCX_MINOR >= 16
    entry.rkey_compare = [](uct_component_h, uct_rkey_t a, uct_rkey_t b, const void*, int* result) {
        *result = (a > b) - (a < b);
        return UCS_OK;
    };
#endif
    entry.md_config = list_entry(settings);
    entry.cm_config = list_entry({"", "", nullptr, 0});
    ucs_list_head_init(&entry.tl_list);
    raw::component_register(&entry);
    return reinterpret_cast<uct_component_h>(&entry);
}

void detail::add_transport(uct_component_h component, raw::tl& entry, const char* name,
                           const config_table& settings) noexcept {
    copy_name(entry.name, name);
    entry.config = list_entry(settings);
    raw::tl_register(component, &entry);
}

ucs_status_t detail::export_list(const std::vector<std::string>& names,
                                 uct_md_resource_desc_t** list, unsigned* count) {
    return export_as(names, list, count, [](const std::string& name, uct_md_resource_desc_t& to) {
        copy_name(to.md_name, name.c_str());
    });
}

ucs_status_t detail::export_list(const std::vector<device_resource>& devices,
                                 raw::tl_device_resource** list, unsigned* count) {
    return export_as(devices, list, count,
                     [](const device_resource& device, raw::tl_device_resource& to) {
                         copy_name(to.name, device.name.c_str());
                         to.type = UCT_DEVICE_TYPE_NET;
                         to.sys_device = device.system_device;
                     });
}

const char* mismatch_with_loaded_ucx(unsigned major, unsigned minor) noexcept {
    if (major != UCT_VERNO_MAJOR || minor != UCT_VERNO_MINOR) {
        return "the binary in that version's folder is for UCX " UCT_VERNO_STRING;
    }
    const size_t size = raw::base_iface_class.size;
    if (size != sizeof(raw::base_iface) && size != offsetof(raw::base_iface, stats)) {
        return "its uct_base_iface_t is not that of UCX " UCT_VERNO_STRING;
    }
    return async_layout_is_known() ? nullptr
                                   : "its ucs_async_context_t is not that of UCX " UCT_VERNO_STRING;
}

} // namespace mlx4::abi
