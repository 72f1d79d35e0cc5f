// SPDX-License-Identifier: BSD-3-Clause
// The layout of libuct's private component and memory domain structures, by UCX version.
// Members keep UCX's names, so that tests/abi can compare them with UCX's source.
#pragma once

#include "abi/ucx.h"

namespace mlx4::abi::raw {

#if MLX4_UCX_MINOR >= 14
struct md_attr {
    static constexpr size_t global_id_size = 256;

    uint64_t field_mask;
    uint64_t max_alloc;
    size_t max_reg;
    uint64_t flags;
    uint64_t reg_mem_types;
#if MLX4_UCX_MINOR >= 15
    uint64_t reg_nonblock_mem_types;
#endif
    uint64_t cache_mem_types;
#if MLX4_UCX_MINOR >= 18
    uint64_t gva_mem_types;
#endif
    uint64_t detect_mem_types;
    uint64_t alloc_mem_types;
    uint64_t access_mem_types;
    uint64_t dmabuf_mem_types;
    ucs_linear_func_t reg_cost;
    char component_name[UCT_COMPONENT_NAME_MAX];
    size_t rkey_packed_size;
    ucs_cpu_set_t local_cpus;
    size_t exported_mkey_packed_size;
    char global_id[global_id_size];
#if MLX4_UCX_MINOR >= 16
    size_t reg_alignment;
#endif
#if MLX4_UCX_MINOR >= 22
    uint8_t required_mem_flags;
#endif
};
#else
using md_attr = uct_md_attr_t;
#endif

inline constexpr uint64_t md_flag_invalidate_rma = MLX4_UCX_MINOR >= 15 ? UCS_BIT(11) : 0;
inline constexpr uint64_t md_flag_invalidate_amo = MLX4_UCX_MINOR >= 15 ? UCS_BIT(12) : 0;

// The leading members of the parameters of mem_reg (from 1.14) and of mkey_pack.
template <class Flags>
struct flag_params {
    static constexpr uint64_t has_flags = UCS_BIT(0);

    uint64_t field_mask;
    Flags flags;
};
using mem_reg_params = flag_params<uint64_t>;
using mkey_pack_params = flag_params<unsigned>;

inline constexpr unsigned mkey_pack_export = UCS_BIT(MLX4_UCX_MINOR >= 15 ? 2 : 1);

struct mem_dereg_params {
    static constexpr uint64_t has_memh = UCS_BIT(0);
    static constexpr uint64_t has_flags = UCS_BIT(1);
    static constexpr uint64_t has_comp = UCS_BIT(2);
    static constexpr unsigned invalidate = UCS_BIT(0);

    uint64_t field_mask;
    unsigned flags;
    uct_mem_h memh;
    uct_completion_t* comp;
};

// The type of a slot that always answers UCS_ERR_UNSUPPORTED, and so needs no arguments.
using refused_slot = ucs_status_t (*)();

struct md_ops {
    void (*close)(uct_md_h);
    ucs_status_t (*query)(uct_md_h, md_attr*);
    refused_slot mem_alloc;
    refused_slot mem_free;
    ucs_status_t (*mem_advise)(uct_md_h, uct_mem_h, void* address, size_t length, unsigned advice);
#if MLX4_UCX_MINOR >= 14
    ucs_status_t (*mem_reg)(uct_md_h, void*, size_t, const mem_reg_params*, uct_mem_h*);
#else
    ucs_status_t (*mem_reg)(uct_md_h, void*, size_t, unsigned flags, uct_mem_h*);
#endif
    ucs_status_t (*mem_dereg)(uct_md_h, const mem_dereg_params*);
    refused_slot mem_query;
    ucs_status_t (*mkey_pack)(uct_md_h, uct_mem_h,
#if MLX4_UCX_MINOR >= 16
                              void* address, size_t length,
#endif
                              const mkey_pack_params*, void* buffer);
#if MLX4_UCX_MINOR >= 14
    refused_slot mem_attach;
#endif
#if MLX4_UCX_MINOR < 16
    int (*is_sockaddr_accessible)();
#endif
    refused_slot detect_memory_type;
#if MLX4_UCX_MINOR >= 21
    refused_slot mem_elem_pack;
#endif
#if MLX4_UCX_MINOR >= 23
    void (*mem_elem_release)(uct_md_h, void* handle); // never called, as mem_elem_pack refuses
#endif
};

struct md {
    const md_ops* ops;
    uct_component_h component;
};

struct component {
    char name[UCT_COMPONENT_NAME_MAX];
    ucs_status_t (*query_md_resources)(uct_component_h, uct_md_resource_desc_t**, unsigned*);
    ucs_status_t (*md_open)(uct_component_h, const char*, const uct_md_config_t*, uct_md_h*);
    refused_slot cm_open;
    ucs_status_t (*rkey_unpack)(uct_component_h, const void* packed,
#if MLX4_UCX_MINOR >= 19
                                const void* params,
#endif
                                uct_rkey_t*, void** handle);
    refused_slot rkey_ptr;
    ucs_status_t (*rkey_release)(uct_component_h, uct_rkey_t, void* handle);
#if MLX4_UCX_MINOR >= 16
    ucs_status_t (*rkey_compare)(uct_component_h, uct_rkey_t, uct_rkey_t, const void* params,
                                 int* result);
#endif
    ucs_config_global_list_entry_t md_config;
    ucs_config_global_list_entry_t cm_config;
    ucs_list_link_t tl_list;
    ucs_list_link_t list;
    uint64_t flags;
    void (*md_vfs_init)(uct_md_h);
};

struct tl_device_resource {
    char name[UCT_DEVICE_NAME_MAX];
    uct_device_type_t type;
    uint8_t sys_device;
};

struct tl {
    char name[UCT_TL_NAME_MAX];
    ucs_status_t (*query_devices)(uct_md_h, tl_device_resource**, unsigned*);
    ucs_status_t (*iface_open)(uct_md_h, uct_worker_h, const uct_iface_params_t*,
                               const uct_iface_config_t*, uct_iface_h*);
    ucs_config_global_list_entry_t config;
    ucs_list_link_t list;
};

void component_register(component*) MLX4_UCX_SYMBOL(uct_component_register);
void tl_register(uct_component_h, tl*) MLX4_UCX_SYMBOL(uct_tl_register);
// What UCX will free must come from UCX, which may be tracking its allocations.
void* tracked_calloc(size_t count, size_t size, const char* name) MLX4_UCX_SYMBOL(ucs_calloc);

} // namespace mlx4::abi::raw
