// SPDX-License-Identifier: BSD-3-Clause
// The UCP worker that has opened an interface, and the messages of UCP that we take part in.
#pragma once

#include "abi/async.h"
#include "abi/raw_ucp.h"

#include <optional>
#include <string>
#include <vector>

namespace mlx4::abi {

// An atomic that a peer asks UCP to run on the CPU, for want of a lane to the atomics device.
struct software_atomic {
    unsigned operation; // uct_atomic_op_t
    unsigned bytes;
    uint64_t address;
    uint64_t value;
    uint64_t compare;
};

struct atomic_verdict {
    std::optional<uint64_t> previous; // if it has run in the adapter; else UCP runs it
    bool races_the_adapter = false;   // if so, UCP's error about that is left in the log
};

// `worker` is the ucp_worker_h that has received the request.
using atomic_server = atomic_verdict (*)(void* worker, const software_atomic&) noexcept;

// Whether ucp_worker_fence() flushes the worker, unless the user says otherwise.
inline constexpr bool ucp_fence_can_flush = MLX4_UCX_MINOR >= 16;

class ucp_worker {
public:
    // One of the worker's interfaces.
    struct resource {
        unsigned index;
        std::string name; // "rc_mlx4/mlx4_0:1"
    };

    // The UCP worker that is opening an interface with these parameters, or nothing if the caller
    // is not UCP.
    static std::optional<ucp_worker> behind(const uct_iface_params_t& params,
                                            const async_context& lock) noexcept;

    // False if libucp is not as abi/raw_ucp.h expects. Nothing below may be called then.
    bool is_known() const noexcept { return is_known_; }

    void* handle() const noexcept { return handle_; }
    bool has_users_epoll() const noexcept {
        return is_known_ && (static_cast<raw::ucp_worker*>(handle_)->flags &
                             raw::ucp_worker_external_event_fd) != 0;
    }
    ucs_status_t flush() const noexcept { return flush_(handle_); }
    // Makes no progress. Returns null if the worker is flushed, or else something for finish().
    void* start_flush() const noexcept;
    // Makes progress until that flush has ended.
    void finish(void* request) const noexcept;
    // Whether its fence is a flush because the user has left that choice to UCP.
    bool fences_by_flushing() const noexcept { return fences_by_flushing_; }

    // The interfaces whose atomics the worker offers its peers. It chooses them only after it has
    // opened all its interfaces. Throws.
    std::vector<resource> atomic_resources() const;

    // Has `server` see each software atomic before UCP does, in this worker and all later ones.
    // Call it while the worker opens its interfaces, and always with the same server.
    void route_software_atomics(atomic_server server) const noexcept;

    // A peer may pick one of our interfaces as a lane that this worker has not picked. If the peer
    // cannot reconfigure its endpoint, it aborts when our wire-up request omits that interface.
    // Returns true if that cannot happen: either the loader adds the interface, or UCP
    // reconfigures.
    bool survives_one_sided_lanes() const noexcept { return survives_one_sided_lanes_; }

private:
    void* handle_ = nullptr;
    ucs_status_t (*flush_)(void*) = nullptr;
    void* (*start_flush_)(void*, const void*) = nullptr;
    unsigned (*progress_)(void*) = nullptr;
    ucs_status_t (*request_status_)(void*) = nullptr;
    void (*free_request_)(void*) = nullptr;
    void (*print_info_)(void*, FILE*) = nullptr;
    raw::ucp_am_handler* atomic_handler_ = nullptr;
    bool is_known_ = false;
    bool fences_by_flushing_ = false;
    bool survives_one_sided_lanes_ = false;
};

// Keeps UCP from calling a software atomic unsupported when a server has made it safe. Call it
// once, before the application starts UCX.
void filter_ucp_log() noexcept;

// Returns the worker of a ucp_ep_h if `type` is that of a wire-up request, which must list the
// interfaces that only the peer has picked as lanes. Returns null for other wire-up messages.
void* worker_of_wireup_request(void* ep, uint8_t type) noexcept;

// Returns `scratch`, filled with a ucp_tl_bitmap_t that is `bitmap` and one more resource.
const void* with_resource(const void* bitmap, unsigned index, uint64_t* scratch) noexcept;

} // namespace mlx4::abi
