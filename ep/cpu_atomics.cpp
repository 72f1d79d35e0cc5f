// SPDX-License-Identifier: BSD-3-Clause
// The sender's side of 32-bit atomics that go over the UD channel to the peer's CPU.
//
// They take another path than the endpoint's WQEs, so a fence has to wait for one path before
// the other goes on, and a flush for both.
#include "ep/reliable_ep.h"

namespace mlx4 {

bool reliable_ep::cpu_atomic_must_wait() noexcept {
    const unsigned epoch = owner().fence_epoch();
    fence_before_cpu_ |= std::exchange(fence_epoch_, epoch) != epoch;
    fence_before_cpu_ = fence_before_cpu_ && has_adapter_work();
    if (fence_before_cpu_ && parked_.empty()) {
        queue_->request_signal();
    }
    cpu_waits_for_adapter_ = fence_before_cpu_;
    return fence_before_cpu_;
}

ucs_status_t reliable_ep::send_cpu_atomic(control::atomic_request request, uint32_t* result,
                                          uct_completion_t* completion) noexcept {
    if (const ucs_status_t status = pass_gate(unconnected | has_parked | fenced)) {
        return status;
    }
    reliable_iface& home = owner();
    if (cpu_ops_ >= most_cpu_ops || cpu_atomic_must_wait() || !home.tx().small_ops.ensure_free()) {
        return UCS_ERR_NO_RESOURCE;
    }
    const std::lock_guard guard(home.lock());
    if (attached_link() == nullptr) {
        if (const ucs_status_t status = attach_to_channel()) {
            return status;
        }
    }
    tx_op& op = home.tx().small_ops.take();
    op.begin(*this, result != nullptr ? tx_op::role::fetch32 : tx_op::role::plain, completion);
    op.target = result;
    op.value = 0;
    unanswered_.push_back(op);
    ++cpu_ops_;
    request.endpoint = be64(id_);
    home.send_control(*attached_link(), control::kind::atomic_request, request, true);
    update_expectation();
    home.unsettle(*this);
    return result != nullptr ? UCS_INPROGRESS : UCS_OK;
}

ucs_status_t reliable_ep::attach_to_channel() noexcept {
    reliable_iface& home = owner();
    // A link that was lost takes the atomics that were on it along, and the endpoint with them.
    if (!unanswered_.empty() || has(peer_gone)) {
        fail(link_loss_);
        return failure_;
    }
    if (home.control() == nullptr) {
        ucs_error("%s: 32-bit atomics need UD, which this libmlx4 does not allow", home.name());
        return UCS_ERR_UNSUPPORTED;
    }
    link_loss_ = link_loss::none;
    return abi::at_c_boundary(home.name(), [&] {
        home.control()->attach(*this, peer_);
        return UCS_OK;
    });
}

void reliable_ep::on_atomic_reply(const control::atomic_reply& reply) noexcept {
    atomic_refused_ |= reply.refused.host() != 0;
    if (atomic_refused_ || unanswered_.empty()) {
        return;
    }
    const uint64_t word = reply.previous.host();
    std::memcpy(unanswered_.front()->payload(), &word, sizeof word);
    do {
        answered_.push_back(unanswered_.pop_front());
    } while (!unanswered_.empty() && unanswered_.front()->then == tx_op::role::flush);
}

bool reliable_ep::continues_flush(tx_op& flush) noexcept {
    if (is_closed() && has_lost_cpu_ops_) {
        abandon(flush);
        owner().turns().wake(*this);
        return true;
    }
    if (cpu_ops_ == 0) {
        return false;
    }
    const std::lock_guard guard(owner().lock());
    (unanswered_.empty() ? answered_ : unanswered_).push_back(flush);
    ++cpu_ops_;
    return true;
}

// One at a time, since a callback may destroy the endpoint, which finishes the rest.
unsigned reliable_ep::finish_cpu_atomics() noexcept {
    unsigned callbacks = 0;
    std::unique_lock guard(owner().lock());
    for (; !answered_.empty(); ++callbacks) {
        tx_op& op = answered_.pop_front();
        guard.unlock();
        if (--cpu_ops_ == 0) {
            set(fenced, false);
        }
        op.then = op.then == tx_op::role::flush ? tx_op::role::plain : op.then;
        owner().tx().finish(op, UCS_OK);
        guard.lock();
    }
    if (atomic_refused_) {
        fail(UCS_ERR_CONNECTION_RESET,
             "remote access error in a 32-bit atomic; check the remote key and address, and that "
             "the peer still has the region registered");
    }
    return callbacks;
}

} // namespace mlx4
