// SPDX-License-Identifier: BSD-3-Clause
// Receive buffers for a bounded number of XRC senders: an SRQ of small ones and an SRQ of large
// ones. One CQ reports both, which keeps a sender's messages in order.
//
// The first bank uses the interface's CQ. An SRQ holds at most 16,383 WQEs and a CQ is never
// resized, so the senders beyond its seats get further banks, each with a CQ of its own.
#pragma once

#include "iface/reliable/srq_feeder.h"
#include "protocol/xrc_credits.h"

namespace mlx4 {

class xrc_bank final : buffer_supply {
public:
    struct spec {
        const receive_layout& small_layout;
        const receive_layout& large_layout;
        credit_budget::sizes sizes;
        unsigned max_buffers; // of each size
        ibv_xrcd* domain;
        ibv_cq* cq; // the interface's, with its reader; or null
        const engine::cq_reader* reader;
    };

    xrc_bank(interface& iface, const spec& wanted);
    ~xrc_bank();

    srq_feeder& small() noexcept { return small_; }
    srq_feeder& large() noexcept { return large_; }
    credit_budget& budget(lock_proof) noexcept { return budget_; }
    const engine::cq_reader& reader() const noexcept { return reader_; }

    // Makes sure of buffers for one more sender. Throws if the memory is refused.
    void prepare_seat(lock_proof);

    // The banks form a list that only grows, and that any thread may follow.
    xrc_bank* next() const noexcept { return next_.load(std::memory_order_acquire); }
    void set_next(lock_proof, std::unique_ptr<xrc_bank> later) noexcept {
        next_.store(later.release(), std::memory_order_release);
    }

    // For the worker's thread.
    void publish() noexcept {
        small_.publish();
        large_.publish();
    }
    // These two are for a bank with its own CQ.
    engine::cq_reader& own_reader() noexcept { return own_reader_; }
    bool prepare_to_sleep(lock_proof held) noexcept;

private:
    unsigned small_buffers(unsigned wanted) noexcept override { return stock_of(small_, wanted); }
    unsigned large_buffers(unsigned wanted) noexcept override { return stock_of(large_, wanted); }
    static unsigned stock_of(srq_feeder& feeder, unsigned wanted) noexcept {
        if (wanted > feeder.stock()) {
            feeder.grow_to(wanted, need::speed);
        }
        return feeder.stock();
    }

    std::unique_ptr<watched_cq> own_cq_;
    engine::cq_reader own_reader_;
    const engine::cq_reader& reader_;
    srq_feeder small_;
    srq_feeder large_;
    credit_budget budget_;
    std::atomic<xrc_bank*> next_{nullptr};
};

} // namespace mlx4
