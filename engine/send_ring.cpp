// SPDX-License-Identifier: BSD-3-Clause
// The send ring's rare work: setting up, turning a lap, stamping.
#include "engine/send_ring.h"

#include "engine/qp.h"

namespace mlx4::engine {

send_ring::send_ring(ibv_qp* qp) {
    const mlx4dv_qp layout = layout_of(qp);
    qpn_ = be32::from_raw(layout.doorbell_qpn);
    slots_ = layout.sq.wqe_cnt;
    stride_shift_ = layout.sq.wqe_shift;
    headroom_ = headroom_for(stride());
    base_ = static_cast<std::byte*>(layout.buf.buf) + layout.sq.offset;
    doorbell_ = reinterpret_cast<be32*>(layout.sdb);
    restart();
}

void send_ring::restart() noexcept {
    next_ = base_;
    lap_counter_ = 0;
    tail_ = 0;
    // libmlx4 has set the owner bits, but at the largest stride it stamps nothing.
    stamped_ = 0;
    unstamped_ = slots_;
    stamp(slots_);
}

void send_ring::turn_lap() noexcept {
    const uint32_t owner = (lap_counter_ ^ ctrl_seg::owner) & ctrl_seg::owner;
    lap_counter_ = owner | static_cast<uint32_t>(head()) << ctrl_seg::counter_shift;
    next_ = base_;
}

void send_ring::stamp(unsigned count) noexcept {
    const unsigned dirty = std::min<unsigned>(count, unstamped_);
    const size_t stride_bytes = stride();
    const size_t ring_mask = slots_ * stride_bytes - 1;
    std::byte* const base = base_;
    for (size_t chunk = wqe_chunk; dirty > 0 && chunk < stride_bytes; chunk += wqe_chunk) {
        size_t offset = stamped_ * stride_bytes + chunk;
#pragma GCC unroll 4
        for (unsigned i = 0; i < dirty; ++i, offset += stride_bytes) {
            store_once(segment_at<be32>(base, offset & ring_mask), be32(chunk_stamp));
        }
    }
    unstamped_ -= dirty;
    stamped_ += count;
}

} // namespace mlx4::engine
