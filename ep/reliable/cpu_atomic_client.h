// SPDX-License-Identifier: BSD-3-Clause
// An endpoint's 32-bit atomics that are on their way to the peer's CPU and back, with the flushes
// behind them. Replies come in order, in any thread; progress finishes the operations.
#pragma once

#include "iface/interface.h"
#include "iface/reliable/endpoint.h"

namespace mlx4 {

class cpu_atomic_client {
public:
    // For the worker's thread.
    bool is_idle() const noexcept { return unfinished_ == 0; }
    bool has_room() const noexcept { return unfinished_ < most_unfinished; }

    void on_sent(lock_proof, tx_op& op) noexcept {
        unanswered_.push_back(op);
        ++unfinished_;
    }
    void append_flush(lock_proof, tx_op& flush) noexcept {
        (unanswered_.empty() ? answered_ : unanswered_).push_back(flush);
        ++unfinished_;
    }

    void on_reply(lock_proof, const control::atomic_reply& reply) noexcept {
        was_refused_ |= reply.refused.host() != 0;
        if (was_refused_ || unanswered_.empty()) {
            return;
        }
        const uint64_t word = reply.previous.host();
        std::memcpy(unanswered_.front()->payload(), &word, sizeof word);
        do {
            answered_.push_back(unanswered_.pop_front());
        } while (!unanswered_.empty() && unanswered_.front()->then == tx_op::role::flush);
    }

    bool awaits_reply(lock_proof) const noexcept { return !unanswered_.empty(); }
    // The oldest that is unanswered met a bad key or address.
    bool was_refused(lock_proof) const noexcept { return was_refused_; }

    // Null if there is none.
    tx_op* take_answered(lock_proof) noexcept { return take_from(answered_); }
    tx_op* take_any(lock_proof) noexcept {
        return take_from(answered_.empty() ? unanswered_ : answered_);
    }

private:
    static constexpr unsigned most_unfinished = 32;

    tx_op* take_from(fifo<tx_op>& ops) noexcept {
        unfinished_ -= ops.empty() ? 0 : 1;
        return ops.empty() ? nullptr : &ops.pop_front();
    }

    fifo<tx_op> unanswered_;
    fifo<tx_op> answered_;
    unsigned unfinished_ = 0;
    bool was_refused_ = false;
};

} // namespace mlx4
