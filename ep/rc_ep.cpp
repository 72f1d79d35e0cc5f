// SPDX-License-Identifier: BSD-3-Clause
// Connects an RC endpoint, and exchanges its credits.
#include "ep/rc_ep.h"

#include "engine/error.h"

namespace mlx4 {

rc_ep::rc_ep(rc_iface& home, const uct_ep_params_t& params)
    : reliable_ep(home),
      path_((params.field_mask & UCT_EP_PARAM_FIELD_PATH_INDEX) != 0 ? params.path_index : 0),
      // Random, so that a packet for an earlier QP of the same number is out of sequence.
      psn_(random_number() & engine::number_mask),
      own_queue_(home.tx().create_queue(*this, home.rx().srq())), qpn_(own_queue_->qp()->qp_num) {
    queue_ = own_queue_.get();
    if (half_window() == 0) {
        credits_.make_unlimited();
    } else {
        credits_.add(2 * half_window(), false, half_window());
    }
}

rc_ep::~rc_ep() {
    const std::lock_guard guard(owner().lock());
    if (own_queue_) {
        owner().tx().bury(std::move(own_queue_));
    }
}

rc_ep_address rc_ep::address() const noexcept {
    reliable_iface& home = owner();
    rc_ep_address mine{.channel = {}, .terms = home.terms(), .qpn = be32(qpn_), .psn = be32(psn_)};
    if (home.control() != nullptr) {
        mine.channel = home.control()->address();
    }
    mine.channel.port = home.local_port().address_on_path(path_);
    return mine;
}

ucs_status_t rc_ep::connect_to_ep(const abi::peer_address& peer) {
    const auto theirs = read_address<rc_ep_address>(peer.ep, peer.ep_length);
    reliable_iface& home = owner();
    const std::lock_guard guard(home.lock());
    if (is_connected_once() || is_closed()) {
        mlx4::fail(EINVAL, "an endpoint can be connected only once; create a new one");
    }
    engine::connection to = home.connection_to(theirs.channel.port, theirs.terms, path_);
    to.remote_qpn = theirs.qpn.host() & engine::number_mask;
    to.receive_psn = theirs.psn.host() & engine::number_mask;
    to.send_psn = psn_;
    engine::connect(own_queue_->qp(), to);

    peer_ = theirs.channel;
    peer_terms_ = theirs.terms;
    peer_qpn_ = to.remote_qpn;
    set(unconnected, false);
    if (was_awaited_) {
        home.notify(*this);
    }
    return UCS_OK;
}

bool rc_ep::is_connected(const abi::peer_address& peer) const noexcept {
    if (has(unconnected) || why_unreadable(peer.ep, peer.ep_length, sizeof(rc_ep_address))) {
        return false;
    }
    const auto theirs = read_address<rc_ep_address>(peer.ep, 0);
    return theirs.channel.port.is_same_port(peer_.port) && theirs.qpn.host() == peer_qpn_;
}

// Either the connecting thread sees the flag, or we see the connection.
void rc_ep::on_refusal() noexcept {
    if (!was_awaited_.exchange(true) && !has(unconnected) && credits_.total() > 0) {
        owner().turns().wake(*this);
    }
}

void rc_ep::stop_sending() noexcept {
    while (!queue_->ops().empty()) {
        abandon(queue_->ops().pop_front());
    }
    queue_ = nullptr;
    const std::lock_guard guard(owner().lock());
    owner().tx().bury(std::move(own_queue_));
}

void rc_ep::on_queue_error(const engine::cqe& entry) noexcept {
    fail(entry, *queue_);
}

void rc_ep::post_empty(engine::opcode op, be32 immediate) noexcept {
    wqe_image image{};
    const unsigned units = op == engine::opcode::write ? 2 : 1;
    image.ctrl() = {be32(static_cast<uint32_t>(op)), be32(units), be32(0), immediate};
    queue_->post(image, this, nullptr);
}

void rc_ep::on_credit_flags(uint8_t kind) noexcept {
    owes_grant_ |= (kind & immediate::asks_for_credit) != 0;
    if ((kind & immediate::grants_credit) != 0 && credits_.has_asked()) {
        credits_.add(half_window(), true, half_window());
    }
    if (owes_grant_ || !pending_.empty()) {
        owner().turns().wake(*this);
    }
}

// A grant needs no credit itself.
void rc_ep::post_own_wqe() noexcept {
    owes_grant_ = false;
    post_empty(engine::opcode::send_immediate, immediate::of_kind(immediate::grants_credit));
}

// An empty write needs no key, but it does need an answer. A full queue is waiting for one anyway.
void rc_ep::probe(bool) noexcept {
    if (!has(unconnected) && queue_->has_room() && owner().tx().has_room()) {
        post_empty(engine::opcode::write, be32(0));
    }
}

} // namespace mlx4
