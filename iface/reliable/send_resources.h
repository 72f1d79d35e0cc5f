// SPDX-License-Identifier: BSD-3-Clause
// What all send queues of an interface share: room in the CQ, operation records, send buffers and
// BlueFlame. It belongs to the worker's thread, except where a function takes proof of the lock.
#pragma once

#include "engine/owner_table.h"
#include "iface/interface.h"
#include "iface/reliable/cq_budget.h"
#include "iface/reliable/send_queue.h"
#include "iface/scheduler.h"

namespace mlx4 {

struct send_sizes {
    unsigned queue_slots;
    unsigned signal_period;
    unsigned segment_size;
    unsigned max_buffers;
    unsigned buffer_growth;
};

class send_resources {
public:
    // What a small operation record can carry: a zero-copy message's header, or a fetched word.
    static constexpr unsigned small_payload = 128;

    send_resources(interface& iface, scheduler& turns, engine::blueflame& reg, ibv_cq* cq,
                   unsigned cq_room, const send_sizes& sizes);
    ~send_resources();

    interface& iface() const noexcept {
        return iface_;
    }
    ibv_cq* cq() const noexcept { return cq_; }
    const send_sizes& sizes() const noexcept { return sizes_; }

    MLX4_INLINE cq_budget& cq_room() noexcept { return cq_room_; }
    bool has_cq_room_for(send_queue& queue) noexcept {
        const bool has_room =
            !cq_room_.is_low() || cq_room_.admits(queue.requests().outstanding(), queues_);
        // The fast path may have taken the last room above the reserve, and asked for no CQE.
        if (!has_room && queue.requests().unsignalled() > 0) {
            signal_all_soon();
        }
        return has_room;
    }
    // Takes CQ room for a post of the slow path. Returns whether that must be signalled.
    bool charge(send_queue& queue) noexcept;
    // A queue had no room for its NOP. It tries again after the next completion.
    void retry_signals() noexcept {
        signals_due_ = std::max(signals_due_, signals::wanted);
        awaits_completion_ = true;
    }
    void post_due_signals() noexcept;

    MLX4_INLINE void on_fetch() noexcept { fetched_since_fence_ = true; }

    // Tells the adapter of what was posted. While endpoints take their turns that is put off, so
    // that each queue needs one doorbell, until announce_deferred().
    void announce(send_queue& queue) noexcept {
        turns_.is_running() ? unannounced_.push_back(queue) : queue.requests().announce(blueflame_);
    }
    void announce_deferred() noexcept {
        while (!unannounced_.empty()) {
            unannounced_.pop_front().requests().announce(blueflame_);
        }
    }

    // Operation records, with a small registered payload.
    MLX4_INLINE buffer_pool<tx_op>& records() noexcept { return records_; }
    // A record for an atomic whose value lies `shift` bits up in the fetched word. There must be
    // one.
    MLX4_INLINE tx_op& begin_fetch(const uct_ep_t& ep, unsigned bytes, unsigned shift, void* result,
                                   uct_completion_t* completion) noexcept {
        const bool is_half = bytes == sizeof(uint32_t);
        tx_op& op = records_.take();
        op.begin(ep, is_half ? tx_op::role::fetch32 : tx_op::role::fetch64, completion);
        op.target = result;
        if (is_half) {
            op.value = shift;
        }
        return op;
    }
    tx_op& discard() const noexcept { return discard_; } // takes the results that nobody wants

    // Send buffers. While few are in use, a post that takes one asks for no CQE, and the buffer
    // comes back with the queue's next.
    MLX4_INLINE bool has_plenty_of_buffers() const noexcept { return unsignalled_buffers_ > 0; }
    MLX4_INLINE bool has_buffer_for_anybody() const noexcept {
        return buffers_.has_free() && has_plenty_of_buffers();
    }
    // The last quarter of TX_MAX_BUFS is for queues that hold none.
    bool ensure_buffer_for(send_queue& queue) noexcept;
    MLX4_INLINE std::byte* next_buffer() const noexcept { return buffers_.peek().payload(); }
    MLX4_INLINE tx_op& take_buffer() noexcept {
        --unsignalled_buffers_;
        tx_op& op = buffers_.take();
        op.is_buffer = true;
        return op;
    }

    // Hands over the result if `status` is UCS_OK, frees the record and calls the completion.
    void finish(tx_op& op, ucs_status_t status) noexcept;

    // For an endpoint that lacks room in the CQ, a record or a buffer.
    void wait_for_any_completion(endpoint& ep) noexcept;
    // A pool may be able to grow by now.
    void on_tick() noexcept { resources_returned(); }
    // Any thread may ask.
    bool needs_tick(lock_proof) const noexcept { return has_starved_ || !stopped_.empty(); }

    // Constructs Queue(*this, arguments...). Throws.
    template <typename Queue>
    std::unique_ptr<Queue> create_queue(lock_proof, auto&&... arguments) {
        auto queue = std::make_unique<Queue>(*this, arguments...);
        routes_.insert(queue->qp()->qp_num, queue.get());
        ++queues_;
        return queue;
    }
    // Stops the QP, for destroy_drained(). Its user must have taken its operations.
    void stop_queue(lock_proof, std::unique_ptr<send_queue> queue) noexcept;
    // The same in any thread, for a queue that has never been posted to.
    void stop_unused_queue(lock_proof, std::unique_ptr<send_queue> queue) noexcept {
        queue->stop();
        stopped_.push_back(*queue.release());
    }
    // Not from within the CQ's loop, since it cleans the CQ.
    void destroy_drained(lock_proof, engine::cq_reader& reader, bool ticked) noexcept;
    // When the interface closes.
    void destroy_stopped(lock_proof) noexcept;

    MLX4_INLINE void on_completion(engine::completion entry) noexcept;
    // An error on either side of a QP.
    void on_error(engine::completion entry) noexcept;

    // Fences each endpoint that has a fetch outstanding.
    void fence_all() noexcept;
    // True if every queue is flushed. Otherwise makes sure that they will be.
    bool flush_all(bool only_local) noexcept;

private:
    static constexpr be32 no_qpn{UINT32_MAX};

    // Which queues get a NOP in the next progress.
    enum class signals : uint8_t { none, wanted, all };

    MLX4_INLINE void conclude(tx_op& op, ucs_status_t status) noexcept;
    MLX4_INLINE void retire(send_queue& queue, uint16_t index) noexcept;
    bool make_recent(engine::completion entry) noexcept;
    void signal_all_soon() noexcept;
    void resources_returned() noexcept;
    MLX4_COLD void report_unknown(engine::completion entry) const noexcept;

    cq_budget cq_room_;
    be32 recent_qpn_ = no_qpn; // of the last completion
    send_queue* recent_queue_ = nullptr;
    int unsignalled_buffers_; // how many more may be taken without asking for a CQE
    bool fetched_since_fence_ = false;
    bool awaits_completion_ = false; // somebody waits for the next one, of any queue
    signals signals_due_ = signals::none;
    std::atomic<bool> has_starved_{false};
    buffer_pool<tx_op> records_;
    buffer_pool<tx_op> buffers_;
    tx_op& discard_;
    unsigned scarce_takes_ = 0; // buffers that were taken while there were not plenty
    std::atomic<unsigned> queues_{0};
    send_sizes sizes_;
    interface& iface_;
    scheduler& turns_;
    engine::blueflame& blueflame_;
    ibv_cq* cq_;
    endpoint_queue starved_;
    list<send_queue, busy_tag> busy_;
    list<send_queue, busy_tag> stopped_;
    list<send_queue, unannounced_tag> unannounced_;
    engine::owner_table<send_queue> routes_;
};

MLX4_INLINE void send_resources::conclude(tx_op& op, ucs_status_t status) noexcept {
    if (op.then > tx_op::role::flush && status == UCS_OK) {
        uint64_t word;
        std::memcpy(&word, op.payload(), sizeof word);
        if (op.then == tx_op::role::fetch64) {
            *static_cast<uint64_t*>(op.target) = word;
        } else if (op.then == tx_op::role::fetch32) {
            *static_cast<uint32_t*>(op.target) = static_cast<uint32_t>(word >> op.value);
        } else {
            op.unpack(op.target, op.payload(), op.value);
        }
    }
    uct_completion_t* const completion = op.completion;
    if (op.is_buffer) {
        buffers_.put(op);
        ++unsignalled_buffers_;
    } else {
        records_.put(op);
    }
    if (completion != nullptr) {
        abi::complete(*completion, status);
    }
}

// A callback may stop the queue, which takes its operations away but leaves it in memory.
MLX4_INLINE void send_resources::retire(send_queue& queue, uint16_t index) noexcept {
    const uint16_t first = queue.requests().tail();
    MLX4_ASSERT(static_cast<uint16_t>(index + 1 - first) <= queue.requests().outstanding());
    const unsigned count = queue.requests().retire_through(index);
    const auto is_retired = [=](uint16_t which) {
        return static_cast<uint16_t>(which - first) < count;
    };
    cq_room_.refund(count);
    if (!queue.waiters().empty()) [[unlikely]] {
        turns_.wake_waiters(queue.waiters());
    }
    if (awaits_completion_) [[unlikely]] {
        resources_returned();
    }
    while (!queue.ops().empty() && is_retired(queue.ops().front()->index)) {
        conclude(queue.ops().pop_front(), UCS_OK);
    }
}

MLX4_INLINE void send_resources::on_completion(engine::completion entry) noexcept {
    if (entry.is_of_qp(recent_qpn_) || make_recent(entry)) [[likely]] {
        retire(*recent_queue_, entry.request_index());
    }
}

} // namespace mlx4
