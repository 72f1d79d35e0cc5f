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
    bool races_the_adapter = false;   // so that UCP's own complaint of it is true
};

// `worker` is the ucp_worker_h that has received the request.
using atomic_server = atomic_verdict (*)(void* worker, const software_atomic&) noexcept;

class ucp_worker {
public:
    // One of the worker's interfaces.
    struct resource {
        unsigned index;
        std::string name; // "rc_mlx4/mlx4_0:1"
    };

    // Nothing unless it is UCP that opens this interface.
    static std::optional<ucp_worker> behind(const uct_iface_params_t& params,
                                            const async_context& lock) noexcept;

    // False if libucp is not as abi/raw_ucp.h expects. Nothing below may be called then.
    bool is_known() const noexcept { return is_known_; }

    void* handle() const noexcept { return handle_; }
    ucs_status_t flush() const noexcept { return flush_(handle_); }

    // Those whose atomics the worker offers its peers. It chooses them after it has opened all its
    // interfaces. Throws.
    std::vector<resource> atomic_resources() const;

    // Has `server` see each software atomic before UCP does, in this worker and all later ones.
    // Call it while the worker opens its interfaces, and always with the same server.
    void route_software_atomics(atomic_server server) const noexcept;

    // A peer that cannot reconfigure an endpoint aborts when a wire-up request omits a resource
    // that it has already made a lane to. This is whether the loader can add one, or there is no
    // need.
    bool survives_one_sided_lanes() const noexcept { return survives_one_sided_lanes_; }

private:
    void* handle_ = nullptr;
    ucs_status_t (*flush_)(void*) = nullptr;
    void (*print_info_)(void*, FILE*) = nullptr;
    raw::ucp_am_handler* atomic_handler_ = nullptr;
    bool is_known_ = false;
    bool survives_one_sided_lanes_ = false;
};

// Keeps UCP from calling a software atomic unsupported when a server has made it safe. Call it
// once, before the application starts UCX.
void filter_ucp_log() noexcept;

// The worker of an endpoint that is about to send a wire-up message of this type, if that is a
// request which must list the resources of one-sided lanes; else null.
void* worker_of_wireup_request(void* ep, uint8_t type) noexcept;

// Returns `scratch`, filled with a ucp_tl_bitmap_t that is `bitmap` and one more resource.
const void* with_resource(const void* bitmap, unsigned index, uint64_t* scratch) noexcept;

} // namespace mlx4::abi
