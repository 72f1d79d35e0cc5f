// SPDX-License-Identifier: BSD-3-Clause
// The layout of libuct's private worker and interface structures, by UCX version.
// Members keep UCX's names, so that tests/abi can compare them with UCX's source.
#pragma once

#include "abi/raw_md.h"

namespace mlx4::abi::raw {

enum class ep_operation : int {
    am_short,
    am_bcopy,
    am_zcopy,
    put_short,
    put_bcopy,
    put_zcopy,
    get_short,
    get_bcopy,
    get_zcopy,
    eager_short,
    eager_bcopy,
    eager_zcopy,
    rndv_zcopy,
    atomic_post,
    atomic_fetch,
#if MLX4_UCX_MINOR >= 23
    flush,
#endif
    unspecified
};

struct perf_attr {
    // 1.19 inserted the bit of path_bandwidth, which moved the later bits up by one.
    static constexpr int moved = MLX4_UCX_MINOR >= 19 ? 1 : 0;
    static constexpr uint64_t has_operation = UCS_BIT(0);
    static constexpr uint64_t wants_send_pre_overhead = UCS_BIT(5);
    static constexpr uint64_t wants_send_post_overhead = UCS_BIT(6);
    static constexpr uint64_t wants_recv_overhead = UCS_BIT(7);
    static constexpr uint64_t wants_bandwidth = UCS_BIT(8);
    static constexpr uint64_t wants_path_bandwidth = UCS_BIT(9);
    static constexpr uint64_t wants_latency = UCS_BIT(9 + moved);
    static constexpr uint64_t wants_max_inflight_eps = UCS_BIT(10 + moved);
    static constexpr uint64_t wants_flags = UCS_BIT(11 + moved);

    uint64_t field_mask;
    ep_operation operation;
    ucs_memory_type_t local_memory_type;
    ucs_memory_type_t remote_memory_type;
    uint8_t local_sys_device;
    uint8_t remote_sys_device;
    double send_pre_overhead;
    double send_post_overhead;
    double recv_overhead;
    uct_ppn_bandwidth_t bandwidth;
#if MLX4_UCX_MINOR >= 19
    uct_ppn_bandwidth_t path_bandwidth;
#endif
    ucs_linear_func_t latency;
    size_t max_inflight_eps;
#if MLX4_UCX_MINOR >= 17
    uint64_t flags;
#endif
};

// Older versions end earlier, and never set the bits of the members that they lack.
struct is_reachable_params {
    static constexpr uint64_t has_device_addr = UCS_BIT(0);
    static constexpr uint64_t has_iface_addr = UCS_BIT(1);
    static constexpr uint64_t has_info_string = UCS_BIT(2);
    static constexpr uint64_t has_info_string_length = UCS_BIT(3);
    static constexpr uint64_t has_scope = UCS_BIT(4);
    static constexpr uint64_t has_device_addr_length = UCS_BIT(5);
    static constexpr uint64_t has_iface_addr_length = UCS_BIT(6);
    static constexpr int scope_same_device = 0;

    uint64_t field_mask;
    const uct_device_addr_t* device_addr;
    const uct_iface_addr_t* iface_addr;
    char* info_string;
    size_t info_string_length;
    int scope;
    size_t device_addr_length;
    size_t iface_addr_length;
};

struct connect_to_ep_params {
    static constexpr uint64_t has_device_addr_length = UCS_BIT(0);
    static constexpr uint64_t has_ep_addr_length = UCS_BIT(1);

    uint64_t field_mask;
    size_t device_addr_length;
    size_t ep_addr_length;
};

struct is_connected_params {
    static constexpr uint64_t has_device_addr = UCS_BIT(0);
    static constexpr uint64_t has_iface_addr = UCS_BIT(1);
    static constexpr uint64_t has_ep_addr = UCS_BIT(2);

    uint64_t field_mask;
    const uct_device_addr_t* device_addr;
    const uct_iface_addr_t* iface_addr;
    const uct_ep_addr_t* ep_addr;
};

// 1.20 brought this slot, 1.21 dropped it, and 1.22 brought it back.
#define MLX4_UCX_HAS_IFACE_QUERY_V2 (MLX4_UCX_MINOR == 20 || MLX4_UCX_MINOR >= 22)

struct iface_internal_ops {
#if MLX4_UCX_HAS_IFACE_QUERY_V2
    ucs_status_t (*iface_query_v2)(uct_iface_h, void* attr);
#endif
    ucs_status_t (*iface_estimate_perf)(uct_iface_h, perf_attr*);
    void (*iface_vfs_refresh)(uct_iface_h);
#if MLX4_UCX_MINOR == 20
    refused_slot iface_mem_element_pack;
#endif
    refused_slot ep_query;
#if MLX4_UCX_MINOR >= 21
    ucs_status_t (*ep_invalidate)(uct_ep_h, const void* params);
#else
    ucs_status_t (*ep_invalidate)(uct_ep_h, unsigned flags);
#endif
#if MLX4_UCX_MINOR >= 14
    ucs_status_t (*ep_connect_to_ep_v2)(uct_ep_h, const uct_device_addr_t*, const uct_ep_addr_t*,
                                        const connect_to_ep_params*);
#endif
#if MLX4_UCX_MINOR >= 15
    int (*iface_is_reachable_v2)(uct_iface_h, const is_reachable_params*);
#endif
#if MLX4_UCX_MINOR >= 16
    int (*ep_is_connected)(uct_ep_h, const is_connected_params*);
#endif
#if MLX4_UCX_MINOR >= 20
    refused_slot ep_get_device_ep;
#endif
#if MLX4_UCX_MINOR >= 22
    refused_slot ep_put_sgl_zcopy;
#endif
#if MLX4_UCX_MINOR >= 23
    refused_slot ep_get_sgl_zcopy;
    refused_slot ep_outstanding_purge;
#endif
};

struct worker {
    uct_worker_t super;
    ucs_async_context_t* async;
    ucs_thread_mode_t thread_mode;
};

struct am_handler {
    uct_am_callback_t cb;
    void* arg;
    uint32_t flags;
};

struct iface_config {
    struct {
        uct_alloc_method_t* methods;
        unsigned count;
    } alloc_methods;
    int failure;
    size_t max_num_eps;
};

struct base_iface {
    uct_iface_t super;
    const iface_internal_ops* internal_ops;
    uct_md_h md;
    raw::worker* worker;
    am_handler am[UCT_AM_ID_MAX];
    uct_am_tracer_t am_tracer;
    void* am_tracer_arg;
    uct_error_handler_t err_handler;
    void* err_handler_arg;
    uint32_t err_handler_flags;
    struct {
        uct_worker_cb_id_t id;
        uint32_t refcount;
    } prog;
    unsigned progress_flags;
    struct {
        unsigned num_alloc_methods;
        uct_alloc_method_t alloc_methods[UCT_ALLOC_METHOD_LAST];
        ucs_log_level_t failure_level;
        size_t max_num_eps;
    } config;
    void* stats; // only in a UCX built with statistics; spare otherwise
};

extern ucs_class_t base_iface_class MLX4_UCX_SYMBOL(uct_base_iface_t_class);

// The last two arguments are read only by a UCX built with statistics.
ucs_status_t base_iface_init(base_iface*, ucs_class_t*, int* initialised_classes,
                             const uct_iface_ops_t*, const iface_internal_ops*, uct_md_h,
                             uct_worker_h, const uct_iface_params_t*, const iface_config*,
                             ucs_stats_node_t* stats_parent, const char* name)
    MLX4_UCX_SYMBOL(uct_base_iface_t_init);

void progress_enable(uct_iface_h, unsigned flags) MLX4_UCX_SYMBOL(uct_base_iface_progress_enable);
void progress_disable(uct_iface_h, unsigned flags) MLX4_UCX_SYMBOL(uct_base_iface_progress_disable);
ucs_status_t base_query_v2(uct_iface_h, void* attr) MLX4_UCX_SYMBOL(uct_iface_base_query_v2);
ucs_status_t param_am_alignment(const uct_iface_params_t*, size_t element_size, size_t base_offset,
                                size_t payload_offset, size_t* alignment, size_t* offset)
    MLX4_UCX_SYMBOL(uct_iface_param_am_alignment);

} // namespace mlx4::abi::raw
