// SPDX-License-Identifier: BSD-3-Clause
// Admission and waiting, the endpoint's turns in progress, flushes, and its end.
#include "ep/reliable/reliable_ep.h"

#include "ep/rc/own_qp.h"
#include "ep/reliable/send_path.h"
#include "ep/xrc/shared_qp.h"

namespace mlx4 {

using phase = ep_state::phase;

// What follows from the paths.

template <typename Qp>
void reliable_ep<Qp>::review() noexcept {
    state_.gate().set(gate::qp_path, qp_.wants_next_request());
    state_.gate().set(gate::channel_path, channel_.wants_next_request());
    review_waits();
}

template <typename Qp>
void reliable_ep<Qp>::review_waits() noexcept {
    const bool polls =
        is_live() && (qp_.awaits_reply() || ring_.awaits_reply() || channel_.is_in_use());
    set_polling(polls);
    // While it only waits for its peer nothing is on the wire, so a death would go unnoticed.
    owner().endpoints().set_watched(
        *this, polls || has_work_outside_queue() ||
                   (!state_.has_ended() && (qp_.was_refused() || qp_.watches_peer())));
}

template <typename Qp>
MLX4_INLINE bool reliable_ep<Qp>::has_work_outside_queue() const noexcept {
    if (state_.has_ended()) {
        return state_.current() != phase::closed || !cancellations_.empty();
    }
    return state_.current() == phase::invalidated || !state_.pending().empty() ||
           !channel_.is_idle() || qp_.delays_flush();
}

template <typename Qp>
void reliable_ep<Qp>::watch() noexcept {
    if (!state_.has_ended()) {
        const async_guard guard(owner().lock());
        ring_.watch();
        channel_.watch();
        qp_.watch(guard);
        if (attached_link() != nullptr &&
            (qp_.is_blocked() || qp_.awaits_reply() || channel_.awaits_reply())) {
            owner().control().links(guard).keep_alive(*attached_link());
        }
    }
    qp_.forget_refusal();
    review();
}

template <typename Qp>
void reliable_ep<Qp>::leave_segment() noexcept {
    ring_.leave_segment(*this);
    if (ring_.awaits_reply()) {
        review_waits();
    }
}

// Admission and waiting.

template <typename Qp>
ucs_status_t reliable_ep<Qp>::admit(const demand& wanted) noexcept {
    fail_if_peer_gone();
    if (const ucs_status_t status = state_.admit()) {
        return status;
    }
    ring_.admit(*this);
    if (channel_.admits(wanted) && qp_.admits(wanted)) [[likely]] {
        return UCS_OK;
    }
    review();
    return UCS_ERR_NO_RESOURCE;
}

// We are not told which operation waits, so this goes through all that any could lack. Credits come
// last, since they may take long and most operations need none.
template <typename Qp>
obstacle reliable_ep<Qp>::next_obstacle() noexcept {
    if (const obstacle what = qp_.obstacle_to_posting(); what != obstacle::none) {
        if (what == obstacle::connection) {
            qp_.on_refusal(what);
        }
        return what;
    }
    if (has_own_request()) {
        return obstacle::turn;
    }
    if (channel_.awaits_reply()) {
        return obstacle::channel;
    }
    if (send_resources& tx = owner().tx();
        !tx.records().ensure_free() || !tx.ensure_buffer_for(qp_.queue())) {
        return obstacle::buffers;
    }
    if (!qp_.has_credit()) {
        qp_.on_refusal(obstacle::credits); // which may find some
    }
    return qp_.has_credit() ? obstacle::none : obstacle::credits;
}

template <typename Qp>
void reliable_ep<Qp>::wait_for(obstacle what) noexcept {
    last_obstacle_ = what;
    if (endpoint_queue::holds(*this)) {
        return;
    }
    if (what >= obstacle::completion_queue) {
        owner().tx().wait_for_any_completion(*this);
    } else if (what == obstacle::send_queue) {
        qp_.queue().waiters().push_back(*this);
    } else if (what <= obstacle::turn) {
        owner().turns().retry_later(*this);
    }
}

template <typename Qp>
ucs_status_t reliable_ep<Qp>::pending_add(uct_pending_req_t& request, unsigned flags) noexcept {
    using to = wait_reason;
    constexpr std::array reasons{to::send_queue, to::send_queue, to::connection,       to::credits,
                                 to::order,      to::send_queue, to::completion_queue, to::buffers};
    static_assert(reasons.size() == static_cast<size_t>(obstacle::buffers) + 1);
    fail_if_peer_gone();
    // While it is failing the request waits for the error handler, which purges it. After that the
    // retry fails, and tells why.
    if (state_.pending().empty() && state_.current() != phase::failing) {
        const obstacle what = state_.has_ended() ? obstacle::none : next_obstacle();
        if (what == obstacle::none) {
            review();
            return UCS_ERR_BUSY;
        }
        wait_for(what);
    }
    owner().counters().waits_for(reasons[static_cast<size_t>(last_obstacle_)]).add();
    state_.add_pending(request, flags);
    review();
    return UCS_OK;
}

template <typename Qp>
void reliable_ep<Qp>::pending_purge(uct_pending_purge_callback_t callback, void* arg) noexcept {
    state_.purge_pending(callback, arg);
    review();
}

// Its turns in progress.

template <typename Qp>
unsigned reliable_ep<Qp>::serve() noexcept {
    unsigned callbacks =
        has_news_.load(std::memory_order_relaxed) ? read_news() : finish_answered();
    if (state_.current() == phase::invalidated) {
        fail(failure(link_loss::invalidated));
    }
    if (!state_.pending().empty()) {
        fail_if_peer_gone();
    }
    if (state_.has_ended()) {
        return callbacks + wind_down();
    }
    const auto is_due = [&] {
        return !state_.has_ended() && (!state_.pending().empty() || has_own_request());
    };
    if (is_due()) {
        if (const bool has_moved = step(callbacks); is_due()) {
            has_moved ? wake() : wait_for(next_obstacle());
        }
    }
    review();
    return callbacks;
}

// The transport's own requests come before the user's pending ones.
template <typename Qp>
bool reliable_ep<Qp>::has_own_request() const noexcept {
    return qp_.has_own_request() ||
           (ring_.has_own_request(qp_) && !state_.has(gate::unconnected | gate::peer_gone));
}

// Returns whether a request was posted, or finished.
template <typename Qp>
bool reliable_ep<Qp>::step(unsigned& callbacks) noexcept {
    const bool may_post = qp_.obstacle_to_posting() == obstacle::none;
    if (qp_.has_own_request()) {
        return qp_.post_own_request(may_post);
    }
    if (may_post && ring_.has_own_request(qp_)) {
        ring_.post_own_request(*this, qp_);
        return true;
    }
    const bool has_moved = may_post && !state_.pending().empty() && state_.dispatch_pending();
    callbacks += has_moved ? 1 : 0;
    return has_moved;
}

template <typename Qp>
void reliable_ep<Qp>::on_control(lock_proof held, uint64_t sender, control::kind kind,
                                 std::span<const std::byte> bytes) noexcept {
    if (sender != peer().id.host()) {
        return;
    }
    bool has_news = true;
    if (const auto reply = read_wire<control::atomic_reply>(bytes);
        reply && kind == control::kind::atomic_reply) {
        has_news = !channel_.on_reply(held, *reply);
    } else if (const auto status = read_wire<control::ring_status>(bytes);
               status && kind == control::kind::ring_status) {
        ring_.on_status(held, *this, *status);
    } else if (const auto word = read_wire<control::word>(bytes);
               word && kind == control::kind::ring_room) {
        if (!ring_.on_room(held, word->value.host())) {
            return;
        }
    } else {
        has_news = qp_.on_control(held, kind, bytes);
    }
    // Replies and grants are frequent, so the worker's thread spends as little on them as it can.
    using enum control_channel::poller;
    const auto poller = owner().control().current_poller(held);
    if (has_news || poller == any_thread) {
        notify(held);
        return;
    }
    channel_.collect(held);
    if (!channel_.finished().empty() || !state_.pending().empty() || ring().owes_answer()) {
        poller == progress ? owner().turns().wake_for_this_run(*this) : wake();
    } else if (kind != control::kind::atomic_reply) {
        review_waits();
    }
}

// One at a time, since a callback may end the endpoint.
template <typename Qp>
unsigned reliable_ep<Qp>::finish_answered() noexcept {
    unsigned callbacks = 0;
    for (; !channel_.finished().empty() && !state_.has_ended(); ++callbacks) {
        tx_op& op = channel_.finished().pop_front();
        if (op.then == tx_op::role::flush && !qp_.is_idle()) {
            qp_.append_flush(op);
        } else {
            owner().tx().finish(op, UCS_OK);
        }
    }
    return callbacks;
}

template <typename Qp>
unsigned reliable_ep<Qp>::read_news() noexcept {
    bool was_refused = false;
    link_news heard;
    {
        const async_guard guard(owner().lock());
        has_news_.store(false, std::memory_order_relaxed);
        ring_.read_news(guard, *this);
        qp_.read_news(guard);
        channel_.collect(guard);
        was_refused = channel_.was_refused(guard);
        heard = link_news_;
        link_news_.wants_probe = false;
    }
    const unsigned callbacks = finish_answered();
    if (was_refused) {
        fail(
            failure(UCS_ERR_CONNECTION_RESET,
                    "remote access error in a 32-bit atomic; check the remote key and address, and "
                    "that the peer still has the region registered and writable"));
    }
    if (heard.lost_data || (state_.has(gate::peer_gone) && channel_.awaits_reply())) {
        fail_for_lost_peer();
    }
    if (heard.wants_probe) {
        qp_.probe();
    }
    return callbacks;
}

template <typename Qp>
void reliable_ep<Qp>::on_link_lost(const link&, link_loss loss, bool lost_data) noexcept {
    const async_guard guard(owner().lock());
    link_news_.loss = loss;
    link_news_.lost_data |= lost_data || channel_.awaits_reply();
    qp_.on_link_lost(guard, loss);
    notify(guard);
}

// Atomics that the peer's process runs, fences and flushes.

// UCP reports an atomic as done even if it has to queue it, and its user may never call again. So
// the next two go out of their way not to refuse one of UCP's. Any other user of UCT sees a
// refusal.

// A non-blocking get, say, may be pending behind earlier atomics, and the new one must not overtake
// it. Their replies take microseconds and need no progress from the peer, so this waits for them.
template <typename Qp>
void reliable_ep<Qp>::clear_way_for_atomic() noexcept {
    constexpr unsigned polls_before_napping = 1000;
    if (state_.admit() == UCS_OK || last_obstacle_ != obstacle::channel || !owner().ucp() ||
        owner().turns().is_running()) {
        return;
    }
    deadline limit(std::chrono::seconds(1));
    for (unsigned polls = 0; is_live() && !state_.pending().empty(); ++polls) {
        channel_.poll();
        if (channel_.awaits_reply() ? polls >= polls_before_napping && !limit.nap()
                                    : !state_.dispatch_pending()) {
            last_obstacle_ = obstacle::turn; // so that the next atomic does not wait again
            break;
        }
    }
    review();
}

// An XRC endpoint gets its QP only in progress, which the user of a posted atomic need not call.
template <typename Qp>
bool reliable_ep<Qp>::diverts_atomic(bool fetches) noexcept {
    if (!owner().ucp() || !peer_runs_any_atomic()) {
        return false;
    }
    channel_.poll();
    return channel_.awaits_reply() ||
           (!fetches && state_.has(gate::unconnected) && !qp_.has_backlog());
}

template <typename Qp>
std::optional<ucs_status_t> reliable_ep<Qp>::lose_atomic(const void* result,
                                                         uct_completion_t* completion) noexcept {
    fail_if_peer_gone();
    if (!state_.loses_atomics_of(owner())) {
        return std::nullopt;
    }
    if (result == nullptr) {
        return UCS_OK;
    }
    tx_op* const fetch = owner().tx().records().get();
    if (fetch == nullptr) {
        return state_.cause().status();
    }
    fetch->begin(*this, tx_op::role::plain, completion);
    abandon(*fetch);
    return UCS_INPROGRESS;
}

// Returns false if the write is needed and cannot be posted now.
template <typename Qp>
bool reliable_ep<Qp>::write_order_count() noexcept {
    if (qp_.is_idle()) {
        return true;
    }
    qp_.fence(); // or the write could overtake a read
    const auto write = [&](const auto& slot) MLX4_INLINE_LAMBDA {
        const uint32_t count = eager_ring::little_endian(channel_.next_count());
        slot.request.set_remote(qp_.counter());
        slot.post(slot.request.template copy_fixed<engine::transfer::write>(count), {});
    };
    if (!state_.has(gate::unconnected | gate::qp_path) &&
        try_claim<op_class::transfer>(*this, owner(), qp_.queue())) [[likely]] {
        write(queue_slot<reliable_ep>{*this, owner(), qp_.queue()});
        return true;
    }
    if (qp_.has_backlog() || qp_.obstacle_to_posting(0) != obstacle::none) {
        return false;
    }
    engine::saved_request saved;
    write(saved_slot<reliable_ep, op_class::transfer>{*this, owner(), saved});
    return true;
}

template <typename Qp>
ucs_status_t reliable_ep<Qp>::open_channel(lock_proof held) noexcept {
    if (link_news_.lost_data || state_.has(gate::peer_gone)) {
        fail_for_lost_peer();
    }
    // An atomic needs no QP, but only through one can we ask whether a silent peer is just stopped.
    if (state_.has(gate::unconnected) && state_.admit() == UCS_OK) {
        qp_.on_refusal(obstacle::connection);
        review();
    }
    return state_.admit() != UCS_OK ? state_.admit() : abi::at_c_boundary(owner().name(), [&] {
        attach(held);
        return UCS_OK;
    });
}

template <typename Qp>
ucs_status_t reliable_ep<Qp>::send_to_target(const engine::atomic_operation& wanted,
                                             engine::remote_buffer target, void* result,
                                             uct_completion_t* completion) noexcept {
    constexpr unsigned unanswered_before_polling = 16;
    constexpr uint8_t unusual =
        gate::unconnected | gate::peer_gone | gate::has_pending | gate::ended;
    send_resources& tx = owner().tx();
    const async_guard guard(owner().lock());
    channel_.poll(unanswered_before_polling);
    if (state_.has(unusual) || attached_link() == nullptr || link_news_.lost_data) [[unlikely]] {
        if (const ucs_status_t status = open_channel(guard)) {
            return lose_atomic(result, completion).value_or(status);
        }
    }
    if (!channel_.has_room() || (result != nullptr && !tx.records().ensure_free()) ||
        (!channel_.follows_atomic() && !write_order_count())) [[unlikely]] {
        return UCS_ERR_NO_RESOURCE;
    }
    tx_op* const op =
        result != nullptr ? &tx.begin_fetch(*this, wanted.bytes, 0, result, completion) : nullptr;
    const bool was_in_use = channel_.is_in_use();
    channel_.post(guard, wanted, target, qp_.counter_id(), op);
    if (!was_in_use) {
        review();
    }
    return op != nullptr ? UCS_INPROGRESS : UCS_OK;
}

template <typename Qp>
void reliable_ep<Qp>::fence() noexcept {
    channel_.fence();
    qp_.fence();
}

// A peer that has left may well have got everything first, so that is no failure here.
template <typename Qp>
ucs_status_t reliable_ep<Qp>::flush(unsigned flags, uct_completion_t* completion) noexcept {
    if ((flags & UCT_FLUSH_FLAG_CANCEL) != 0) {
        return cancel(completion);
    }
    if (const ucs_status_t status = state_.admit()) {
        return status;
    }
    const bool is_channel_idle = channel_.is_idle();
    if (is_channel_idle && qp_.is_idle()) {
        return UCS_OK;
    }
    tx_op* const flush = completion != nullptr ? owner().tx().records().get() : nullptr;
    if (flush == nullptr && completion != nullptr) {
        return UCS_ERR_NO_RESOURCE;
    }
    if (flush != nullptr) {
        flush->begin(*this, tx_op::role::flush, completion);
    }
    // Where both paths have work, the record waits for the channel first.
    if (flush != nullptr && is_channel_idle) {
        qp_.append_flush(*flush);
        return UCS_INPROGRESS;
    }
    if (qp_.has_queue() && !qp_.is_idle()) {
        qp_.queue().start_flush();
    }
    if (flush != nullptr) {
        const async_guard guard(owner().lock());
        channel_.append(guard, *flush);
        if (!channel_.awaits_reply()) {
            notify(guard);
        }
    }
    return UCS_INPROGRESS;
}

// The end.

// A failure goes to the error handler.
template <typename Qp>
ucs_status_t reliable_ep<Qp>::check() noexcept {
    was_checked_ = true;
    fail_if_peer_gone();
    qp_.check();
    review();
    return UCS_OK;
}

template <typename Qp>
ucs_status_t reliable_ep<Qp>::invalidate() noexcept {
    advance(phase::invalidated, {});
    return UCS_OK;
}

// Each path abandons the operations that it can take back without harm to other endpoints.
template <typename Qp>
void reliable_ep<Qp>::abort_paths() noexcept {
    MLX4_ASSERT(state_.has_ended());
    qp_.abort();
    channel_.abort(async_guard(owner().lock()));
    MLX4_ASSERT(channel_.is_idle() && !qp_.has_backlog());
}

template <typename Qp>
void reliable_ep<Qp>::on_device_failure() noexcept {
    fail(failure(link_loss::device_failed));
    abort_paths();
    qp_.release_user_memory();
}

template <typename Qp>
ucs_status_t reliable_ep<Qp>::cancel(uct_completion_t* completion) noexcept {
    advance(phase::canceling, failure(UCS_ERR_CANCELED));
    abort_paths();
    if (abandoned_.empty() && qp_.is_idle()) {
        return UCS_OK;
    }
    return abi::at_c_boundary(owner().name(), [&] {
        if (completion != nullptr) {
            cancellations_.push_back(completion);
        }
        return UCS_INPROGRESS;
    });
}

template <typename Qp>
unsigned reliable_ep<Qp>::wind_down() noexcept {
    abort_paths();
    if (!qp_.is_idle()) {
        qp_.queue().request_signal();
        qp_.queue().waiters().push_back(*this);
        return 0;
    }
    {
        const async_guard guard(owner().lock());
        qp_.disconnect(guard);
        detach(guard);
    }
    state_.lose_pending_atomics(owner());
    unsigned callbacks = finish_abandoned();
    const bool must_report = state_.current() == phase::failing;
    state_.advance(*this, phase::closed);
    if (must_report) {
        peer_name lost = channel::name_of(peer());
        lost.qpn = qp_.peer_qpn();
        owner().report_failure(this, state_.cause().status(), lost, state_.cause().reason(),
                               was_checked_         ? watched_by::user
                               : qp_.watches_peer() ? watched_by::transport
                                                    : watched_by::nobody);
        ++callbacks;
    }
    MLX4_ASSERT(abandoned_.empty() && !qp_.has_queue());
    if (state_.current() == phase::destroyed) {
        const async_guard guard(owner().lock()); // the other thread can still find it by its id
        delete this;
    } else {
        review();
    }
    return callbacks;
}

template <typename Qp>
void reliable_ep<Qp>::destroy() noexcept {
    MLX4_ASSERT(state_.current() != phase::destroyed);
    advance(phase::destroyed, failure(UCS_ERR_CANCELED));
    abort_paths();
    qp_.release_user_memory();
    state_.discard_pending(owner().name());
    qp_.disown_operations();
    finish_abandoned();
    wake();
}

template class reliable_ep<own_qp>;
template class reliable_ep<shared_qp>;

} // namespace mlx4
