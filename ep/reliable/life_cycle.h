// SPDX-License-Identifier: BSD-3-Clause
// How an RC or XRC endpoint ends: by failure, cancellation or destruction.
//
// Each closes the gate at once. Progress then waits until the adapter is done with the endpoint's
// WQEs, calls every completion, and reports a failure, once. Only destruction cannot wait for that.
#pragma once

#include "iface/reliable/failure.h"
#include "iface/reliable/send_resources.h"

#include <list>

namespace mlx4 {

class life_cycle {
public:
    enum class phase : uint8_t {
        open,
        invalidated, // fails in the next progress
        failing,     // draining; the error handler has not run yet
        canceling,   // draining; there will be no report
        closed,
        destroyed, // draining; progress then deletes it
    };

    phase current() const noexcept { return phase_; }
    bool has_ended() const noexcept { return phase_ >= phase::failing; }
    bool is_draining() const noexcept {
        return (has_ended() && phase_ != phase::closed) || !cancellations_.empty();
    }
    const failure& cause() const noexcept { return cause_; }
    // What an operation on an ended endpoint returns. Until the handler has run it is told to wait:
    // UCP would retry an error at once, and recurse.
    ucs_status_t refusal() const noexcept {
        return phase_ == phase::failing ? UCS_ERR_NO_RESOURCE : cause_.status();
    }

    // The cause of the failure that will follow if the user needs the peer again.
    void note_loss(const failure& cause) noexcept {
        if (!has_cause()) {
            cause_ = failure(cause.status(), cause.reason());
        }
    }
    bool has_cause() const noexcept { return cause_.status() != UCS_OK; }

    void invalidate() noexcept { phase_ = std::max(phase_, phase::invalidated); }
    // To failing, canceling or destroyed. A later phase stays, and so does an earlier cause.
    void end(phase next, const failure& cause) noexcept {
        MLX4_ASSERT(next >= phase::failing && next != phase::closed);
        if (!has_ended()) {
            cause_ = failure(cause.status(), cause.reason());
        }
        phase_ = std::max(phase_, next);
    }
    // It has drained. True if its failure is to be reported now.
    bool close() noexcept {
        MLX4_ASSERT(has_ended());
        return std::exchange(phase_, std::max(phase_, phase::closed)) == phase::failing;
    }

    // Takes over an operation that will never complete.
    void abandon(tx_op& op) noexcept { abandoned_.push_back(op); }
    bool has_abandoned() const noexcept { return !abandoned_.empty(); }
    // A flush that succeeds when all those have been finished. It cannot wait for a record, which
    // is registered memory. Throws std::bad_alloc.
    void await_cancellation(uct_completion_t& flush) { cancellations_.push_back(&flush); }
    // Returns the number of callbacks made.
    unsigned finish_operations(send_resources& tx) noexcept {
        unsigned callbacks = 0;
        for (; !abandoned_.empty(); ++callbacks) {
            tx.finish(abandoned_.pop_front(), cause_.status());
        }
        for (; !cancellations_.empty(); ++callbacks) {
            uct_completion_t& flush = *cancellations_.front();
            cancellations_.pop_front();
            abi::complete(flush, UCS_OK);
        }
        return callbacks;
    }

private:
    phase phase_ = phase::open;
    failure cause_;
    fifo<tx_op> abandoned_;
    std::list<uct_completion_t*> cancellations_;
};

} // namespace mlx4
