// SPDX-License-Identifier: BSD-3-Clause
// Changes an endpoint's phase, and keeps its gate in step with that and with its pending requests.
#include "ep/ep_state.h"

#include "iface/interface.h"

namespace mlx4 {

void ep_state::lose_peer(const uct_ep_t& ep, const failure& cause) noexcept {
    MLX4_ASSERT(cause.status() != UCS_OK);
    if (cause_.status() == UCS_OK) {
        ucs_debug("ep %p has lost its peer: %s", static_cast<const void*>(&ep), cause.reason());
        cause_ = cause.copy();
    }
    gate_.set(gate::peer_gone, true);
}

void ep_state::advance(const uct_ep_t& ep, phase next, const failure& cause) noexcept {
    static constexpr std::array names{"open",      "invalidated", "failing",
                                      "canceling", "closed",      "destroyed"};
    if (next <= phase_) {
        return;
    }
    if (!has_ended() && next >= phase::failing) {
        MLX4_ASSERT(cause.status() != UCS_OK);
        cause_ = cause.copy();
        gate_.set(gate::ended, true);
    }
    ucs_debug("ep %p: %s -> %s: %s", static_cast<const void*>(&ep),
              names[static_cast<size_t>(phase_)], names[static_cast<size_t>(next)],
              cause_.reason());
    phase_ = next;
}

void ep_state::add_pending(uct_pending_req_t& request, unsigned flags) noexcept {
    MLX4_ASSERT(phase_ != phase::destroyed);
    pending_.push_back(request, flags);
    gate_.set(gate::has_pending, true);
}

void ep_state::purge_pending(uct_pending_purge_callback_t callback, void* arg) noexcept {
    pending_.purge(callback, arg);
    gate_.set(gate::has_pending, !pending_.empty());
}

void ep_state::discard_pending(const char* iface_name) noexcept {
    if (const unsigned forgotten = pending_.purge(nullptr, nullptr)) {
        ucs_warn("%s: destroying an endpoint with %u pending requests; purge them first",
                 iface_name, forgotten);
    }
}

bool ep_state::dispatch_pending() noexcept {
    MLX4_ASSERT(!has_ended() && !is_dispatching_);
    is_dispatching_ = true;
    const ucs_status_t status = pending_.dispatch_one();
    is_dispatching_ = false;
    gate_.set(gate::has_pending, !pending_.empty());
    return status == UCS_OK || status == UCS_INPROGRESS;
}

bool ep_state::loses_atomics_of(const interface& iface) const noexcept {
    return phase_ == phase::failing && iface.ucp();
}

std::optional<ssize_t> ep_state::lose_software_atomic(const interface& iface,
                                                      uint8_t id) const noexcept {
    return id == abi::raw::ucp_am_id_atomic_req && loses_atomics_of(iface)
               ? std::optional<ssize_t>(sizeof(abi::raw::ucp_atomic_req_hdr))
               : std::nullopt;
}

void ep_state::lose_pending_atomics(const interface& iface) noexcept {
    if (loses_atomics_of(iface)) {
        pending_.dispatch_each();
        gate_.set(gate::has_pending, !pending_.empty());
    }
}

} // namespace mlx4
