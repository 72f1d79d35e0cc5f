// SPDX-License-Identifier: BSD-3-Clause
// Compiles only if abi/ agrees with UCX's private headers. test_layout.py compiles it as C++,
// with UCX's source on the include path; that is why it is no ordinary source file.
extern "C" {
#include <ucp/core/ucp_worker.h>
#include <ucp/rma/rma.h>
#include <ucp/tag/eager.h>
#include <ucp/wireup/wireup.h>
#include <ucs/async/async.h>
#include <uct/base/uct_iface.h>
#include <uct/base/uct_md.h>
#include <uct/ib/base/ib_md.h>
}

#include "abi/config.h"
#include "abi/raw_async.h"
#include "abi/raw_ib.h"
#include "abi/raw_ucp.h"

using namespace mlx4::abi::raw;

template <class Result, class... Args>
constexpr int arity(Result (*)(Args...)) { return sizeof...(Args); }

#define SIZE(ours, theirs) static_assert(sizeof(ours) == sizeof(theirs));
#define AT(ours, member, theirs, path) \
    static_assert(offsetof(ours, member) == offsetof(theirs, path) && \
                  sizeof(ours::member) == sizeof(((theirs*)0)->path));
#define MEMBER(types, member) AT(types##_ours, member, types##_theirs, member)
#define PAIR(types, ours, theirs) using types##_ours = ours; using types##_theirs = theirs;
#define EACH(check, types, ...) UCS_PP_FOREACH(check, types, __VA_ARGS__)
#define SLOT(types, member) MEMBER(types, member) \
    static_assert(arity(decltype(types##_ours::member){}) == arity(decltype(types##_theirs::member){}));
#define VALUE(ours, theirs) static_assert(uint64_t(ours) == uint64_t(theirs));

PAIR(comp, component, uct_component_t)
SIZE(component, uct_component_t)
EACH(MEMBER, comp, name, cm_open, rkey_ptr, md_config, cm_config, tl_list, list, flags)
EACH(SLOT, comp, query_md_resources, md_open, rkey_unpack, rkey_release, md_vfs_init)

PAIR(transport, tl, uct_tl_t)
SIZE(tl, uct_tl_t)
EACH(MEMBER, transport, name, config, list)
EACH(SLOT, transport, query_devices, iface_open)

PAIR(device, tl_device_resource, uct_tl_device_resource_t)
SIZE(tl_device_resource, uct_tl_device_resource_t)
EACH(MEMBER, device, name, type, sys_device)

PAIR(domain, md, uct_md_t)
SIZE(md, uct_md_t)
SIZE(mlx4::abi::md_config, uct_md_config_t)
EACH(MEMBER, domain, ops, component)

PAIR(domain_ops, md_ops, uct_md_ops_t)
SIZE(md_ops, uct_md_ops_t)
EACH(MEMBER, domain_ops, mem_alloc, mem_free, mem_query, detect_memory_type)
EACH(SLOT, domain_ops, close, query, mem_advise, mem_reg, mem_dereg, mkey_pack)

PAIR(dereg, mem_dereg_params, uct_md_mem_dereg_params_t)
EACH(MEMBER, dereg, field_mask, flags, memh, comp)
VALUE(mem_dereg_params::has_memh, UCT_MD_MEM_DEREG_FIELD_MEMH)
VALUE(mem_dereg_params::has_flags, UCT_MD_MEM_DEREG_FIELD_FLAGS)
VALUE(mem_dereg_params::has_comp, UCT_MD_MEM_DEREG_FIELD_COMPLETION)
VALUE(mem_dereg_params::invalidate, UCT_MD_MEM_DEREG_FLAG_INVALIDATE)
AT(mkey_pack_params, flags, uct_md_mkey_pack_params_t, flags)

PAIR(base, base_iface, uct_base_iface_t)
EACH(MEMBER, base, super, internal_ops, md, worker, am, am_tracer, am_tracer_arg, err_handler)
EACH(MEMBER, base, err_handler_arg, err_handler_flags, prog, progress_flags, config)
EACH(MEMBER, base, config.failure_level, config.max_num_eps)
EACH(MEMBER, base, config.num_alloc_methods, config.alloc_methods)
static_assert(sizeof(base_iface) >= sizeof(uct_base_iface_t));

PAIR(handler, am_handler, uct_am_handler_t)
EACH(MEMBER, handler, cb, arg, flags)
PAIR(work, worker, uct_priv_worker_t)
EACH(MEMBER, work, async, thread_mode)
PAIR(settings, iface_config, uct_iface_config_t)
SIZE(iface_config, uct_iface_config_t)
EACH(MEMBER, settings, alloc_methods, failure, max_num_eps)

PAIR(internal, iface_internal_ops, uct_iface_internal_ops_t)
SIZE(iface_internal_ops, uct_iface_internal_ops_t)
MEMBER(internal, ep_query)
EACH(SLOT, internal, iface_estimate_perf, iface_vfs_refresh, ep_invalidate)

PAIR(perf, perf_attr, uct_perf_attr_t)
SIZE(perf_attr, uct_perf_attr_t)
EACH(MEMBER, perf, operation, send_pre_overhead, send_post_overhead, recv_overhead, bandwidth)
EACH(MEMBER, perf, latency, max_inflight_eps)
VALUE(ep_operation::get_zcopy, UCT_EP_OP_GET_ZCOPY)
VALUE(ep_operation::atomic_fetch, UCT_EP_OP_ATOMIC_FETCH)
VALUE(ep_operation::unspecified, UCT_EP_OP_LAST)
VALUE(perf_attr::has_operation, UCT_PERF_ATTR_FIELD_OPERATION)
VALUE(perf_attr::wants_send_pre_overhead, UCT_PERF_ATTR_FIELD_SEND_PRE_OVERHEAD)
VALUE(perf_attr::wants_send_post_overhead, UCT_PERF_ATTR_FIELD_SEND_POST_OVERHEAD)
VALUE(perf_attr::wants_recv_overhead, UCT_PERF_ATTR_FIELD_RECV_OVERHEAD)
VALUE(perf_attr::wants_bandwidth, UCT_PERF_ATTR_FIELD_BANDWIDTH)
VALUE(perf_attr::wants_latency, UCT_PERF_ATTR_FIELD_LATENCY)
VALUE(perf_attr::wants_max_inflight_eps, UCT_PERF_ATTR_FIELD_MAX_INFLIGHT_EPS)

using context = async_context<UCS_ENABLE_ASSERT>;
AT(context, mode, ucs_async_context_t, mode)
AT(context, mutex, ucs_async_context_t, thread.mutex)
AT(context, spinlock, ucs_async_context_t, thread.spinlock)
AT(context, poll_block, ucs_async_context_t, poll_block)
#if UCS_ENABLE_ASSERT
AT(context, mutex.owner, ucs_async_context_t, thread.mutex.owner)
AT(context, mutex.count, ucs_async_context_t, thread.mutex.count)
#endif

// The "ib" component.
PAIR(shared, ib_md, uct_ib_md_t)
EACH(MEMBER, shared, super, pd, dev.ibv_context)
AT(ib_mem, lkey, uct_ib_mem_t, lkey)
PAIR(event, ib_async_event, uct_ib_async_event_t)
SIZE(ib_async_event, uct_ib_async_event_t)
EACH(MEMBER, event, event_type, cookie, qp_num, port_num)
static_assert(arity(uct_ib_handle_async_event) == arity((ib_handle_async_event*)nullptr));
VALUE(sizeof(uct_rkey_t), UCT_IB_MD_PACKED_RKEY_SIZE)
VALUE(ib_no_atomic_key >> 32, UCT_IB_INVALID_MKEY)

// UCP.
namespace raw = mlx4::abi::raw;
AT(raw::ucp_am_handler, cb, ucp_am_handler_t, cb)
VALUE(ucp_am_id_eager_first, UCP_AM_ID_EAGER_FIRST)
SIZE(raw::ucp_eager_first_hdr, ucp_eager_first_hdr_t)
AT(raw::ucp_eager_first_hdr, total_len, ucp_eager_first_hdr_t, total_len)
VALUE(ucp_am_id_atomic_req, UCP_AM_ID_ATOMIC_REQ)
PAIR(atomic, ucp_atomic_req_hdr, ucp_atomic_req_hdr_t)
SIZE(ucp_atomic_req_hdr, ucp_atomic_req_hdr_t)
EACH(MEMBER, atomic, address, length, opcode)
VALUE(offsetof(raw::ucp_worker, async), offsetof(ucp_worker_t, async))
AT(raw::ucp_worker, flags, ucp_worker_t, flags)
VALUE(ucp_worker_external_event_fd, UCP_WORKER_FLAG_EXTERNAL_EVENT_FD)
AT(raw::ucp_ep, worker, ucp_ep_t, worker)
VALUE(ucp_wireup_msg_request, UCP_WIREUP_MSG_REQUEST)
SIZE(raw::ucp_tl_bitmap, ucp_tl_bitmap_t)
template <class... Rest>
constexpr bool is_as_the_loader_has_it(ucs_status_t (*)(ucp_ep_h, uint8_t, const ucp_tl_bitmap_t*, Rest...)) {
    return sizeof...(Rest) <= 9 && ((sizeof(Rest) <= 8 && !std::is_floating_point_v<Rest>) && ...);
}
static_assert(is_as_the_loader_has_it(ucp_wireup_msg_prepare));

#if MLX4_UCX_MINOR >= 14
PAIR(attr, md_attr, uct_md_attr_v2_t)
SIZE(md_attr, uct_md_attr_v2_t)
EACH(MEMBER, attr, max_alloc, max_reg, flags, reg_mem_types, cache_mem_types, alloc_mem_types)
EACH(MEMBER, attr, access_mem_types, reg_cost, rkey_packed_size, local_cpus, global_id)
AT(mem_reg_params, flags, uct_md_mem_reg_params_t, flags)
VALUE(mkey_pack_export, UCT_MD_MKEY_PACK_FLAG_EXPORT)
SLOT(internal, ep_connect_to_ep_v2)
PAIR(link, connect_to_ep_params, uct_ep_connect_to_ep_params_t)
EACH(MEMBER, link, device_addr_length, ep_addr_length)
#endif

#if MLX4_UCX_MINOR >= 15
VALUE(md_flag_invalidate_rma, UCT_MD_FLAG_INVALIDATE_RMA)
VALUE(md_flag_invalidate_amo, UCT_MD_FLAG_INVALIDATE_AMO)
SLOT(internal, iface_is_reachable_v2)
PAIR(reach, is_reachable_params, uct_iface_is_reachable_params_t)
EACH(MEMBER, reach, device_addr, iface_addr, info_string, info_string_length, scope)
VALUE(is_reachable_params::has_scope, UCT_IFACE_IS_REACHABLE_FIELD_SCOPE)
VALUE(is_reachable_params::scope_same_device, UCT_IFACE_REACHABILITY_SCOPE_DEVICE)
#endif

#if MLX4_UCX_MINOR >= 16
MEMBER(attr, reg_alignment)
SLOT(comp, rkey_compare)
SLOT(internal, ep_is_connected)
PAIR(connected, is_connected_params, uct_ep_is_connected_params_t)
EACH(MEMBER, connected, device_addr, iface_addr, ep_addr)
#endif

#if MLX4_UCX_MINOR >= 17
VALUE(perf_attr::wants_flags, UCT_PERF_ATTR_FIELD_FLAGS)
#endif

#if MLX4_UCX_MINOR >= 18
EACH(MEMBER, reach, device_addr_length, iface_addr_length)
VALUE(is_reachable_params::has_iface_addr_length, UCT_IFACE_IS_REACHABLE_FIELD_IFACE_ADDR_LENGTH)
#endif

#if MLX4_UCX_MINOR >= 19
MEMBER(perf, path_bandwidth)
VALUE(perf_attr::wants_path_bandwidth, UCT_PERF_ATTR_FIELD_PATH_BANDWIDTH)
#endif

#if MLX4_UCX_HAS_IFACE_QUERY_V2
SLOT(internal, iface_query_v2)
#endif

#if MLX4_UCX_MINOR >= 23
EACH(MEMBER, internal, ep_put_sgl_zcopy, ep_get_sgl_zcopy, ep_outstanding_purge)
SLOT(domain_ops, mem_elem_release)
VALUE(ep_operation::flush, UCT_EP_OP_FLUSH)
#endif
