// SPDX-License-Identifier: BSD-3-Clause
// Sets up a receive queue and writes scatter lists.
#include "engine/native/receive_wq.h"

#include "engine/native/qp_layout.h"

namespace mlx4::engine {

void write_scatter_list(data_seg* segments, unsigned room, scatter_list list) noexcept {
    for (const ibv_sge& piece : list) {
        *segments++ = {be32(piece.length), be32(piece.lkey), be64(piece.addr)};
    }
    if (list.size() < room) {
        *segments = {be32(0), be32(terminator_lkey), be64(0)};
    }
}

receive_wq::receive_wq(ibv_qp* qp) {
    const mlx4dv_qp layout = layout_of(qp);
    base_ = reinterpret_cast<data_seg*>(static_cast<std::byte*>(layout.buf.buf) + layout.rq.offset);
    record_ = reinterpret_cast<be32*>(layout.rdb);
    slots_ = layout.rq.wqe_cnt;
    stride_segments_ = (1U << layout.rq.wqe_shift) / sizeof(data_seg);
}

bool receive_wq::post(scatter_list list) noexcept {
    if (posted() == slots_ || list.size() > stride_segments_) {
        return false;
    }
    write_scatter_list(base_ + static_cast<size_t>(head_++ & (slots_ - 1)) * stride_segments_,
                       stride_segments_, list);
    return true;
}

} // namespace mlx4::engine
