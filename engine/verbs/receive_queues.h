// SPDX-License-Identifier: BSD-3-Clause
// The receive queue of a QP, and the shared one. Both remember their buffers, since a completion
// names only a wr_id. native/receive_wq.h and native/srq.h describe the interfaces.
#pragma once

#include "engine/objects.h"
#include "engine/request.h"
#include "engine/verbs/completion.h"

#include <utility>
#include <vector>

namespace mlx4::engine {

class posted_buffer {
public:
    posted_buffer() = default;
    explicit posted_buffer(local_buffer memory) noexcept
        : piece_{reinterpret_cast<uintptr_t>(memory.address), memory.length, memory.key.host()} {}

    std::byte* address() const noexcept { return reinterpret_cast<std::byte*>(piece_.addr); }
    ibv_sge& piece() noexcept { return piece_; }

private:
    ibv_sge piece_{};
};

class receive_wq {
public:
    using buffer = posted_buffer;

    receive_wq() = default;
    receive_wq(ibv_qp* qp, unsigned depth) : qp_(qp), buffers_(std::bit_ceil(depth)) {}

    void restart() noexcept { head_ = published_ = tail_ = 0; }
    unsigned posted() const noexcept { return head_ - tail_; }

    void post(const buffer& empty) noexcept { at(head_++) = empty; }
    buffer take() noexcept { return at(tail_++); }
    void publish() noexcept;

private:
    buffer& at(unsigned count) noexcept { return buffers_[count & (buffers_.size() - 1)]; }

    ibv_qp* qp_ = nullptr;
    std::vector<buffer> buffers_;
    unsigned head_ = 0;
    unsigned published_ = 0;
    unsigned tail_ = 0;
};

// A stack of an SRQ's slots that are not posted.
class srq_chain {
public:
    bool empty() const noexcept { return top_ == nullptr; }

private:
    friend class shared_receive_queue;

    struct link {
        posted_buffer buffer;
        link* next = nullptr;
    };

    void push(link& slot) noexcept { slot.next = std::exchange(top_, &slot); }
    link& pop() noexcept { return *std::exchange(top_, top_->next); }

    link* top_ = nullptr;
};

class shared_receive_queue {
public:
    shared_receive_queue(const ibv_device_attr& limits, const srq_spec& spec);

    ibv_srq* get() const noexcept { return srq_.get(); }
    uint32_t number() const noexcept { only_for_xrc(); }
    void arm_limit(unsigned limit) { arm_srq_limit(get(), limit, slots_.size()); }

    class slot {
    public:
        std::byte* address() const noexcept { return link_.buffer.address(); }
        void set_buffer(local_buffer memory) const noexcept {
            link_.buffer = posted_buffer(memory);
        }
        void recycle(completion, srq_chain& chain) const noexcept { chain.push(link_); }

    private:
        friend class shared_receive_queue;
        explicit slot(srq_chain::link& link) noexcept : link_(link) {}

        srq_chain::link& link_;
    };

    slot slot_of(completion entry) noexcept { return slot(slots_[entry.id_]); }
    // Every slot can be posted here, so the spare buffer stays unused.
    void set_spare(local_buffer) const noexcept {}
    bool add(local_buffer memory, srq_chain& chain) noexcept;
    void release(completion entry) noexcept { free_.push(slots_[entry.id_]); }

    // Posts the chain's slots, which leaves nothing for publish().
    void append(srq_chain& chain) noexcept;
    void publish() noexcept {}

private:
    srq_ptr srq_;
    std::vector<srq_chain::link> slots_; // by wr_id
    srq_chain free_;
};

} // namespace mlx4::engine
