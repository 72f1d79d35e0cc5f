// SPDX-License-Identifier: BSD-3-Clause
// A shared receive queue, plain or XRC.
//
// Its WQEs form a linked list that the adapter follows. The last one, the tail, is never posted,
// so that the link of a posted WQE is final: linking a WQE behind the tail is what posts the tail.
#pragma once

#include "engine/native/completion.h"
#include "engine/native/receive_wq.h"
#include "engine/objects.h"

#include <optional>
#include <utility>

namespace mlx4::engine {

// WQEs that are linked to each other, but not to their queue yet.
class srq_chain {
public:
    srq_chain() = default;
    srq_chain(const srq_chain&) = delete;
    srq_chain& operator=(const srq_chain&) = delete;

    bool empty() const noexcept { return count_ == 0; }

    MLX4_INLINE void append(be16 index, srq_link_seg& link) noexcept {
        last_->next = index;
        last_ = &link;
        ++count_;
    }

private:
    friend class shared_receive_queue;

    srq_link_seg* last_ = &head_;
    unsigned count_ = 0;
    srq_link_seg head_{};
};

class shared_receive_queue {
public:
    shared_receive_queue() = default;
    shared_receive_queue(const ibv_device_attr& limits, const srq_spec& spec);

    ibv_srq* get() const noexcept { return srq_.get(); }
    uint32_t number() const noexcept { return number_; }   // XRC only
    uint16_t counter() const noexcept { return counter_; } // of all WQEs ever posted
    unsigned capacity() const noexcept { return slots_ - 1; }

    // Writes one WQE, which the adapter sees after publish(), and returns the index that its CQE
    // will name. Refuses if the queue is full or the list too long.
    [[nodiscard]] std::optional<uint16_t> post(scatter_list list) noexcept;
    // Frees a WQE whose CQE has come or was cleaned away.
    void release(uint16_t index) noexcept;

    // Rule: the WQEs and their links are in memory before the count that covers them.
    MLX4_INLINE void publish() noexcept {
        order_dma_writes();
        store_once(*record_, be32(counter_));
    }

    // Asks for one event when fewer than `limit` WQEs are left.
    void arm_limit(unsigned limit) { arm_srq_limit(get(), limit, capacity()); }

    // A faster way, for queues of one segment and not to be mixed with post(): every WQE keeps its
    // buffer, the tail too, and goes round and round.
    struct single_wqe {
        srq_link_seg link;
        data_seg buffer;
    };

    MLX4_INLINE single_wqe& single(be16 index) const noexcept {
        return reinterpret_cast<single_wqe*>(base_)[index.host()];
    }
    single_wqe& tail() const noexcept { return *reinterpret_cast<single_wqe*>(tail_); }

    MLX4_INLINE void append(be16 index, srq_link_seg& link) noexcept {
        tail_->next = index;
        tail_ = &link;
        ++counter_;
    }

    // Empties the chain, which must have a WQE.
    void append(srq_chain& chain) noexcept {
        tail_->next = chain.head_.next;
        tail_ = std::exchange(chain.last_, &chain.head_);
        counter_ += std::exchange(chain.count_, 0);
    }

    // A WQE that is in no list. Empty if the queue is full.
    std::optional<uint16_t> take_free() noexcept;

    // That way as the transports see it. A slot is the place of one buffer.
    class slot {
    public:
        MLX4_INLINE std::byte* address() const noexcept {
            return reinterpret_cast<std::byte*>(wqe_.buffer.address.host());
        }
        void set_buffer(local_buffer memory) const noexcept {
            wqe_.buffer = receive_segment(memory);
        }
        // Has it posted again with `chain`. `entry` is the completion that named it.
        MLX4_INLINE void recycle(completion entry, srq_chain& chain) const noexcept {
            chain.append(entry.entry().wqe_index, wqe_.link);
        }

    private:
        friend class shared_receive_queue;
        MLX4_INLINE explicit slot(single_wqe& wqe) noexcept : wqe_(wqe) {}

        single_wqe& wqe_;
    };

    MLX4_INLINE slot slot_of(completion entry) const noexcept {
        return slot(single(entry.entry().wqe_index));
    }
    // The queue holds one buffer that is not posted. It must get that before any other.
    void set_spare(local_buffer memory) const noexcept { slot(tail()).set_buffer(memory); }
    // Gives a free slot its buffer, and has it posted with `chain`. False if there is none.
    bool add(local_buffer memory, srq_chain& chain) noexcept;
    // Frees a slot whose buffer does not come back.
    void release(completion entry) noexcept { release(entry.request_index()); }

private:
    srq_link_seg& link_at(uint16_t index) const noexcept {
        return *reinterpret_cast<srq_link_seg*>(base_ + (size_t{index} << stride_shift_));
    }

    std::byte* base_ = nullptr;
    srq_link_seg* tail_ = nullptr;
    be32* record_ = nullptr;
    uint16_t counter_ = 0;
    uint16_t first_free_ = 0;
    unsigned free_count_ = 0;
    unsigned slots_ = 0;
    unsigned stride_shift_ = 0;
    uint32_t number_ = 0;
    srq_ptr srq_;
};

} // namespace mlx4::engine
