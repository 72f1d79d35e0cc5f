// SPDX-License-Identifier: BSD-3-Clause
// The least transport that abi/ can register: it delivers an active message to its own handler.
#pragma once

#include "abi/component.h"
#include "abi/iface_ops.h"
#include "abi/rcache.h"

#include <cstring>

namespace toy {

using namespace mlx4;

inline constexpr uct_rkey_t key = 0x1234;
inline constexpr char device_address = 'd';
inline constexpr double latency = 5e-7;
inline int live_registrations = 0;

struct registration {
    registration() { ++live_registrations; }
    ~registration() { --live_registrations; }
};

struct md : abi::md {
    md() : abi::md(abi::make_md_ops<md>()) {}

    abi::md_attr query() {
        return {.flags = UCT_MD_FLAG_REG, .can_invalidate = true, .rkey_packed_size = sizeof(key)};
    }

    ucs_status_t register_range(void*, size_t, unsigned flags, registration&) {
        if (flags & UCT_MD_MEM_FLAG_LOCK) {
            throw abi::status_error(UCS_ERR_EXCEEDS_LIMIT);
        }
        return UCS_OK;
    }

    ucs_status_t mem_reg(void* address, size_t length, unsigned flags, uct_mem_h* memh) {
        registration* found = nullptr;
        const ucs_status_t status = cache.get(address, length, flags, found);
        *memh = found;
        return status;
    }

    ucs_status_t mem_dereg(uct_mem_h memh, uct_completion_t* invalidated) {
        cache.put(*static_cast<registration*>(memh), invalidated);
        return UCS_OK;
    }

    ucs_status_t mkey_pack(uct_mem_h, void* buffer) {
        std::memcpy(buffer, &key, sizeof(key));
        return UCS_OK;
    }

    abi::rcache<registration, md> cache{"toy", {}, *this};
};

struct ep : uct_ep_t {
    bool is_connected(const abi::peer_address& peer) noexcept { return peer.ep == connected_to; }

    ucs_status_t connect_to_ep(const abi::peer_address& peer) {
        connected_to = peer.ep;
        return UCS_OK;
    }

    ucs_status_t invalidate() { return UCS_ERR_CANCELED; }

    const uct_ep_addr_t* connected_to = nullptr;
};

struct iface : abi::base_iface {
    iface(uct_md_h domain, uct_worker_h worker, const uct_iface_params_t& params,
          const abi::iface_config& config)
        : base_iface(table(), abi::make_internal_ops<iface, ep>(), domain, worker, params, config,
                     "toy") {}

    abi::perf_estimate estimate_perf(abi::ep_operation operation) noexcept {
        return {.latency = {operation == abi::ep_operation::get_zcopy ? 2 * latency : latency, 0}};
    }

    const char* why_unreachable(const abi::peer_address& peer) noexcept {
        return *reinterpret_cast<const char*>(peer.device) == '?' ? "no route" : nullptr;
    }

    static bool is_on_same_device(const abi::peer_address& peer) noexcept {
        return *reinterpret_cast<const char*>(peer.device) == 'd';
    }

    static uct_iface_ops_t table() {
        auto ops = abi::make_iface_ops<iface, ep>();
        ops.iface_close = [](uct_iface_h handle) { delete &from<iface>(handle); };
        ops.iface_progress = [](uct_iface_h) { return 1u; };
        ops.iface_query = [](uct_iface_h handle, uct_iface_attr_t* attr) {
            from<iface>(handle).query_base(*attr);
            attr->cap.flags = UCT_IFACE_FLAG_AM_SHORT | UCT_IFACE_FLAG_CB_SYNC;
            attr->device_addr_len = sizeof(device_address);
            return UCS_OK;
        };
        ops.iface_get_device_address = [](uct_iface_h, uct_device_addr_t* address) {
            *reinterpret_cast<char*>(address) = device_address;
            return UCS_OK;
        };
        ops.ep_am_short = [](uct_ep_h from_ep, uint8_t id, uint64_t header, const void*, unsigned) {
            return from<iface>(from_ep->iface).invoke_am(id, &header, sizeof(header), 0);
        };
        return ops;
    }
};

struct component {
    static constexpr const char* name = "toy";

    static abi::config_table settings() {
        return {"toy memory domain", "TOY_", abi::md_config_table, sizeof(abi::md_config)};
    }

    static std::vector<std::string> query_md_resources() { return {"toy0"}; }

    static ucs_status_t md_open(const char*, const uct_md_config_t*, uct_md_h* opened) {
        *opened = (new md)->handle();
        return UCS_OK;
    }
};

struct transport {
    static constexpr const char* name = "toy";

    static abi::config_table settings() {
        static ucs_config_field_t fields[] = {
            abi::nested_table("", "MAX_NUM_EPS=7", 0, abi::iface_config_table), abi::end_of_table};
        return {"toy transport", "TOY_TL_", fields, sizeof(abi::iface_config)};
    }

    static std::vector<abi::device_resource> query_devices(uct_md_h) {
        return {{"toy0:1", abi::find_sys_device("0000:7f:00.0", "toy0")}};
    }

    static ucs_status_t iface_open(uct_md_h domain, uct_worker_h worker,
                                   const uct_iface_params_t& params,
                                   const uct_iface_config_t* config, uct_iface_h* opened) {
        const auto& base = *reinterpret_cast<const abi::iface_config*>(config);
        *opened = (new iface(domain, worker, params, base))->handle();
        return UCS_OK;
    }
};

} // namespace toy
