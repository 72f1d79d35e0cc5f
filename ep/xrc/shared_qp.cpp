// SPDX-License-Identifier: BSD-3-Clause
// Admits and posts an XRC endpoint's requests, keeps its credits, and watches its peer.
#include "ep/xrc/shared_qp.h"

namespace mlx4 {

// A few atomics may wait in the backlog for a connection, and so may a first message that is
// zero-copy, since its user waits for the completion anyway.
bool shared_qp::admits(const demand& wanted) noexcept {
    constexpr size_t most_waiting_atomics = 8;
    const bool is_atomic = wanted.kind == op_class::atomic;
    if (has_backlog() || !has_queue()) [[unlikely]] {
        if (!has_queue()) {
            on_refusal(obstacle::connection);
        }
        return is_atomic ? backlog_.size() < most_waiting_atomics
                         : wanted.kind == op_class::message && wanted.has_record &&
                               route_.srq.is_empty() && !has_backlog();
    }
    if (obstacle_to_posting(is_atomic ? 0 : send_queue::reserve) != obstacle::none) {
        return false;
    }
    if (wanted.kind <= op_class::packed && !has_credit()) {
        on_refusal(obstacle::credits); // which may find some
        return has_credit();
    }
    return true;
}

void shared_qp::on_refusal(obstacle what) noexcept {
    const async_guard guard(ep_.owner().lock());
    was_refused_ = true;
    if (what == obstacle::connection) {
        start_joining(guard);
        return;
    }
    // A sender that posts and computes does not call progress, so a grant may be waiting unread.
    while (newest_grant_.packed() == allowance_.last_grant().packed() &&
           ep_.owner().control().links(guard).poll(guard) > 0) {
    }
    allowance_.on_grant(newest_grant_);
    if (!has_credit()) {
        ask_for_grant(guard);
    }
    ep_.review();
}

void shared_qp::post(engine::saved_request& request, tx_op* op, origin from) noexcept {
    awaits_answer_ &= from == origin::transport;
    if (has_backlog() || !has_queue()) [[unlikely]] {
        MLX4_ASSERT(from == origin::user);
        add_to_backlog(backlog_, &request, op);
        return;
    }
    request.flags.fence = std::exchange(fences_next_, false);
    queue_->post_for(&ep_, request, op, from);
}

void shared_qp::fence() noexcept {
    const void* const fetcher = has_queue() ? queue_->unfenced_fetcher() : nullptr;
    if (fetcher != nullptr && (fetcher == static_cast<uct_ep_t*>(&ep_) || fetcher == queue_)) {
        fences_next_ = true;
        ep_.review();
    }
}

void shared_qp::append_flush(tx_op& flush) noexcept {
    MLX4_ASSERT(!is_idle());
    has_backlog() ? add_to_backlog(backlog_, nullptr, &flush)
                  : queue_->append_flush(flush, queue_->requests().head());
}

void shared_qp::spend_credit_slowly() noexcept {
    if (route_.srq.is_empty()) {
        return; // address_early_request() spends it
    }
    allowance_.spend();
    ep_.review();
}

// Grants may be lost, so a sender that has waited asks for a reliable one.
void shared_qp::ask_for_grant(lock_proof held) noexcept {
    if (allowance_.must_ask()) {
        send_word(held, control::kind::want, allowance_.last_grant().packed());
    }
}

// UCP signals only its wire-up requests. Until the answer comes it neither sends on the endpoint
// nor checks it, so we watch the peer in its place, until it does either again.
void shared_qp::on_sent(unsigned send_flags) noexcept {
    if (ignores(send_flags)) {
        return;
    }
    awaits_answer_ = true;
    ep_.review();
    if (!ep_.is_live()) {
        ep_.notify(async_guard(ep_.owner().lock()));
    }
}

void shared_qp::watch(lock_proof held) noexcept {
    if (allowance_.expects_grant() && has_queue()) {
        ask_for_grant(held);
    }
    join_.retry();
    on_turn_to_join(held);
    if (!awaits_answer_) {
        return;
    }
    start_joining(held);
    if (link* peer = ep_.attached_link()) {
        // The peer's adapter is asked only if a ping has gone unanswered, since a failed probe
        // costs the neighbours a replay.
        if (peer->in_flight() > 0 && is_idle()) {
            probe();
        }
        ep_.owner().control().links(held).keep_alive(*peer);
    }
    if (has_queue()) {
        queue_->request_signal(); // or an unsignalled request would seem outstanding for ever
    }
}

// It writes to a word in the peer's memory. An empty write needs no key, and so would succeed even
// if the peer were dead and another process had its SRQ's number.
void shared_qp::probe() noexcept {
    if (has_room_for_probe()) {
        engine::saved_request request;
        request.route = route_of_transfer();
        request.writer().set_remote(scratch());
        request.shape = request.writer().copy_fixed<engine::transfer::write>(uint32_t{0});
        queue_->post_for(&ep_, request, nullptr, origin::transport);
    }
}

// Over the channel, since a request for a dead peer's SRQ would break the neighbours' QP.
void shared_qp::check() noexcept {
    const async_guard guard(ep_.owner().lock());
    awaits_answer_ = false;
    start_joining(guard);
    if (ep_.is_live() && ep_.attached_link() != nullptr) {
        ep_.owner().control().links(guard).check(ep_);
    }
}

} // namespace mlx4
