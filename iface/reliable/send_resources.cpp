// SPDX-License-Identifier: BSD-3-Clause
// Send completions, and who gets the resources that they return.
#include "iface/reliable/send_resources.h"

#include "engine/engine.h"
#include "protocol/eager_ring.h"

namespace mlx4 {
namespace {

int most_unsignalled_buffers(const send_sizes& sizes) noexcept {
    return static_cast<int>(std::clamp(sizes.max_buffers / 2, 1U, 128U));
}

// Behind a message there is room for an eager ring's footer, and for the padding that the engine
// reads.
size_t buffer_size(const send_sizes& sizes) noexcept {
    return std::max(sizes.segment_size, eager_ring::max_message) + 2 * engine::padding;
}

} // namespace

send_resources::send_resources(interface& iface, scheduler& turns, engine::blueflame& reg,
                               ibv_cq* cq, unsigned cq_room, const send_sizes& sizes)
    : cq_room_(static_cast<int>(cq_room)), unsignalled_buffers_(most_unsignalled_buffers(sizes)),
      records_(iface.adapter(), {.name = "operation records",
                                 .element_size = sizeof(tx_op) + small_payload,
                                 .first_count = 20,
                                 .refusals = &iface.counters().refused_registrations}),
      buffers_(iface.adapter(), {.name = "send buffers",
                                 .element_size = sizeof(tx_op) + buffer_size(sizes),
                                 .first_count = 16,
                                 .max_growth = sizes.buffer_growth,
                                 .max_count = sizes.max_buffers,
                                 .refusals = &iface.counters().refused_registrations,
                                 .methods = iface.alloc_methods()}),
      discard_(records_.take()), sizes_(sizes), iface_(iface), turns_(turns), blueflame_(reg),
      cq_(cq) {}

send_resources::~send_resources() {
    MLX4_ASSERT(queues_ == 0);
}

bool send_resources::charge(send_queue& queue) noexcept {
    if (!busy_.holds(queue)) {
        busy_.push_back(queue);
    }
    const bool is_low = cq_room_.charge();
    if (is_low) {
        signal_all_soon();
    }
    return is_low;
}

// An idle queue holds CQ room and buffers for its unsignalled WQEs. A signalled NOP frees them.
void send_resources::signal_all_soon() noexcept {
    if (std::exchange(signals_due_, signals::all) != signals::all) {
        iface_.signal().raise();
    }
}

void send_resources::post_due_signals() noexcept {
    if (signals_due_ == signals::none) {
        return;
    }
    const bool for_all = signals_due_ == signals::all;
    bool some_are_left = false;
    busy_.for_each([&](send_queue& queue) {
        if (for_all || queue.wants_signal()) {
            queue.request_signal();
            some_are_left |= queue.wants_signal();
        }
    });
    signals_due_ = some_are_left ? signals::wanted : signals::none;
}

bool send_resources::ensure_buffer_for(send_queue& queue) noexcept {
    constexpr unsigned takes_between_signals = 1024;
    const unsigned in_use = most_unsignalled_buffers(sizes_) - unsignalled_buffers_;
    const bool has_one =
        (in_use < sizes_.max_buffers - sizes_.max_buffers / 4 || queue.ops().empty()) &&
        buffers_.ensure_free();
    if (has_one ? !has_plenty_of_buffers() && ++scarce_takes_ % takes_between_signals == 0
                : !awaits_completion_) {
        signal_all_soon();
        awaits_completion_ |= !has_one;
    }
    return has_one;
}

void send_resources::finish(tx_op& op, ucs_status_t status) noexcept {
    conclude(op, status);
    resources_returned();
}

void send_resources::wait_for_any_completion(endpoint& ep) noexcept {
    starved_.push_back(ep);
    awaits_completion_ = true;
    has_starved_.store(true, std::memory_order_relaxed);
}

void send_resources::resources_returned() noexcept {
    if (std::exchange(awaits_completion_, false)) {
        has_starved_.store(false, std::memory_order_relaxed);
        turns_.wake_waiters(starved_);
    }
}

// Caches the completion's queue. Returns false if that is stopped or unknown.
bool send_resources::make_recent(engine::completion entry) noexcept {
    send_queue* queue = routes_.find(entry.qpn());
    if (queue == nullptr) [[unlikely]] {
        report_unknown(entry);
    }
    if (queue == nullptr || queue->user() == nullptr) [[unlikely]] {
        return false;
    }
    recent_qpn_ = be32(entry.qpn());
    recent_queue_ = queue;
    return true;
}

void send_resources::on_error(engine::completion entry) noexcept {
    send_queue* queue = routes_.find(entry.qpn());
    if (queue == nullptr) {
        if (entry.is_send()) {
            report_unknown(entry);
        }
        return;
    }
    if (queue->user() != nullptr && entry.is_send()) {
        retire(*queue, entry.request_index() - 1);
    }
    if (queue->user() != nullptr) {
        queue->user()->on_queue_error(entry);
    }
}

void send_resources::report_unknown(engine::completion entry) const noexcept {
    abi::at_c_boundary(iface_.name(), [&] {
        ucs_error("%s: ignoring a completion for an unknown QP: %s", iface_.name(),
                  engine::describe(entry).c_str());
        return UCS_OK;
    });
}

void send_resources::stop_queue(lock_proof held, std::unique_ptr<send_queue> queue) noexcept {
    ucs_debug("%s: stopping QP 0x%x", iface_.name(), queue->qp()->qp_num);
    recent_qpn_ = no_qpn;
    unannounced_.remove(*queue);
    turns_.wake_waiters(queue->waiters());
    stop_unused_queue(held, std::move(queue));
}

void send_resources::destroy_drained(lock_proof, engine::cq_reader& reader, bool ticked) noexcept {
    stopped_.for_each([&](send_queue& queue) {
        if (!queue.is_drained(ticked)) {
            return;
        }
        const uint32_t qpn = queue.qp()->qp_num;
        cq_room_.refund(queue.requests().outstanding());
        routes_.erase(qpn);
        // What it received is still good, and needs no QP to be delivered.
        reader.keep_unread();
        delete &queue;
        --queues_;
        reader.clean(
            [&](engine::completion entry) { return entry.is_send() && entry.qpn() == qpn; });
        resources_returned();
    });
}

void send_resources::destroy_stopped(lock_proof) noexcept {
    stopped_.for_each([&](send_queue& queue) {
        delete &queue;
        --queues_;
    });
}

void send_resources::fence_all() noexcept {
    if (std::exchange(fetched_since_fence_, false)) {
        busy_.for_each([](send_queue& queue) {
            if (queue.unfenced_fetcher() != nullptr) {
                queue.user()->fence();
            }
        });
    }
}

bool send_resources::flush_all(bool only_local) noexcept {
    bool is_flushed = true;
    busy_.for_each([&](send_queue& queue) {
        if ((queue.is_local || !only_local) && !queue.is_flushed()) {
            is_flushed = false;
            queue.start_flush();
        } else if (queue.is_idle() && queue.rest_if_unused()) {
            busy_.remove(queue);
        }
    });
    return is_flushed;
}

} // namespace mlx4
