// SPDX-License-Identifier: BSD-3-Clause
// The send queue's rare work: setting up, turning a lap, stamping.
#include "engine/native/send_wq.h"

#include "engine/native/qp_layout.h"

namespace mlx4::engine {

send_wq::send_wq(ibv_qp* qp) {
    const mlx4dv_qp layout = layout_of(qp);
    qpn_ = be32::from_raw(layout.doorbell_qpn);
    slots_ = layout.sq.wqe_cnt;
    stride_shift_ = layout.sq.wqe_shift;
    headroom_ = headroom_for(stride());
    base_ = static_cast<std::byte*>(layout.buf.buf) + layout.sq.offset;
    doorbell_ = reinterpret_cast<be32*>(layout.sdb);
    restart();
}

void send_wq::restart() noexcept {
    next_ = base_;
    lap_counter_ = 0;
    tail_ = 0;
    stamped_ = slots_; // by bind_to_port()
    unstamped_ = {};
    for (unsigned index = 0; index < slots_; ++index) {
        segment_at<ctrl_seg>(slot(index), 0).qpn_size = qpn_;
    }
}

void send_wq::turn_lap() noexcept {
    const uint32_t owner = (lap_counter_ ^ ctrl_seg::owner) & ctrl_seg::owner;
    lap_counter_ = owner | static_cast<uint32_t>(head()) << ctrl_seg::counter_shift;
    next_ = base_;
}

void send_wq::stamp(unsigned count) noexcept {
    const size_t step = stride();
    const auto stamp_each = [step](std::byte* chunk, unsigned slots) MLX4_INLINE_LAMBDA {
#pragma GCC unroll 8
        for (; slots > 0; --slots, chunk += step) {
            store_once(segment_at<be32>(chunk, 0), be32(chunk_stamp));
        }
    };
    const unsigned until_wrap = slots_ - (stamped_ & (slots_ - 1));
    for (size_t offset = wqe_chunk; offset < step; offset += wqe_chunk) {
        const unsigned dirty = std::min(count, unstamped_[offset > wqe_chunk ? 1 : 0]);
        if (dirty == 0) {
            break;
        }
        stamp_each(slot(stamped_) + offset, std::min(dirty, until_wrap));
        if (dirty > until_wrap) {
            stamp_each(base_ + offset, dirty - until_wrap);
        }
    }
    for (unsigned& left : unstamped_) {
        left = std::clamp<unsigned>(left, count, slots_) - count;
    }
    stamped_ += count;
}

} // namespace mlx4::engine
