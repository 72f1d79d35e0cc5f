// SPDX-License-Identifier: BSD-3-Clause
// The receive ring of one QP. The adapter uses its WQEs in order, and learns of new ones from a
// record in memory.
#pragma once

#include "engine/barrier.h"
#include "engine/wqe.h"

#include <infiniband/verbs.h>

#include <span>

namespace mlx4::engine {

using scatter_list = std::span<const ibv_sge>;

// Fills a receive WQE of `room` segments, and ends a shorter list with the terminator.
void write_scatter_list(data_seg* segments, unsigned room, scatter_list list) noexcept;

class receive_ring {
public:
    receive_ring() = default;
    explicit receive_ring(ibv_qp* qp);

    // Starts over, after the QP went through RESET.
    void restart() noexcept { head_ = tail_ = 0; }

    unsigned capacity() const noexcept { return slots_; }
    unsigned posted() const noexcept { return head_ - tail_; }
    unsigned max_segments() const noexcept { return stride_segments_; }

    // Writes one WQE, which the adapter sees after publish(). Refuses if the ring is full or the
    // list too long.
    [[nodiscard]] bool post(scatter_list list) noexcept;

    // The same with no checks, for a ring whose WQEs are one segment.
    MLX4_INLINE void post_single(const data_seg& segment) noexcept {
        base_[head_++ & (slots_ - 1)] = segment;
    }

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
    // The same for a ring whose WQEs are one segment.
    MLX4_INLINE const data_seg& single(unsigned index) const noexcept { return base_[index]; }

private:
    data_seg* base_ = nullptr;
    be32* record_ = nullptr;
    unsigned head_ = 0;
    unsigned tail_ = 0;
    unsigned slots_ = 0;
    unsigned stride_segments_ = 0;
};

} // namespace mlx4::engine
