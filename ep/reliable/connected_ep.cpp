// SPDX-License-Identifier: BSD-3-Clause
// Lists an endpoint with its interface, links it to its peer, and ends it.
#include "ep/reliable/connected_ep.h"

namespace mlx4 {

connected_ep::connected_ep(lock_proof held, reliable_iface& home)
    : id_(home.endpoints().add(held, *this)) {
    iface = home.handle();
    state_.gate().set(gate::unconnected, true);
}

connected_ep::~connected_ep() {
    const async_guard guard(owner().lock());
    detach(guard);
    set_polling(false);
    owner().endpoints().remove(guard, id_, *this);
}

// UCP picks XRC for atomics by what the target offers alone. So a target also runs those that our
// adapter lacks and its own has.
void connected_ep::set_peer(lock_proof, const channel_address& address,
                            const connection_terms& terms) noexcept {
    using enum atomic_way;
    MLX4_ASSERT(peer_.port.version == 0);
    peer_ = address;
    peer_runs_any_atomic_ = terms.runs_any_atomic != 0;
    owner().on_new_peer(terms);
    const auto way_if = [&](bool works) {
        return works ? adapter : peer_runs_any_atomic_ ? target : nobody;
    };
    atomic_ways_[0] = way_if(owner().tested().atomics);
    atomic_ways_[1] = way_if(owner().tested().masked_atomics);
    atomic_ways_[2] = terms.atomics == atomic32_path::masked ? atomic_ways_[1].load()
                      : terms.atomics == atomic32_path::cpu  ? target
                                                             : nobody;
}

void connected_ep::attach(lock_proof held) {
    if (attached_link() != nullptr) {
        return;
    }
    if (!owner().control().is_possible()) {
        mlx4::fail(ENOTSUP, "32-bit atomics need UD, which this libmlx4 does not allow");
    }
    owner().control().links(held).attach(*this, peer_);
}

void connected_ep::detach(lock_proof held) noexcept {
    if (attached_link() != nullptr) {
        owner().control().links(held).detach(*this);
    }
}

void connected_ep::advance(ep_state::phase next, const failure& cause) noexcept {
    if (next > state_.current()) {
        state_.advance(*this, next, cause);
        wake();
        review();
    }
}

void connected_ep::lose_peer(const failure& cause) noexcept {
    state_.lose_peer(*this, cause);
    notify(async_guard(owner().lock()));
}

void connected_ep::fail_for_lost_peer() noexcept {
    const async_guard guard(owner().lock());
    fail(state_.cause().status() != UCS_OK ? state_.cause().copy() : failure(link_news_.loss));
}

unsigned connected_ep::finish_abandoned() noexcept {
    unsigned callbacks = 0;
    for (; !abandoned_.empty(); ++callbacks) {
        owner().tx().finish(abandoned_.pop_front(), state_.cause().status());
    }
    for (; !cancellations_.empty(); ++callbacks) {
        uct_completion_t& flush = *cancellations_.front();
        cancellations_.pop_front();
        abi::complete(flush, UCS_OK);
    }
    return callbacks;
}

} // namespace mlx4
