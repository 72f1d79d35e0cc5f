// SPDX-License-Identifier: BSD-3-Clause
// Verbs objects, whatever engine uses them: one owner for each, and their creation. Declare members
// in the order of creation.
#pragma once

#include <infiniband/verbs.h>

#include <cstdio>
#include <cstring>
#include <memory>
#include <optional>

namespace mlx4::engine {

template <auto Destroy>
struct verbs_deleter {
    void operator()(auto* object) const noexcept {
        // EIO means that the device is gone, and has taken its objects along.
        if (int err = Destroy(object); err != 0 && err != EIO) {
            std::fprintf(stderr, "uct-mlx4: a verbs object was leaked: %s\n", std::strerror(err));
        }
    }
};

template <typename T, auto Destroy>
using verbs_ptr = std::unique_ptr<T, verbs_deleter<Destroy>>;

// The header's ibv_close_xrcd has internal linkage, which would spread to every type that used it.
int close_xrcd(ibv_xrcd* xrcd) noexcept;

using context_ptr = verbs_ptr<ibv_context, ibv_close_device>;
using pd_ptr = verbs_ptr<ibv_pd, ibv_dealloc_pd>;
using mr_ptr = verbs_ptr<ibv_mr, ibv_dereg_mr>;
using ah_ptr = verbs_ptr<ibv_ah, ibv_destroy_ah>;
using comp_channel_ptr = verbs_ptr<ibv_comp_channel, ibv_destroy_comp_channel>;
using cq_ptr = verbs_ptr<ibv_cq, ibv_destroy_cq>;
using qp_ptr = verbs_ptr<ibv_qp, ibv_destroy_qp>;
using srq_ptr = verbs_ptr<ibv_srq, ibv_destroy_srq>;
using xrcd_ptr = verbs_ptr<ibv_xrcd, close_xrcd>;

// Throws EINVAL if `wanted` is above `limit`.
void check_limit(const char* what, size_t wanted, const char* limit_name, size_t limit);

// A completion channel whose descriptor never blocks.
comp_channel_ptr create_comp_channel(ibv_context* context);

// Reads and acknowledges one event, if there is any. Returns the cq_context of its CQ.
std::optional<void*> take_event(ibv_comp_channel& channel) noexcept;

// These throw.
ah_ptr create_ah(ibv_pd* pd, ibv_ah_attr path);
cq_ptr create_cq(ibv_context* context, unsigned entries, ibv_comp_channel* channel);

struct srq_spec {
    ibv_pd* pd = nullptr;
    unsigned depth = 0;
    unsigned segments = 1;
    ibv_xrcd* domain = nullptr; // with `cq`, makes it an XRC SRQ
    ibv_cq* cq = nullptr;
    void* context = nullptr; // comes back with its events
};

srq_ptr create_srq(const ibv_device_attr& limits, const srq_spec& spec);
// Asks for one event when fewer than `limit` of its `capacity` WQEs are left.
void arm_srq_limit(ibv_srq* srq, unsigned limit, unsigned capacity);

} // namespace mlx4::engine
