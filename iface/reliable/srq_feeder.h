// SPDX-License-Identifier: BSD-3-Clause
// Keeps one SRQ stocked. A WQE keeps its buffer and goes straight back, unless the handler keeps
// the buffer.
//
// The worker's thread collects such WQEs in a chain of its own, with no lock, and publishes them in
// batches. Any thread may add new buffers, so that the stock can grow while the application
// computes.
#pragma once

#include "iface/receive_pool.h"

namespace mlx4 {

struct receive_sizes {
    unsigned max_posted;
    unsigned max_buffers;
};

class srq_feeder {
public:
    // Starts with a few buffers, or with `wish` if memory allows, which saves a registration.
    // `where` names the XRC domain and the CQ, or neither.
    srq_feeder(interface& iface, const receive_layout& layout, const receive_sizes& sizes,
               engine::srq_spec where, unsigned wish = 0);

    ibv_srq* srq() const noexcept { return srq_.get(); }
    uint32_t srqn() const noexcept { return srq_.number(); }
    // By which an XRC SRQ's CQEs differ from those of others on the same CQ.
    std::optional<uint32_t> xrc_number() const noexcept {
        return is_xrc_ ? std::optional(srqn()) : std::nullopt;
    }

    // For the worker's thread. A receive CQE goes to either deliver() or recycle().

    // Gives the message to the handler `id`.
    MLX4_INLINE void deliver(const abi::base_iface& iface, engine::completion entry,
                             unsigned id) noexcept {
        const auto slot = srq_.slot_of(entry);
        if (iface.invoke_am(id, slot.address(), entry.length(), pool_.am_flags()) == UCS_INPROGRESS)
            [[unlikely]] {
            replace_buffer(entry);
        } else {
            slot.recycle(entry, recycled_);
        }
    }
    void recycle(engine::completion entry) noexcept {
        srq_.slot_of(entry).recycle(entry, recycled_);
    }
    // Gives the adapter the buffers that were recycled.
    void publish() noexcept {
        if (!recycled_.empty()) {
            post(recycled_);
        }
    }
    // Makes up for buffers that handlers kept and that could not be replaced at the time.
    void restock() noexcept;

    // For any thread.

    // The buffers that are posted, or will be as soon as their messages are handled.
    unsigned stock() const noexcept { return stock_.load(std::memory_order_relaxed); }
    bool is_full() const noexcept { return stock() + missing_ >= max_posted_; }
    // Posts new buffers until there are at least `wanted`, as far as the limits allow. Only for
    // liveness does a lack of memory throw. With `may_round_up`, a large pool grows by a huge page.
    void grow_to(unsigned wanted, need why, bool may_round_up = false);
    void arm_limit(unsigned limit) { srq_.arm_limit(limit); }

private:
    void replace_buffer(engine::completion entry) noexcept;
    void add_to(engine::srq_chain& chain, receive_buffer& buffer) noexcept;
    void post(engine::srq_chain& chain) noexcept;
    engine::local_buffer memory_of(receive_buffer& buffer) const noexcept;

    engine::srq_chain recycled_;
    receive_pool pool_;
    std::atomic<unsigned> stock_{0};
    std::atomic<unsigned> missing_{0}; // kept by handlers, and not replaced yet
    unsigned max_posted_;
    uint32_t payload_size_;
    bool is_xrc_;
    std::mutex growing_;
    std::mutex lists_; // guards the SRQ's free WQEs and its tail, and is held only briefly
    engine::shared_receive_queue srq_;
};

} // namespace mlx4
