// SPDX-License-Identifier: BSD-3-Clause
// Connects an RC endpoint's QP, and exchanges credits over it.
#include "ep/rc/own_qp.h"

#include "engine/error.h"

namespace mlx4 {

own_qp::own_qp(lock_proof held, connected_ep& ep, rc_iface& home, const uct_ep_params_t& params)
    : qp_path(ep), home_(home),
      path_((params.field_mask & UCT_EP_PARAM_FIELD_PATH_INDEX) != 0 ? params.path_index : 0),
      own_counter_(held, home.control().atomics(), ep.id()),
      own_queue_(home.tx().create_queue<send_queue>(held, static_cast<queue_user&>(*this),
                                                    IBV_QPT_RC, home.srq())),
      qpn_(own_queue_->qp()->qp_num), own_credits_(credits_, home.options().credit_window) {
    queue_ = own_queue_.get();
    try {
        home.add_receiver(held, qpn_, *this);
    } catch (...) {
        home.tx().stop_unused_queue(held, std::move(own_queue_));
        throw;
    }
}

// The endpoint's id serves as its first PSN. It looks random, so a packet for an earlier QP of the
// same number is out of sequence.
rc_ep_address own_qp::address() const noexcept {
    rc_ep_address mine{};
    if (home_.control().is_possible()) {
        mine.channel = home_.control().address();
    }
    mine.channel.port = home_.local_port().address_on_path(path_);
    mine.terms = home_.terms();
    mine.counter_rkey = own_counter_.place().key;
    mine.counter_address = be64(own_counter_.place().address);
    mine.qpn = be24(qpn_);
    mine.id = be24(ep_.id());
    return mine;
}

ucs_status_t own_qp::connect(const abi::peer_address& peer) {
    const auto theirs = read_address<rc_ep_address>(peer.ep, peer.ep_length);
    const async_guard guard(home_.lock());
    if (!ep_.state().has(gate::unconnected) || ep_.state().has(gate::ended)) {
        fail(EINVAL, "an endpoint can be connected only once; create a new one");
    }
    engine::connection to = home_.connection_to(theirs.channel.port, theirs.terms, path_);
    to.remote_qpn = theirs.qpn.host();
    to.receive_psn = theirs.id.host();
    to.send_psn = ep_.id();
    engine::connect(own_queue_->qp(), to);
    ucs_debug("%s: QP 0x%x is connected to QP 0x%x", home_.name(), qpn_, to.remote_qpn);

    own_queue_->is_local = home_.is_local(theirs.channel);
    peer_qpn_ = to.remote_qpn;
    counter_id_ = theirs.id.host();
    counter_ = {theirs.counter_address.host(), theirs.counter_rkey};
    own_queue_->requests().set_scratch(scratch());
    ep_.set_peer(guard, theirs.channel, theirs.terms);
    ep_.state().gate().set(gate::unconnected, false);
    if (was_awaited_) {
        ep_.notify(guard);
    }
    return UCS_OK;
}

bool own_qp::is_connected(const abi::peer_address& peer) const noexcept {
    if (ep_.state().has(gate::unconnected) ||
        why_unreadable(peer.ep, peer.ep_length, wire_size<rc_ep_address>)) {
        return false;
    }
    const auto theirs = read_address<rc_ep_address>(peer.ep, 0);
    return theirs.channel.port.is_same_port(ep_.peer().port) && theirs.qpn.host() == peer_qpn_;
}

bool own_qp::admits(const demand& wanted) noexcept {
    obstacle what = obstacle_to_posting(wanted.kind == op_class::atomic ? 0 : send_queue::reserve);
    if (what == obstacle::none && wanted.kind <= op_class::packed && !has_credit()) {
        what = obstacle::credits;
    }
    if (what == obstacle::connection || what == obstacle::credits) {
        on_refusal(what);
    }
    return what == obstacle::none;
}

// Either the thread that connects sees the flag, or we see the connection.
void own_qp::on_refusal(obstacle what) noexcept {
    was_refused_ = true;
    if (what == obstacle::connection && !was_awaited_.exchange(true) &&
        !ep_.state().has(gate::unconnected)) {
        ep_.wake();
    }
}

void own_qp::fence() noexcept {
    if (!fences_next_ && has_queue() && queue_->unfenced_fetcher() != nullptr) {
        fences_next_ = true;
        ep_.review();
    }
}

be32 own_qp::spend_credit_slowly() noexcept {
    const unsigned asked = own_credits_.spend();
    return asked == 0 ? be32(0) : immediate::of_kind(immediate::asks_for_credit) | be32(asked);
}

void own_qp::on_credit_request() noexcept {
    peer_credits_.on_request();
    ep_.wake();
}

void own_qp::on_grant() noexcept {
    own_credits_.on_grant();
    ep_.wake();
}

link* own_qp::link_to_sender(lock_proof held) noexcept {
    try {
        if (home_.control().is_possible() && ep_.peer().qpn != be32(0) && !has_left_) {
            ep_.attach(held);
        }
    } catch (const std::exception& refused) {
        ucs_diag("%s: cannot reach a sender about its eager ring: %s", home_.name(),
                 refused.what());
    }
    return ep_.attached_link();
}

void own_qp::read_news(lock_proof) noexcept {
    if (has_left_) {
        home_.rings().abandon(qpn_, home_.reader());
    }
}

// A grant needs no credit itself.
bool own_qp::post_own_request(bool may_post) noexcept {
    if (!may_post) {
        return false;
    }
    engine::saved_request request = control_send({}, control::kind::grant);
    peer_credits_.on_grant_sent();
    post(request, nullptr, origin::transport);
    return true;
}

void own_qp::watch(lock_proof) noexcept {
    if (is_blocked()) {
        probe();
    }
}

void own_qp::probe(origin from) noexcept {
    if (has_room_for_probe()) {
        engine::saved_request request;
        request.shape = request.writer().empty_write();
        post(request, nullptr, from);
    }
}

void own_qp::on_queue_error(engine::completion entry) noexcept {
    if (entry.is_send() && queue_->is_flushed()) {
        ep_.lose_peer(queue_->failure_of(entry)); // none of the user's requests is lost
    } else {
        ep_.fail(queue_->failure_of(entry));
    }
    abort();
}

void own_qp::abort() noexcept {
    while (has_queue() && !queue_->ops().empty()) {
        ep_.abandon(queue_->ops().pop_front());
    }
    drop_queue();
}

void own_qp::drop_queue() noexcept {
    if (own_queue_) {
        const async_guard guard(home_.lock());
        queue_ = nullptr;
        home_.tx().stop_queue(guard, std::move(own_queue_));
        home_.remove_receiver(guard, qpn_);
    }
}

} // namespace mlx4
