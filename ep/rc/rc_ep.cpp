// SPDX-License-Identifier: BSD-3-Clause
// Connects an RC endpoint, and exchanges its notes.
#include "ep/rc/rc_ep.h"

#include "engine/error.h"

namespace mlx4 {

rc_ep::rc_ep(lock_proof held, rc_iface& home, const uct_ep_params_t& params)
    : reliable_ep(held, home), home_(home),
      path_((params.field_mask & UCT_EP_PARAM_FIELD_PATH_INDEX) != 0 ? params.path_index : 0),
      // Random, so that a packet for an earlier QP of the same number is out of sequence.
      psn_(random_number() & engine::number_mask),
      own_queue_(home.tx().create_queue(held, *this, {.type = IBV_QPT_RC, .srq = home.srq()})),
      qpn_(own_queue_->qp()->qp_num), own_credits_(credits_, home.options().credit_window) {
    queue_ = own_queue_.get();
    try {
        home.add_receiver(held, qpn_, *this);
    } catch (...) {
        home.tx().stop_unused_queue(held, std::move(own_queue_));
        throw;
    }
}

rc_ep::~rc_ep() {
    drop_queue();
}

rc_ep_address rc_ep::address() const noexcept {
    rc_ep_address mine{.channel = {}, .terms = home_.terms(), .qpn = be32(qpn_), .psn = be32(psn_)};
    if (home_.control().is_possible()) {
        mine.channel = home_.control().address();
    }
    mine.channel.port = home_.local_port().address_on_path(path_);
    return mine;
}

ucs_status_t rc_ep::connect_to_ep(const abi::peer_address& peer) {
    const auto theirs = read_address<rc_ep_address>(peer.ep, peer.ep_length);
    const async_guard guard(home_.lock());
    if (knows_peer() || gate_.has(gate::ended)) {
        mlx4::fail(EINVAL, "an endpoint can be connected only once; create a new one");
    }
    engine::connection to = home_.connection_to(theirs.channel.port, theirs.terms, path_);
    to.remote_qpn = theirs.qpn.host() & engine::number_mask;
    to.receive_psn = theirs.psn.host() & engine::number_mask;
    to.send_psn = psn_;
    engine::connect(own_queue_->qp(), to);
    ucs_debug("%s: ep %p, QP 0x%x, is connected to QP 0x%x", home_.name(), static_cast<void*>(this),
              qpn_, to.remote_qpn);

    peer_ = theirs.channel;
    peer_terms_ = theirs.terms;
    owner().note_peer(peer_terms_);
    peer_qpn_ = to.remote_qpn;
    gate_.set(gate::unconnected, false);
    if (was_awaited_) {
        notify(guard);
    }
    return UCS_OK;
}

bool rc_ep::is_connected(const abi::peer_address& peer) const noexcept {
    if (gate_.has(gate::unconnected) ||
        why_unreadable(peer.ep, peer.ep_length, sizeof(rc_ep_address))) {
        return false;
    }
    const auto theirs = read_address<rc_ep_address>(peer.ep, 0);
    return theirs.channel.port.is_same_port(peer_.port) && theirs.qpn.host() == peer_qpn_;
}

// Either the connecting thread sees the flag, or we see the connection.
void rc_ep::on_refusal(wait_reason what) noexcept {
    if (what == wait_reason::connection && !was_awaited_.exchange(true) &&
        !gate_.has(gate::unconnected)) {
        home_.turns().wake(*this);
    }
}

be32 rc_ep::spend_credit_slowly() noexcept {
    const unsigned asked = own_credits_.spend();
    return asked == 0 ? be32(0) : immediate::of_kind(immediate::asks_for_credit) | be32(asked);
}

void rc_ep::on_credit_request() noexcept {
    peer_credits_.on_request();
    home_.turns().wake(*this);
}

void rc_ep::send_status(const control::ring_status& status, bool) noexcept {
    owed_status_ = status;
    home_.turns().wake(*this);
}

void rc_ep::on_note(control::kind kind, std::span<const std::byte> bytes) noexcept {
    if (kind == control::kind::grant) {
        own_credits_.on_grant();
    } else if (const auto status = read_wire<control::ring_status>(bytes);
               status && kind == control::kind::ring_status) {
        ring_.on_status(*status);
    }
    if (!pending_.empty() || ring_.owes_note()) {
        home_.turns().wake(*this);
    }
}

bool rc_ep::has_own_wqe() const noexcept {
    return own_queue_ && (peer_credits_.owes_grant() || owed_status_);
}

// These need no credit themselves.
bool rc_ep::post_own_wqe(bool may_post) noexcept {
    static_assert(sizeof(control::ring_status) <=
                  engine::inline_capacity(sizeof(engine::ctrl_seg), engine::wqe_chunk));
    if (may_post && peer_credits_.owes_grant()) {
        peer_credits_.on_grant_sent();
        post_note(control::kind::grant, {}, be32(0));
    } else if (may_post && owed_status_) {
        post_note(control::kind::ring_status, bytes_of(*owed_status_), be32(0));
        owed_status_.reset();
    }
    return may_post;
}

// An empty write needs no key, but it does need an answer.
void rc_ep::probe() noexcept {
    post_probe(0, be32(0), 0, control::immediate_of(control::kind::probe));
}

// Nothing of ours is on the wire while we wait for credits, so a dead peer would go unnoticed.
void rc_ep::watch() noexcept {
    if (is_blocked()) {
        probe();
    }
    reliable_ep::watch();
}

// Here the user asks, so the write is not marked as ours. A failure goes to the error handler.
ucs_status_t rc_ep::check() noexcept {
    note_check();
    if (gate_.has(gate::peer_gone)) {
        fail_for_lost_peer();
    }
    post_probe(0, be32(0), 0, be32(0));
    return UCS_OK;
}

bool rc_ep::has_lost_only_housekeeping() const noexcept {
    const engine::send_ring& ring = queue_->ring();
    for (uint16_t index = ring.tail(); index != ring.head(); ++index) {
        if (!is_housekeeping(queue_->ctrl_at(index))) {
            return false;
        }
    }
    return queue_->ops().empty();
}

void rc_ep::on_queue_error(const engine::cqe& entry) noexcept {
    if (entry.is_send() && has_lost_only_housekeeping()) {
        lose_peer(failure(entry, *queue_));
        drop_queue();
    } else {
        fail(failure(entry, *queue_));
    }
}

void rc_ep::stop_sending() noexcept {
    while (own_queue_ && !own_queue_->ops().empty()) {
        life_.abandon(own_queue_->ops().pop_front());
    }
    drop_queue();
}

void rc_ep::drop_queue() noexcept {
    if (own_queue_) {
        const async_guard guard(home_.lock());
        queue_ = nullptr;
        home_.tx().stop_queue(guard, std::move(own_queue_));
        home_.remove_receiver(guard, qpn_);
    }
}

} // namespace mlx4
