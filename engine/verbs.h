// SPDX-License-Identifier: BSD-3-Clause
// One owner for each verbs object. Declare members in the order of creation.
#pragma once

#include <infiniband/verbs.h>

#include <cstdio>
#include <cstring>
#include <memory>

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

} // namespace mlx4::engine
