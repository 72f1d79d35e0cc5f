// SPDX-License-Identifier: BSD-3-Clause
// What all send queues of an interface share: room in the CQ, operation records, and BlueFlame.
//
// Every outstanding WQE may turn into a CQE if its QP fails, so each is charged to the CQ until it
// is retired. When room runs low, every post is signalled, and NOPs take back what idle queues
// hold in unsignalled WQEs.
#pragma once

#include "engine/owner_table.h"
#include "iface/interface.h"
#include "iface/scheduler.h"
#include "iface/send_queue.h"

namespace mlx4 {

struct send_sizes {
    unsigned queue_slots;
    unsigned signal_period;
    unsigned segment_size;
    unsigned max_large_ops;
    unsigned large_growth;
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
    engine::blueflame& blueflame() const noexcept { return blueflame_; }

    // Room in the CQ. The fast path stops at a low mark, and leaves the rest to send_queue::post.
    bool has_plenty() const noexcept { return above_low_mark_ > 0; }
    MLX4_INLINE bool try_charge_in_run() noexcept { return try_decrement(above_low_mark_); }
    bool has_room() const noexcept { return above_low_mark_ + low_mark_ > nop_reserve_; }
    bool has_room_for_nop() const noexcept { return above_low_mark_ + low_mark_ > 0; }
    // True if the post must be signalled.
    bool charge(send_queue& queue) noexcept;
    void retry_signals() noexcept { signals_due_ = has_chores_ = true; }

    MLX4_INLINE void note_fetch() noexcept { fetched_since_fence_ = true; }

    // While endpoints take their turns, each queue is rung once, at the end.
    bool defers_doorbell(send_queue& queue) noexcept;
    void ring_deferred() noexcept;

    // Operation records, with a registered payload.
    buffer_pool<tx_op> small_ops;
    buffer_pool<tx_op> large_ops;
    tx_op& discard() const noexcept { return discard_; } // takes the results that nobody wants
    bool has_ops() noexcept { return small_ops.ensure_free() && large_ops.ensure_free(); }
    // Hands over the result if `status` is UCS_OK, frees the record and calls the completion.
    void finish(tx_op& op, ucs_status_t status) noexcept;

    // Endpoints that wait for room in the CQ or for a record.
    void wait_for_any_completion(endpoint& ep) noexcept;

    // Needs the lock. Throws.
    std::unique_ptr<send_queue> create_queue(queue_user& user, ibv_srq* srq);
    // Stops the QP, for reap() to destroy. Its user must have taken its operations. Needs the lock.
    void bury(std::unique_ptr<send_queue> queue) noexcept;
    bool has_buried() const noexcept { return !buried_.empty(); }
    // Needs the lock. Not from within the CQ's loop, since it cleans the CQ.
    void reap(engine::cq_reader& reader, bool ticked) noexcept;

    MLX4_INLINE send_queue* queue_of(const engine::cqe& entry) const noexcept {
        return routes_.find(entry.qpn());
    }
    MLX4_INLINE void on_completion(const engine::cqe& entry) noexcept;
    void on_error(const engine::cqe& entry) noexcept;

    void post_due_signals() noexcept;
    void fence_all() noexcept;
    // True if every queue is idle. Otherwise makes sure that they will be.
    bool flush_all() noexcept;

private:
    static constexpr be32 no_qpn{UINT32_MAX};

    MLX4_INLINE void conclude(tx_op& op, ucs_status_t status) noexcept;
    MLX4_INLINE void retire(send_queue& queue, uint16_t index) noexcept;
    bool make_recent(const engine::cqe& entry) noexcept;
    void resources_returned() noexcept;
    MLX4_COLD void report_unknown(const engine::cqe& entry) const noexcept;

    int above_low_mark_;
    be32 recent_qpn_ = no_qpn; // of the last completion
    send_queue* recent_queue_ = nullptr;
    bool fetched_since_fence_ = false;
    bool has_chores_ = false; // when a completion comes
    bool signals_due_ = false;
    int low_mark_;
    int nop_reserve_;
    tx_op& discard_;
    send_sizes sizes_;
    interface& iface_;
    scheduler& turns_;
    engine::blueflame& blueflame_;
    ibv_cq* cq_;
    endpoint_queue starved_;
    list<send_queue, busy_tag> busy_;
    list<send_queue, busy_tag> buried_;
    list<send_queue, unrung_tag> unrung_;
    engine::owner_table<send_queue> routes_;
};

MLX4_INLINE void send_resources::conclude(tx_op& op, ucs_status_t status) noexcept {
    if (op.then != tx_op::role::plain && status == UCS_OK) {
        uint64_t word;
        std::memcpy(&word, op.payload(), sizeof word);
        if (op.then == tx_op::role::fetch64) {
            *static_cast<uint64_t*>(op.target) = word;
        } else if (op.then == tx_op::role::fetch32) {
            *static_cast<uint32_t*>(op.target) = static_cast<uint32_t>(word >> op.value);
        } else if (op.then == tx_op::role::unpack) {
            op.unpack(op.target, op.payload(), op.value);
        } else if (op.owner != nullptr && op.owner->continues_flush(op)) {
            return;
        }
    }
    uct_completion_t* const completion = op.completion;
    (op.large ? large_ops : small_ops).put(op);
    if (completion != nullptr) {
        abi::complete(*completion, status);
    }
}

// A callback may bury the queue, which takes its operations away but leaves it in memory.
MLX4_INLINE void send_resources::retire(send_queue& queue, uint16_t index) noexcept {
    const uint16_t first = queue.ring_.tail();
    const unsigned count = queue.ring_.retire_through(index);
    const auto is_retired = [=](uint16_t which) {
        return static_cast<uint16_t>(which - first) < count;
    };
    above_low_mark_ += count;
    if (!queue.waiters.empty()) [[unlikely]] {
        turns_.wake_waiters(queue.waiters);
    }
    if (has_chores_) [[unlikely]] {
        resources_returned();
    }
    while (!queue.ops_.empty() && is_retired(queue.ops_.front()->index)) {
        conclude(queue.ops_.pop_front(), UCS_OK);
    }
}

MLX4_INLINE void send_resources::on_completion(const engine::cqe& entry) noexcept {
    if ((entry.vlan_qpn & be32(engine::number_mask)) == recent_qpn_ || make_recent(entry))
        [[likely]] {
        retire(*recent_queue_, entry.wqe_index.host());
    }
}

} // namespace mlx4
