// SPDX-License-Identifier: BSD-3-Clause
// Receive buffers for a bounded number of XRC senders: an SRQ of small ones and an SRQ of large
// ones, on one CQ. Each credit is a small buffer. The large ones are added as they are used.
//
// The first pair uses the interface's CQ. An SRQ holds at most 16,383 WQEs and a CQ is never
// resized, so when a pair is full, further senders get a new one with a CQ of its own.
#pragma once

#include "iface/reliable/srq_grower.h"
#include "protocol/xrc_credits.h"

namespace mlx4 {

class srq_pair final : buffer_supply {
public:
    struct spec {
        const receive_layout& small_layout;
        const receive_layout& large_layout;
        credit_budget::sizes sizes;
        receive_sizes large; // max_buffers holds for each size
        ibv_xrcd* domain;
        const engine::completion_queue* cq; // the interface's, with its reader; or null
        const engine::cq_reader* reader;
    };

    // The entries that a pair needs in its CQ. Credits bound the unread messages, however many
    // buffers are posted. The rest is for a sender that goes on after its session has ended.
    static unsigned cq_entries(unsigned credits) noexcept {
        return credits + std::min(credits, 512U);
    }

    srq_pair(interface& iface, const spec& wanted);
    ~srq_pair();

    srq_feeder& small() noexcept { return small_; }
    srq_feeder& large() noexcept { return large_; }
    credit_budget& budget(lock_proof) noexcept { return budget_; }
    const engine::cq_reader& reader() const noexcept { return reader_; }

    // Makes sure of buffers for one more sender. Throws if the memory is refused.
    void prepare_for_sender(lock_proof);
    // Gives a new sender its credits, and posts large buffers for all of them if it can.
    void admit(lock_proof, allowance& sender) noexcept;
    void tick(lock_proof) noexcept { grower_.review(); }

    // The pairs form a list that only grows, and that any thread may follow.
    srq_pair* next() const noexcept { return next_.load(std::memory_order_acquire); }
    void set_next(lock_proof, std::unique_ptr<srq_pair> later) noexcept {
        next_.store(later.release(), std::memory_order_release);
    }

    // For the worker's thread.
    void publish() noexcept {
        small_.publish();
        large_.publish();
    }
    // These two are for a pair with its own CQ.
    engine::cq_reader& own_reader() noexcept { return own_reader_; }
    bool prepare_to_sleep(lock_proof held) noexcept;

private:
    unsigned provide(unsigned wanted) noexcept override;

    std::unique_ptr<watched_cq> own_cq_;
    engine::cq_reader own_reader_;
    const engine::cq_reader& reader_;
    const engine::completion_queue& cq_;
    srq_grower grower_;
    srq_feeder small_;
    srq_feeder large_;
    credit_budget budget_;
    std::atomic<srq_pair*> next_{nullptr};
};

} // namespace mlx4
