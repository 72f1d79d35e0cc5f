// SPDX-License-Identifier: BSD-3-Clause
// Send completions, and the accounting that keeps the CQ from overrunning.
#include "iface/send_resources.h"

#include "engine/describe.h"

namespace mlx4 {

send_resources::send_resources(interface& iface, scheduler& turns, engine::blueflame& reg,
                               ibv_cq* cq, unsigned cq_room, const send_sizes& sizes)
    : small_ops(iface.adapter(), {.name = "operation records",
                                  .element_size = sizeof(tx_op) + small_payload,
                                  .first_count = 20}),
      large_ops(iface.adapter(), {.name = "send buffers",
                                  .element_size = sizeof(tx_op) + sizes.segment_size,
                                  .first_count = 4,
                                  .max_growth = sizes.large_growth,
                                  .max_count = sizes.max_large_ops}),
      above_low_mark_(cq_room - cq_room / 8), low_mark_(cq_room / 8),
      nop_reserve_(std::max(1, low_mark_ / 4)), discard_(small_ops.take()), sizes_(sizes),
      iface_(iface), turns_(turns), blueflame_(reg), cq_(cq) {}

send_resources::~send_resources() {
    buried_.for_each([](send_queue& queue) { delete &queue; });
}

bool send_resources::charge(send_queue& queue) noexcept {
    if (!busy_.holds(queue)) {
        busy_.push_back(queue);
    }
    if (--above_low_mark_ >= 0) {
        return false;
    }
    if (!std::exchange(signals_due_, true)) {
        iface_.signal().raise();
    }
    return true;
}

void send_resources::post_due_signals() noexcept {
    if (!signals_due_) {
        return;
    }
    const bool running_low = !has_plenty();
    bool left = false;
    busy_.for_each([&](send_queue& queue) {
        if (running_low || queue.wants_signal_) {
            queue.request_signal();
            left |= queue.wants_signal_;
        }
    });
    signals_due_ = left;
}

bool send_resources::defers_doorbell(send_queue& queue) noexcept {
    if (!turns_.is_running()) {
        return false;
    }
    unrung_.push_back(queue);
    return true;
}

void send_resources::ring_deferred() noexcept {
    while (!unrung_.empty()) {
        unrung_.pop_front().ring_deferred();
    }
}

void send_resources::finish(tx_op& op, ucs_status_t status) noexcept {
    conclude(op, status);
    resources_returned();
}

void send_resources::wait_for_any_completion(endpoint& ep) noexcept {
    starved_.push_back(ep);
    has_chores_ = true;
}

void send_resources::resources_returned() noexcept {
    if (std::exchange(has_chores_, false)) {
        turns_.wake_waiters(starved_);
    }
}

// False for a queue that is buried or unknown.
bool send_resources::make_recent(const engine::cqe& entry) noexcept {
    send_queue* queue = queue_of(entry);
    if (queue == nullptr) [[unlikely]] {
        report_unknown(entry);
    }
    if (queue == nullptr || queue->user_ == nullptr) [[unlikely]] {
        return false;
    }
    recent_qpn_ = be32(entry.qpn());
    recent_queue_ = queue;
    return true;
}

void send_resources::on_error(const engine::cqe& entry) noexcept {
    send_queue* queue = queue_of(entry);
    if (queue == nullptr) {
        if (entry.is_send()) {
            report_unknown(entry);
        }
        return;
    }
    if (queue->user_ != nullptr && entry.is_send()) {
        retire(*queue, entry.wqe_index.host() - 1);
    }
    if (queue->user_ != nullptr) {
        queue->user_->on_queue_error(entry);
    }
}

void send_resources::report_unknown(const engine::cqe& entry) const noexcept {
    abi::at_c_boundary(iface_.name(), [&] {
        ucs_error("%s: ignoring a completion for an unknown QP: %s", iface_.name(),
                  engine::describe(entry).c_str());
        return UCS_OK;
    });
}

std::unique_ptr<send_queue> send_resources::create_queue(queue_user& user, ibv_srq* srq) {
    auto queue = std::make_unique<send_queue>(*this, user, srq);
    routes_.insert(queue->qp()->qp_num, queue.get());
    return queue;
}

void send_resources::bury(std::unique_ptr<send_queue> queue) noexcept {
    if (int err = engine::force_state(queue->qp(), IBV_QPS_ERR)) {
        ucs_diag("%s: cannot stop QP 0x%x: %s", iface_.name(), queue->qp()->qp_num,
                 std::strerror(err));
    }
    queue->user_ = nullptr;
    recent_qpn_ = no_qpn;
    unrung_.remove(*queue);
    turns_.wake_waiters(queue->waiters);
    buried_.push_back(*queue.release());
}

// A QP that is destroyed in the middle of a message takes that SRQ WQE with it, so it waits for
// the event that says it has none, or for two ticks.
void send_resources::reap(engine::cq_reader& reader, bool ticked) noexcept {
    buried_.for_each([&](send_queue& queue) {
        queue.ticks_buried_ += ticked ? 1 : 0;
        if (!queue.drained_.reached && queue.ticks_buried_ < 2) {
            return;
        }
        const uint32_t qpn = queue.qp()->qp_num;
        above_low_mark_ += queue.ring_.outstanding();
        routes_.erase(qpn);
        delete &queue;
        // What it received is still good, and needs no QP to be delivered.
        reader.clean(
            [&](const engine::cqe& entry) { return entry.is_send() && entry.qpn() == qpn; });
        resources_returned();
    });
}

void send_resources::fence_all() noexcept {
    if (std::exchange(fetched_since_fence_, false)) {
        busy_.for_each([](send_queue& queue) { queue.fence(); });
    }
}

bool send_resources::flush_all() noexcept {
    bool idle = true;
    busy_.for_each([&](send_queue& queue) {
        if (!queue.is_idle()) {
            idle = false;
            queue.request_signal();
        } else if (std::exchange(queue.head_at_flush_, queue.ring_.head()) == queue.ring_.head()) {
            // Unused since the last flush. Its next post is not in a run, and lists it again.
            queue.run_ = 0;
            busy_.remove(queue);
        }
    });
    return idle;
}

} // namespace mlx4
