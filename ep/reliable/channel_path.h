// SPDX-License-Identifier: BSD-3-Clause
// An endpoint's path over the UD channel, for the atomics that its peer's process runs.
//
// Such an atomic never waits here for the QP. It names the value of an order counter at the peer,
// which an RDMA write sets behind the QP's earlier requests, and it waits there. In the other
// direction this path holds back what must not overtake an atomic that is not answered yet.
#pragma once

#include "ep/reliable/connected_ep.h"

namespace mlx4 {

class channel_path {
public:
    explicit channel_path(connected_ep& ep) noexcept : ep_(ep) {}

    bool awaits_reply() const noexcept { return unanswered() > 0; }
    // Whether it has been used since the last watch(). Progress polls for it so long, since atomics
    // come in series and to start and stop polling costs as much as a few polls.
    bool is_in_use() const noexcept { return is_in_use_; }
    void watch() noexcept { is_in_use_ = awaits_reply(); }
    bool is_idle() const noexcept {
        return !awaits_reply() && records_.empty() && finished_.empty();
    }
    // Takes the replies that have come, since a sender that computes does not call progress.
    void poll(unsigned if_at_least = 1) noexcept {
        if (unanswered() >= if_at_least) {
            ep_.owner().control().poll_in_operation();
        }
    }

    // Whether an operation may be posted to the QP. Only a put may pass the atomics, as it may on a
    // QP, unless a fence lies between or it writes to their words.
    MLX4_INLINE bool admits(const demand& wanted) noexcept;
    void fence() noexcept { fenced_ = sent_; }

    bool wants_next_request() const noexcept { return follows_atomic_ || awaits_reply(); }
    // Whether the QP can have had no request since the last atomic on this path.
    bool follows_atomic() const noexcept { return follows_atomic_; }
    // The value that the caller is to write to the order counter, for the next atomics to wait for.
    uint16_t next_count() noexcept {
        waits_for_count_ = true;
        return ++count_;
    }
    bool has_room() const noexcept { return unanswered() < control::most_unanswered_atomics; }
    // `op` is null for an atomic that fetches nothing. The endpoint must be attached.
    MLX4_INLINE void post(lock_proof held, const engine::atomic_operation& wanted,
                          engine::remote_buffer target, uint32_t counter_id, tx_op* op) noexcept;
    // `op` is finished once all atomics so far are answered.
    void append(lock_proof, tx_op& op) noexcept {
        op.index = sent_;
        records_.push_back(op);
    }

    // In any thread. Replies come in order. Returns false for a refusal.
    MLX4_INLINE bool on_reply(lock_proof, const control::atomic_reply& reply) noexcept;
    // The oldest atomic that is unanswered met a bad key or address.
    bool was_refused(lock_proof) const noexcept { return was_refused_; }
    // In the worker's thread: moves the records that need no more replies to finished().
    MLX4_INLINE void collect(lock_proof) noexcept {
        while (!records_.empty() &&
               static_cast<int16_t>(answered_ - records_.front()->index) >= 0) {
            finished_.push_back(records_.pop_front());
        }
    }
    fifo<tx_op>& finished() noexcept { return finished_; }

    void abort(lock_proof) noexcept;

private:
    MLX4_INLINE void follow_fences() noexcept {
        if (std::exchange(fences_seen_, ep_.owner().fences()) != ep_.owner().fences()) {
            fence();
        }
    }
    MLX4_INLINE bool holds_back(const demand& wanted) const noexcept {
        const unsigned unfenced = static_cast<uint16_t>(sent_ - fenced_);
        return unanswered() > (wanted.begin < end_ && begin_ < wanted.end ? 0 : unfenced);
    }
    unsigned unanswered() const noexcept { return static_cast<uint16_t>(sent_ - answered_); }

    connected_ep& ep_;
    // These change under the lock. Only the first may change outside the worker's thread.
    std::atomic<uint16_t> answered_{0};
    uint16_t sent_ = 0;
    bool was_refused_ = false;
    fifo<tx_op> records_; // of fetches and flushes; the index is what answered_ has to reach

    fifo<tx_op> finished_; // for progress to complete
    bool follows_atomic_ = false;
    bool waits_for_count_ = false; // the peer may not have seen count_ yet
    uint16_t count_ = 0;
    bool is_in_use_ = false;
    uint16_t fenced_ = 0;      // the atomics that have a fence behind them
    unsigned fences_seen_ = 0; // of the whole interface
    // The range of the unanswered atomics' words.
    uint64_t begin_ = 0;
    uint64_t end_ = 0;
};

MLX4_INLINE bool channel_path::admits(const demand& wanted) noexcept {
    if (!wants_next_request()) [[likely]] {
        return true;
    }
    follow_fences();
    if (holds_back(wanted)) {
        poll();
        if (holds_back(wanted)) {
            return false;
        }
    }
    follows_atomic_ = false;
    return true;
}

MLX4_INLINE void channel_path::post(lock_proof held, const engine::atomic_operation& wanted,
                                    engine::remote_buffer target, uint32_t counter_id,
                                    tx_op* op) noexcept {
    MLX4_ASSERT(has_room() && ep_.attached_link() != nullptr);
    follow_fences();
    if (!awaits_reply()) {
        fence();
        begin_ = end_ = target.address;
        waits_for_count_ &= !follows_atomic_; // an earlier atomic has seen it
    }
    begin_ = std::min(begin_, target.address);
    end_ = std::max(end_, target.address + wanted.bytes);
    follows_atomic_ = is_in_use_ = true;
    ep_.state().gate().set(gate::channel_path, true);
    ++sent_;
    if (op != nullptr) {
        append(held, *op);
    }
    const uint8_t operation = wanted.what | (op != nullptr ? control::atomic_request::fetches : 0);
    ep_.send_control(held, control::kind::atomic_request,
                     control::atomic_request{.endpoint = be32(ep_.id()),
                                             .operation = operation,
                                             .bytes = static_cast<uint8_t>(wanted.bytes),
                                             .count = be16(count_),
                                             .counter = be32(waits_for_count_ ? counter_id : 0),
                                             .rkey = target.key,
                                             .address = be64(target.address),
                                             .value = be64(wanted.value),
                                             .compare = be64(wanted.compare)});
}

MLX4_INLINE bool channel_path::on_reply(lock_proof, const control::atomic_reply& reply) noexcept {
    was_refused_ |= reply.atomics.host() == 0;
    if (was_refused_ || reply.atomics.host() > unanswered()) {
        return !was_refused_;
    }
    const uint16_t index = answered_ + reply.atomics.host();
    if (tx_op* op = records_.find([&](const tx_op& each) { return each.index == index; })) {
        store_at(op->payload(), reply.previous.host());
    }
    answered_.store(index, std::memory_order_release);
    return true;
}

inline void channel_path::abort(lock_proof) noexcept {
    finished_.take_all_from(records_);
    while (!finished_.empty()) {
        ep_.abandon(finished_.pop_front());
    }
    answered_ = sent_;
}

} // namespace mlx4
