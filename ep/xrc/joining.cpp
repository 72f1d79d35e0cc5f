// SPDX-License-Identifier: BSD-3-Clause
// How an XRC endpoint joins the connection to its peer's node, hears from its session, and leaves.
#include "ep/xrc/shared_qp.h"

namespace mlx4 {
namespace {

xrc_iface_address peer_of(const uct_ep_params_t& params) {
    const abi::peer_address given = abi::address_of(params);
    return read_address<xrc_iface_address>(given.iface, given.iface_length);
}

} // namespace

shared_qp::shared_qp(lock_proof held, connected_ep& ep, xrc_iface& home,
                     const uct_ep_params_t& params)
    : shared_qp(held, ep, home, peer_of(params)) {}

shared_qp::shared_qp(lock_proof held, connected_ep& ep, xrc_iface& home,
                     const xrc_iface_address& peer)
    : qp_path(ep), connection_member(ep, peer.channel.id.host()) {
    home.check_reachable(peer.channel.port);
    ep.set_peer(held, peer.channel, peer.terms);
    peer_qpn_ = peer.channel.qpn.host();
    connection_ = home.connection_for(held, peer);
    connection_->add(held, *this);
}

shared_qp::~shared_qp() {
    const async_guard guard(ep_.owner().lock());
    if (connection_) {
        connection_->remove(guard, *this);
        connection_.reset();
    }
}

bool shared_qp::is_connected(const abi::peer_address& peer) const noexcept {
    return !why_unreadable(peer.iface, peer.iface_length, sizeof(xrc_iface_address)) &&
           read_address<xrc_iface_address>(peer.iface, 0).channel.id == ep_.peer().id;
}

// MPICH and OpenSHMEM create an endpoint to every rank and may use few of them, so only an
// operation joins.
void shared_qp::start_joining(lock_proof held) noexcept {
    if (join_.current() != join_client::state::idle || !ep_.is_live()) {
        return;
    }
    join_.want();
    try {
        try_to_join(held, false);
    } catch (const std::exception& problem) {
        on_join_error(problem);
    }
    ep_.notify(held);
}

void shared_qp::try_to_join(lock_proof held, bool in_progress) {
    if (join_.current() != join_client::state::wanted || !ep_.is_live()) {
        return;
    }
    ep_.attach(held);
    std::optional<control::open> request = connection_->request_for(held, *this, in_progress);
    if (!request) {
        return;
    }
    const unsigned window = ep_.owner().options().credit_window;
    request->endpoint = be64(ep_.id());
    request->max_window = be32(window != 0 ? window : UINT_MAX);
    request->is_last_try = is_last_try() ? 1 : 0;
    request->stopped_old_qp = session_ == session::on_stopped_qp ? 1 : 0;
    ep_.send_control(held, control::kind::open, *request);
    join_.on_asked(connection_->generation(held));
    // The peer drains the old target now. Told again, it would drain the new one, which is in use.
    session_ = session::open;
}

void shared_qp::on_turn_to_join(lock_proof held) noexcept {
    if (join_.current() == join_client::state::wanted) {
        ep_.notify(held);
    }
}

void shared_qp::on_opened(lock_proof held, const control::opened& reply) {
    const auto outcome = static_cast<control::opened::outcome>(reply.result.host());
    join_.on_outdated_answer(); // the steps below replace this state if the answer is current
    if (ep_.state().has_ended()) {
        return;
    }
    shared_queue* joined = connection_->on_opened(held, *this, reply, join_.generation());
    if (outcome == control::opened::busy) {
        join_.on_shortage();
    } else if (outcome != control::opened::ok && outcome != control::opened::target_gone) {
        ep_.fail(failure(UCS_ERR_CONNECTION_RESET,
                         "the peer could not accept the connection; its log says why"));
    }
    if (joined == nullptr) {
        return;
    }
    MLX4_ASSERT(!has_queue());
    queue_ = joined;
    route_.srq = engine::request_route::srq_name(reply.small_srqn.host());
    large_srq_ = engine::request_route::srq_name(reply.large_srqn.host());
    route_.immediate =
        immediate::with_count((route_.immediate & immediate::of_kind(immediate::behind_ring)) |
                                  (reply.handle & be32(engine::number_mask)),
                              long_messages_);
    counter_id_ = reply.counter_id.host();
    counter_ = {reply.counter_address.host(), reply.counter_rkey};
    peer_qpn_ = reply.target_qpn.host();
    join_.on_joined();
    forget_refusal();
    ep_.state().gate().set(gate::unconnected, false);
    ucs_debug("%s: endpoint 0x%x has joined QP 0x%x", ep_.owner().name(), ep_.id(),
              joined->qp()->qp_num);
}

// A shortage may pass, so it tries again for as long as it would wait for a silent peer.
bool shared_qp::is_last_try() const noexcept {
    return join_.is_last_try(reliable_endpoint::watch_period,
                             ep_.owner().options().control.peer_timeout);
}

void shared_qp::on_join_error(const std::exception& problem) noexcept {
    if (is_lack_of_memory(problem) && !is_last_try()) {
        ucs_diag("%s: cannot connect yet: %s", ep_.owner().name(), problem.what());
        join_.on_shortage();
    } else {
        ep_.fail(failure(UCS_ERR_IO_ERROR, problem.what()));
    }
}

// Returns whether the endpoint needs a turn for it.
bool shared_qp::on_control(lock_proof held, control::kind kind,
                           std::span<const std::byte> bytes) noexcept {
    const auto take_grant = [&](be64 word) {
        if (const auto grant = credit_grant::unpack(word.host()); !grant.precedes(newest_grant_)) {
            newest_grant_ = grant;
        }
    };
    if (const auto word = read_wire<control::word>(bytes); word && kind == control::kind::grant) {
        take_grant(word->value);
        if (ep_.owner().control().current_poller(held) != control_channel::poller::any_thread &&
            ep_.state().is_open()) {
            allowance_.on_grant(newest_grant_);
            return false;
        }
    } else if (const auto reply = read_wire<control::opened>(bytes);
               reply && kind == control::kind::opened && !unread_reply_ &&
               join_.current() == join_client::state::asked) {
        unread_reply_ = reply;
        if (reply->result.host() == control::opened::ok) {
            take_grant(reply->grant);
        }
    }
    return true;
}

void shared_qp::read_news(lock_proof held) noexcept {
    if (!connection_) {
        return;
    }
    try {
        if (unread_reply_) {
            on_opened(held, *std::exchange(unread_reply_, std::nullopt));
        }
        if (ep_.attached_link() == nullptr) {
            connection_->end_turn_of(held, *this);
        }
        try_to_join(held, true);
    } catch (const std::exception& problem) {
        on_join_error(problem);
    }
    allowance_.on_grant(newest_grant_);
    if (!ep_.is_live() && needs_peer()) {
        ep_.fail_if_peer_gone();
    }
}

void shared_qp::disconnect(lock_proof held) noexcept {
    MLX4_ASSERT(is_idle());
    if (!connection_) {
        return;
    }
    if (session_ != session::none) {
        send_word(held, control::kind::close, session_ == session::on_stopped_qp ? 1 : 0);
    }
    queue_ = nullptr;
    join_.leave();
    connection_->remove(held, *this);
    connection_.reset();
}

} // namespace mlx4
