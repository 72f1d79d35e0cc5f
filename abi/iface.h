// SPDX-License-Identifier: BSD-3-Clause
// The base of an interface: what libuct keeps there, and the calls back into UCX's user.
#pragma once

#include "abi/async.h"
#include "abi/completion.h"
#include "abi/config.h"
#include "abi/guard.h"

#include <span>

namespace mlx4::abi {

using internal_ops = raw::iface_internal_ops;

// From 1.18, UCP takes the peer on a lane without this flag to be on the same node.
#if MLX4_UCX_MINOR >= 18
inline constexpr uint64_t iface_flag_inter_node = UCT_IFACE_FLAG_INTER_NODE;
#else
inline constexpr uint64_t iface_flag_inter_node = 0;
#endif

// From 1.22 UCP's error handler answers UCS_OK even if the application has none.
inline constexpr bool ucp_claims_every_failure = MLX4_UCX_MINOR >= 22;

// This flag says that a message never overtakes an earlier put, which saves UCP a fence. It came
// with 1.22, and not every tree of 1.23 has it.
#ifdef UCT_IFACE_FLAG_PUT_AM_ORDER
inline constexpr uint64_t iface_flag_put_am_order = UCT_IFACE_FLAG_PUT_AM_ORDER;
#else
inline constexpr uint64_t iface_flag_put_am_order = 0;
#endif

// An interface derives from this. An endpoint derives from a bare uct_ep_t.
class base_iface {
public:
    // Copies `ops`; `internal` must outlive the interface. Throws status_error.
    base_iface(const uct_iface_ops_t& ops, const internal_ops& internal, uct_md_h domain,
               uct_worker_h worker, const uct_iface_params_t& params, const iface_config& config,
               const char* name);
    base_iface(const base_iface&) = delete;
    base_iface& operator=(const base_iface&) = delete;

    uct_iface_h handle() noexcept { return &raw_.super; }

    template <class Iface>
    static Iface& from(uct_iface_h handle) noexcept {
        return static_cast<Iface&>(*reinterpret_cast<base_iface*>(handle));
    }

    // This interface's own copy of the operations. UCX registers iface_progress itself as the
    // progress callback, so change that slot before progress is enabled.
    uct_iface_ops_t& ops() noexcept { return raw_.super.ops; }
    ucs_thread_mode_t thread_mode() const noexcept { return raw_.worker->thread_mode; }
    async_context async() const { return async_context(raw_.worker->async); }
    bool progress_enabled() const noexcept { return raw_.progress_flags != 0; }

    // `id` must be below UCT_AM_ID_MAX. An id without a handler gets UCX's, which warns.
    // With UCT_CB_PARAM_FLAG_DESC in `flags`, UCS_INPROGRESS means that the user keeps `data`.
    ucs_status_t invoke_am(unsigned id, void* data, size_t length, unsigned flags) const noexcept {
        const raw::am_handler& handler = raw_.am[id];
        return handler.cb(handler.arg, data, length, flags);
    }

    // These two let the report count an interface's traffic: see uct_mlx4/report/observer.h.
    void*& observer() noexcept { return observer_; }
    std::span<raw::am_handler> am_handlers() noexcept { return raw_.am; }

    // Has the user's tracer, if there is one, describe a message in `text`.
    void describe_am(uct_am_trace_type_t type, uint8_t id, const void* data, size_t length,
                     char* text, size_t room) const noexcept {
        if (raw_.am_tracer != nullptr) {
            raw_.am_tracer(raw_.am_tracer_arg, type, id, data, length, text, room);
        }
    }

    bool am_handler_is_async(unsigned id) const noexcept {
        return (raw_.am[id].flags & UCT_CB_FLAG_ASYNC) != 0;
    }

    // Tells the user that `ep` failed. UCS_OK means that it was handled; `ep` may then be gone.
    ucs_status_t handle_ep_error(uct_ep_h ep, ucs_status_t status) const noexcept {
        // UCX's own transports report a lost peer only as a time-out. UCP 1.13 relies on that,
        // since it returns the same status from every later operation on the endpoint.
        if (MLX4_UCX_MINOR == 13 && status == UCS_ERR_CONNECTION_RESET) {
            status = UCS_ERR_ENDPOINT_TIMEOUT;
        }
        return raw_.err_handler ? raw_.err_handler(raw_.err_handler_arg, ep, status) : status;
    }

    // The level at which to log a peer's failure, given what handle_ep_error() returned for it.
    ucs_log_level_t failure_log_level(ucs_status_t handled, ucs_status_t status) const noexcept;

    // The user's order of ways to allocate memory, from the setting ALLOC.
    std::span<const uct_alloc_method_t> alloc_methods() const noexcept {
        return {raw_.config.alloc_methods, raw_.config.num_alloc_methods};
    }

    // Clears `attr`, and sets max_num_eps and dev_num_paths.
    void query_base(uct_iface_attr_t& attr) const noexcept;

protected:
    ~base_iface(); // also takes the interface off the worker's progress

private:
    raw::base_iface raw_;
    void* observer_ = nullptr;
};

// The parameters of uct_iface_open that a transport reads, with their defaults.
struct iface_params {
    // Throws status_error unless `params` names a device.
    explicit iface_params(const uct_iface_params_t& params);

    const char* device_name;
    size_t rx_headroom;
    uct_async_event_cb_t async_event_cb;
    void* async_event_arg;
};

// Receive buffers must be placed so that (buffer + offset) is a multiple of `alignment`.
struct rx_alignment {
    size_t alignment;
    size_t offset;
};

// The alignment that `params` ask for, or else a cache line at `default_offset`. Throws
// status_error.
rx_alignment am_alignment(const uct_iface_params_t& params, size_t buffer_size,
                          size_t default_offset, size_t payload_offset);

// Room that a kept receive buffer needs in front of the user's headroom.
inline constexpr size_t recv_desc_size = sizeof(void*);

// After a handler kept `data`, makes uct_iface_release_desc call releaser.cb(&releaser, desc),
// where desc is data - rx_headroom.
inline void set_releaser(void* data, size_t rx_headroom, uct_recv_desc_t& releaser) noexcept {
    const uct_recv_desc_t* pointer = &releaser;
    __builtin_memcpy(static_cast<char*>(data) - rx_headroom - recv_desc_size, &pointer,
                     recv_desc_size);
}

} // namespace mlx4::abi
