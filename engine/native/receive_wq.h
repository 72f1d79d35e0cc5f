// SPDX-License-Identifier: BSD-3-Clause
// The receive queue of one QP. The adapter uses its WQEs in order, and learns of new ones from a
// record in memory.
#pragma once

#include "engine/native/request_parts.h"

#include <infiniband/verbs.h>

#include <span>

namespace mlx4::engine {

using scatter_list = std::span<const ibv_sge>;

// Fills a receive WQE of `room` segments, and ends a shorter list with the terminator.
void write_scatter_list(data_seg* segments, unsigned room, scatter_list list) noexcept;

MLX4_INLINE data_seg receive_segment(local_buffer memory) noexcept {
    return {be32(memory.length), memory.key, be64(reinterpret_cast<uintptr_t>(memory.address))};
}

class receive_wq {
public:
    receive_wq() = default;
    explicit receive_wq(ibv_qp* qp);
    // For a QP that was created with this receive_depth.
    receive_wq(ibv_qp* qp, unsigned /*depth*/) : receive_wq(qp) {}

    // Starts over, after the QP went through RESET.
    void restart() noexcept { head_ = tail_ = 0; }

    unsigned capacity() const noexcept { return slots_; }
    unsigned posted() const noexcept { return head_ - tail_; }
    unsigned max_segments() const noexcept { return stride_segments_; }

    // Writes one WQE, which the adapter sees after publish(). Refuses if the queue is full or the
    // list too long.
    [[nodiscard]] bool post(scatter_list list) noexcept;

    // The same with no checks, for a queue whose WQEs are one segment.
    MLX4_INLINE void post_single(const data_seg& segment) noexcept {
        base_[head_++ & (slots_ - 1)] = segment;
    }

    // Such a queue's buffers, as the transports see them.
    class buffer {
    public:
        MLX4_INLINE explicit buffer(local_buffer memory) noexcept
            : segment_(receive_segment(memory)) {}
        MLX4_INLINE std::byte* address() const noexcept {
            return reinterpret_cast<std::byte*>(segment_.address.host());
        }

    private:
        friend class receive_wq;
        MLX4_INLINE explicit buffer(const data_seg& segment) noexcept : segment_(segment) {}

        data_seg segment_;
    };
    MLX4_INLINE void post(const buffer& empty) noexcept { post_single(empty.segment_); }
    // The oldest, for which a completion has come.
    MLX4_INLINE buffer take() noexcept { return buffer(base_[complete()]); }

    // Rule: the WQEs are in memory before the count that covers them.
    MLX4_INLINE void publish() noexcept {
        order_dma_writes();
        store_once(*record_, be32(static_cast<uint16_t>(head_)));
    }

    // Retires the oldest WQE, for which a CQE has come, and returns its index.
    MLX4_INLINE unsigned complete() noexcept { return tail_++ & (slots_ - 1); }

    // A retired WQE, until the slot is posted again. After an inline receive it holds the message.
    MLX4_INLINE const data_seg* wqe(unsigned index) const noexcept {
        return base_ + static_cast<size_t>(index) * stride_segments_;
    }

private:
    data_seg* base_ = nullptr;
    be32* record_ = nullptr;
    unsigned head_ = 0;
    unsigned tail_ = 0;
    unsigned slots_ = 0;
    unsigned stride_segments_ = 0;
};

} // namespace mlx4::engine
