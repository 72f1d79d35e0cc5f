// SPDX-License-Identifier: BSD-3-Clause
// Admission, waiting, pending requests, flush and fence.
#include "ep/reliable_ep.h"

namespace mlx4 {
namespace {

constexpr size_t most_parked_atomics = 8;

} // namespace

reliable_ep::reliable_ep(reliable_iface& home)
    : id_(home.enlist(*this)), fence_epoch_(home.fence_epoch()) {
    iface = home.handle();
}

reliable_ep::~reliable_ep() {
    reliable_iface& home = owner();
    const std::lock_guard guard(home.lock());
    if (attached_link() != nullptr) {
        home.control()->detach(*this);
    }
    home.expect_replies(expects_reply_ ? -1 : 0);
    home.delist(id_);
    list<endpoint, notified_tag>::remove(*this);
}

void reliable_ep::set(reason which, bool value) noexcept {
    if (has(which) == value) {
        return;
    }
    if (value) {
        gate_.fetch_or(which);
    } else {
        gate_.fetch_and(~which);
    }
}

ucs_status_t reliable_ep::pass_gate(uint8_t ignored) noexcept {
    const uint8_t reasons = gate_.load() & ~(ignored | (is_dispatching_ ? has_pending : 0));
    if (reasons == 0) [[likely]] {
        return UCS_OK;
    }
    if ((reasons & peer_gone) != 0) {
        const std::lock_guard guard(owner().lock());
        fail(link_loss_);
    }
    return is_closed() ? failure_ : UCS_ERR_NO_RESOURCE;
}

ucs_status_t reliable_ep::admit(wqe_class kind) noexcept {
    const bool may_park =
        kind == wqe_class::atomic && is_connected_once() && parked_.size() < most_parked_atomics;
    const ucs_status_t status = pass_gate(may_park ? unconnected | has_parked : 0);
    if (has(unconnected) && !is_closed()) {
        note_refusal();
    }
    if (status != UCS_OK || has(unconnected | has_parked)) {
        return status;
    }
    if (obstacle_for_wqe() != obstacle::none) {
        return UCS_ERR_NO_RESOURCE;
    }
    if (kind == wqe_class::message && credits_.total() == 0) {
        note_refusal();
        return UCS_ERR_NO_RESOURCE;
    }
    return UCS_OK;
}

void reliable_ep::note_refusal() noexcept {
    was_refused_ = true;
    owner().unsettle(*this);
    on_refusal();
}

void reliable_ep::submit(wqe_image& image, tx_op* op, wqe_class kind) noexcept {
    engine::ctrl_seg& ctrl = image.ctrl();
    if (kind == wqe_class::message && credits_.spend()) {
        ctrl.immediate = ctrl.immediate | immediate::of_kind(immediate::asks_for_credit);
        on_asked_for_credit();
    }
    if (!has(unconnected | has_parked)) [[likely]] {
        queue_->post(image, this, op);
        return;
    }
    try {
        parked_.push_back({image, op});
        set(has_parked, true);
        owner().unsettle(*this);
    } catch (const std::bad_alloc&) {
        fail(UCS_ERR_NO_MEMORY, "out of memory");
        if (op != nullptr) {
            abandon(*op);
        }
    }
}

reliable_ep::obstacle reliable_ep::obstacle_for_wqe() const noexcept {
    reliable_iface& home = owner();
    return !queue_->has_room()                   ? obstacle::queue
           : !home.tx().has_room()               ? obstacle::completion
           : !home.turns().lets_newcomers_send() ? obstacle::turn
                                                 : obstacle::none;
}

// The first thing that could refuse an operation, whichever it is. Credits come last, since they
// may take long and most operations need none.
reliable_ep::obstacle reliable_ep::next_obstacle() noexcept {
    if (has(unconnected)) {
        note_refusal();
        return obstacle::own_event;
    }
    if (const obstacle what = obstacle_for_wqe(); what != obstacle::none) {
        return what;
    }
    if (has(has_parked) || owes_wqe()) {
        return obstacle::turn;
    }
    if (has(fenced) || cpu_ops_ >= most_cpu_ops) {
        return obstacle::own_event;
    }
    if (cpu_waits_for_adapter_ && cpu_atomic_must_wait()) {
        return obstacle::queue;
    }
    if (!owner().tx().has_ops()) {
        return obstacle::completion;
    }
    if (credits_.total() == 0) {
        note_refusal();
        return obstacle::own_event;
    }
    return obstacle::none;
}

void reliable_ep::wait_for(obstacle what) noexcept {
    if (endpoint_queue::holds(*this)) {
        return;
    }
    switch (what) {
    case obstacle::own_event:
        break;
    case obstacle::queue:
        queue_->waiters.push_back(*this);
        break;
    case obstacle::completion:
        owner().tx().wait_for_any_completion(*this);
        break;
    case obstacle::none:
    case obstacle::turn:
        owner().turns().retry_later(*this);
        break;
    }
}

bool reliable_ep::delays_flush() const noexcept {
    if (is_closed()) {
        return !is_disconnected_ || must_report_ || !cancellations_.empty();
    }
    return !pending_.empty() || !parked_.empty() || cpu_ops_ > 0 || is_invalidated_ ||
           is_connecting();
}

void reliable_ep::update_settled() noexcept {
    if (delays_flush() || (was_refused_ && !is_closed())) {
        owner().unsettle(*this);
    } else {
        owner().turns().unsettled.remove(*this);
    }
}

void reliable_ep::update_expectation() noexcept {
    const bool expects =
        attached_link() != nullptr && (!unanswered_.empty() || expects_transport_reply());
    if (std::exchange(expects_reply_, expects) != expects) {
        owner().expect_replies(expects ? 1 : -1);
    }
}

// Nothing of ours is on the wire while we wait for a peer, so its death would go unnoticed.
void reliable_ep::watch() noexcept {
    const bool was_refused = std::exchange(was_refused_, false);
    if (!is_closed()) {
        const std::lock_guard guard(owner().lock());
        if (!unanswered_.empty() && attached_link() != nullptr) {
            owner().control()->keep_alive(*attached_link());
        }
        if (was_refused || is_connecting() || (!pending_.empty() && credits_.total() == 0)) {
            probe(true);
        }
    }
    update_settled();
}

void reliable_ep::on_reply(control::kind kind, std::span<const std::byte> bytes) noexcept {
    if (kind != control::kind::atomic_reply) {
        on_transport_reply(kind, bytes);
    } else if (const auto reply = read_wire<control::atomic_reply>(bytes)) {
        on_atomic_reply(*reply);
    }
    send_mail();
}

unsigned reliable_ep::serve() noexcept {
    unsigned callbacks = 0;
    if (has_mail_.load(std::memory_order_relaxed)) {
        callbacks += read_mail();
    }
    if (is_invalidated_) {
        fail(link_loss::invalidated);
    }
    if (is_closed()) {
        return callbacks + wind_down();
    }

    const bool can_post = !has(unconnected) && obstacle_for_wqe() == obstacle::none;
    bool moved = true;
    if (can_post && owes_wqe()) {
        post_own_wqe();
    } else if (!parked_.empty() && (can_post || !parked_.front().image)) {
        unpark_one();
    } else if (!pending_.empty() && can_post && parked_.empty()) {
        moved = dispatch_pending();
        callbacks += moved ? 1 : 0;
    } else {
        moved = false;
    }

    if (!is_closed() && (!pending_.empty() || !parked_.empty() || owes_wqe())) {
        if (moved) {
            owner().turns().wake(*this);
        } else {
            wait_for(next_obstacle());
        }
    }
    update_settled();
    return callbacks;
}

unsigned reliable_ep::read_mail() noexcept {
    {
        const std::lock_guard guard(owner().lock());
        has_mail_ = false;
        serve_transport();
    }
    const unsigned callbacks = finish_cpu_atomics();
    const std::lock_guard guard(owner().lock());
    notice_lost_link();
    update_expectation();
    return callbacks;
}

void reliable_ep::unpark_one() noexcept {
    parked_wqe next = parked_.front();
    parked_.pop_front();
    set(has_parked, !parked_.empty());
    if (next.image) {
        // The fences between these were the old queue's knowledge, so each gets one.
        engine::ctrl_seg& ctrl = next.image->ctrl();
        ctrl.qpn_size = ctrl.qpn_size | be32(engine::ctrl_seg::fence);
        ctrl.srqn_flags = srqn_bits();
        queue_->post(*next.image, this, next.op);
    } else if (queue_ != nullptr && queue_->has_work_of(*this)) {
        queue_->append_flush(*next.op);
    } else {
        owner().tx().finish(*next.op, UCS_OK);
    }
}

// True if the request got on.
bool reliable_ep::dispatch_pending() noexcept {
    is_dispatching_ = true;
    const ucs_status_t status = pending_.dispatch_one();
    is_dispatching_ = false;
    set(has_pending, !pending_.empty());
    return status == UCS_OK || status == UCS_INPROGRESS;
}

ucs_status_t reliable_ep::pending_add(uct_pending_req_t& request, unsigned flags) noexcept {
    // On a closed endpoint the retry fails, and tells why.
    if (has(closed | peer_gone) && pending_.empty()) {
        return UCS_ERR_BUSY;
    }
    if (pending_.empty()) {
        const obstacle what = next_obstacle();
        if (what == obstacle::none) {
            return UCS_ERR_BUSY;
        }
        wait_for(what);
        set(has_pending, true);
        owner().unsettle(*this);
    }
    pending_.push_back(request, flags);
    return UCS_OK;
}

void reliable_ep::pending_purge(uct_pending_purge_callback_t callback, void* arg) noexcept {
    pending_.purge(callback, arg);
    set(has_pending, !pending_.empty());
}

bool reliable_ep::has_adapter_work() const noexcept {
    return !parked_.empty() || (queue_ != nullptr && queue_->has_work_of(*this));
}

tx_op* reliable_ep::new_flush(uct_completion_t* completion) noexcept {
    tx_op* flush = owner().tx().small_ops.get();
    if (flush != nullptr) {
        flush->begin(*this, tx_op::role::flush, completion);
    }
    return flush;
}

ucs_status_t reliable_ep::flush(unsigned flags, uct_completion_t* completion) noexcept {
    if ((flags & UCT_FLUSH_FLAG_CANCEL) != 0) {
        return cancel(completion);
    }
    // A peer that has left may well have got everything first.
    if (const ucs_status_t status = pass_gate(unconnected | has_parked | fenced | peer_gone)) {
        return status;
    }
    const bool adapter_is_busy = has_adapter_work();
    if (!adapter_is_busy && cpu_ops_ == 0) {
        return UCS_OK;
    }
    if (completion == nullptr) {
        if (adapter_is_busy && parked_.empty()) {
            queue_->request_signal();
        }
        return UCS_INPROGRESS;
    }
    tx_op* flush = new_flush(completion);
    if (flush == nullptr) {
        return UCS_ERR_NO_RESOURCE;
    }
    if (!adapter_is_busy) {
        continues_flush(*flush);
    } else if (parked_.empty()) {
        queue_->append_flush(*flush);
    } else {
        try {
            parked_.push_back({std::nullopt, flush});
        } catch (const std::bad_alloc&) {
            owner().tx().small_ops.put(*flush);
            return UCS_ERR_NO_MEMORY;
        }
    }
    return UCS_INPROGRESS;
}

ucs_status_t reliable_ep::fence() noexcept {
    if (queue_ != nullptr) {
        queue_->fence();
    }
    fence_before_cpu_ = true;
    on_iface_fence();
    return UCS_OK;
}

void reliable_ep::on_iface_fence() noexcept {
    if (cpu_ops_ > 0) {
        set(fenced, true);
    }
}

ucs_status_t reliable_ep::check() noexcept {
    if (pass_gate(UINT8_MAX & ~(peer_gone | closed)) == UCS_OK) {
        const std::lock_guard guard(owner().lock());
        probe(false);
    }
    return UCS_OK; // a failure goes to the error handler
}

} // namespace mlx4
