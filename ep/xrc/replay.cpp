// SPDX-License-Identifier: BSD-3-Clause
// The requests of an XRC endpoint that wait for a QP, and what becomes of those on a shared QP when
// the endpoint ends.
#include "ep/xrc/shared_qp.h"

namespace mlx4 {

void shared_qp::add_to_backlog(std::list<backlog_entry>& to, const engine::saved_request* request,
                               tx_op* op) noexcept {
    if (!ep_.state().has_ended()) {
        try {
            to.push_back({request != nullptr ? std::optional(*request) : std::nullopt, op});
            ep_.review();
            return;
        } catch (const std::bad_alloc&) {
            ep_.fail(failure(UCS_ERR_NO_MEMORY, "out of memory"));
        }
    }
    if (op != nullptr) {
        ep_.abandon(*op);
    }
}

origin shared_qp::origin_of(const engine::saved_request& request) const noexcept {
    const bool is_own =
        (immediate::kind_of(request.route.immediate) & immediate::is_control) != 0 ||
        (counter_id_ != 0 && request.writes_to(scratch().address));
    return is_own ? origin::transport : origin::user;
}

bool shared_qp::needs_peer() const noexcept {
    return awaits_answer_ || std::ranges::any_of(backlog_, [&](const backlog_entry& entry) {
               return entry.request && origin_of(*entry.request) == origin::user;
           });
}

void shared_qp::on_request_failed(lock_proof held, const engine::saved_request& request,
                                  const failure& cause) noexcept {
    if (origin_of(request) == origin::user) {
        ep_.fail(cause);
    } else if (request.shape.is_send()) {
        ep_.lose_peer(cause);
    } else if (link* peer = ep_.attached_link()) {
        // It was a probe, so neither the peer's process nor its adapter answers.
        ep_.owner().control().links(held).give_up(*peer);
    }
}

// An endpoint that has nothing to send joins the next QP only when it has: its peer may be the one
// that died.
void shared_qp::on_queue_lost(lock_proof held) noexcept {
    backlog_.splice(backlog_.begin(), taken_back_);
    if (join_.current() == join_client::state::joined) {
        session_ = session::on_stopped_qp;
    }
    ep_.state().gate().set(gate::unconnected, true);
    queue_ = nullptr;
    join_.on_queue_lost();
    if (has_backlog() || ep_.state().has(gate::has_pending)) {
        join_.want();
    }
    ep_.notify(held);
}

// A request that came before the endpoint had joined names no SRQ yet. If it is a message it is
// the endpoint's first, so none is counted before it.
void shared_qp::address_early_request(engine::saved_request& request) noexcept {
    const bool is_message = request.shape.is_send();
    request.route.srq = is_message && long_messages_ > 0 ? large_srq_ : route_.srq;
    if (is_message) {
        request.route.immediate =
            immediate::with_count(request.route.immediate | route_.immediate | spend_credit(), 0);
    }
}

// Returns whether the backlog got shorter.
bool shared_qp::post_own_request(bool may_post) noexcept {
    backlog_entry& next = backlog_.front();
    if (next.request && ep_.state().has(gate::peer_gone) &&
        origin_of(*next.request) == origin::transport) {
        next.request.reset(); // it is of no use any more
    }
    const bool is_early = next.request && next.request->route.srq.is_empty();
    if (next.request && !may_post) {
        return false;
    }
    if (is_early && next.request->shape.is_send() && !has_credit()) {
        on_refusal(obstacle::credits);
        return false;
    }
    auto [request, op] = next;
    backlog_.pop_front();
    if (request) {
        is_early ? address_early_request(*request) : ep_.owner().counters().requests_replayed.add();
        // Only the old QP knew which requests had a fence behind them. So each gets one, and so
        // does the first new request.
        request->flags.fence = fences_next_ = true;
        queue_->post_for(&ep_, *request, op, origin_of(*request));
    } else if (op != nullptr && has_queue() && queue_->has_work_of(ep_)) {
        queue_->append_flush(*op, queue_->requests().head());
    } else if (op != nullptr) {
        ep_.owner().tx().finish(*op, UCS_OK);
    }
    return true;
}

// What is on the shared QP stays there, and the endpoint waits for it.
void shared_qp::abort() noexcept {
    backlog_.splice(backlog_.begin(), taken_back_);
    for (const backlog_entry& entry : std::exchange(backlog_, {})) {
        if (entry.op != nullptr) {
            ep_.abandon(*entry.op);
        }
    }
}

// Afterwards the adapter touches none of the user's memory on this endpoint's behalf.
void shared_qp::release_user_memory() noexcept {
    if (!has_queue()) {
        return;
    }
    reliable_iface& home = ep_.owner();
    const tx_op* last = nullptr;
    for (const tx_op* op = queue_->ops().front(); op != nullptr; op = op->next) {
        const bool is_zero_copy = op->then == tx_op::role::plain && !op->is_buffer;
        last = op->owner == &ep_ && is_zero_copy ? op : last;
    }
    if (!home.adapter().events().device_failed()) {
        // An adapter may take four times its nominal time-out to give up on a silent peer. If that
        // passes with no completion at all, a receiver lacks buffers, and the neighbours' requests
        // can be replayed.
        using namespace std::chrono_literals;
        const duration time_outs = 4 * home.options().give_up_after;
        const auto completes = [&] {
            home.tx().announce_deferred();
            return queue_->requests().await(home.reader(), last->index,
                                            deadline(std::min<duration>(time_outs, 60s) + 100ms));
        };
        if (last == nullptr || completes() ||
            (time_outs <= 60s && connection_->stop_stalled(async_guard(home.lock())) &&
             completes())) {
            return;
        }
    }
    connection_->abandon(
        async_guard(home.lock()),
        failure(UCS_ERR_IO_ERROR, "its QP, which it shares, stopped completing requests"));
}

// The requests of a destroyed endpoint keep their records, but nobody hears of their end.
void shared_qp::disown_operations() noexcept {
    const auto is_ours = [&](const tx_op& op) { return op.owner == &ep_; };
    while (tx_op* op = has_queue() ? queue_->ops().find(is_ours) : nullptr) {
        op->owner = nullptr;
        op->then = op->then == tx_op::role::flush ? op->then : tx_op::role::plain;
        if (uct_completion_t* completion = std::exchange(op->completion, nullptr)) {
            abi::complete(*completion, UCS_ERR_CANCELED);
        }
    }
}

} // namespace mlx4
