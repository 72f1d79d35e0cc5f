// SPDX-License-Identifier: BSD-3-Clause
// Opens, describes and closes the interface.
#include "iface/xrc/xrc_iface.h"

#include "engine/error.h"

namespace mlx4 {

// It claims a higher overhead than RC, so that UCP takes RC in a job within RC's max_num_eps.
xrc_iface::xrc_iface(const iface_request& request, const settings& chosen)
    : reliable_iface(
          request, chosen.reliable,
          {.overhead = 25e-9, .extra_latency = 0, .header_bytes = 16, .cache_misses = 1.1e-6},
          UCT_IFACE_FLAG_CONNECT_TO_IFACE),
      domain_(request.domain.settings().xrc_domain),
      sessions_(*this, request.params, domain_,
                check().count_or("RX_SMALL_QUEUE_LEN", chosen.rx_small_queue_len, 16,
                                 adapter().limits().max_srq_wr),
                [this](lock_proof held) { activate(held); }),
      has_own_job_limit_(check().is_own("MAX_NUM_EPS")) {
    if (!adapter().features().xrc) {
        fail(ENODEV, "%s has no XRC; use rc_mlx4 or ud_mlx4", adapter().name());
    }
    if (!control().is_possible()) {
        fail(ENODEV, "it needs UD, which this libmlx4 does not allow");
    }
    control().open(async_guard(lock()), &sessions_);
}

// Senders stop when they hear our goodbye. A request that comes after the SRQs are gone is refused,
// and its sender then replays those for our neighbours on a new QP.
xrc_iface::~xrc_iface() {
    const async_guard guard(lock());
    sessions_.leave(guard);
    shut_down(guard);
}

void xrc_iface::query(uct_iface_attr_t& attr) const noexcept {
    query_reliable(attr);
    attr.iface_addr_len = sizeof(xrc_iface_address);
    // A site's UCX_RC_MAX_NUM_EPS is about QPs for each peer, which we do not have.
    attr.max_num_eps = std::min<size_t>(has_own_job_limit_ ? attr.max_num_eps : SIZE_MAX,
                                        xrc_sessions::max_sessions);
}

} // namespace mlx4
