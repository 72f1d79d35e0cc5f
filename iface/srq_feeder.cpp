// SPDX-License-Identifier: BSD-3-Clause
// Gives SRQ WQEs their buffers.
#include "iface/srq_feeder.h"

#include <algorithm>

namespace mlx4 {
namespace {

constexpr unsigned first_stock = 127;

engine::srq_spec with_depth(engine::srq_spec spec, unsigned depth) noexcept {
    spec.depth = depth;
    return spec;
}

} // namespace

// The tail of the list has a buffer too, but is not posted.
srq_feeder::srq_feeder(interface& iface, const receive_layout& layout, const receive_sizes& sizes,
                       engine::srq_spec where)
    : srq_(iface.adapter().create_srq(with_depth(where, sizes.max_posted))),
      wanted_(std::min(first_stock, sizes.max_posted)), max_posted_(sizes.max_posted),
      payload_size_(layout.payload_size), attention_(iface.signal()),
      pool_(iface, layout, wanted_ + 1, sizes.max_buffers, nullptr) {
    srq_.tail().buffer = segment_for(pool_.take());
    restock();
    pool_.update_am_flags();
    publish();
}

engine::data_seg srq_feeder::segment_for(receive_buffer& buffer) const noexcept {
    return {be32(payload_size_), buffer.lkey,
            be64(reinterpret_cast<uintptr_t>(pool_.payload_of(buffer)))};
}

void srq_feeder::replace_buffer(be16 index) noexcept {
    auto& wqe = srq_.single(index);
    pool_.leave_with_user(reinterpret_cast<void*>(wqe.buffer.address.host()));
    if (receive_buffer* fresh = pool_.get_or_wait()) [[likely]] {
        wqe.buffer = segment_for(*fresh);
        srq_.append(index, wqe.link);
        pool_.update_am_flags();
        return;
    }
    srq_.release(index.host());
    --stock_;
    attention_.raise();
}

void srq_feeder::restock(unsigned wanted) noexcept {
    wanted_ = std::clamp(wanted, wanted_, max_posted_);
    for (; stock_ < wanted_; ++stock_) {
        receive_buffer* buffer = pool_.get_or_wait();
        if (buffer == nullptr) {
            return;
        }
        const be16 index(srq_.take_free().value_or(0)); // there is one for each buffer allowed
        auto& wqe = srq_.single(index);
        wqe.buffer = segment_for(*buffer);
        srq_.append(index, wqe.link);
    }
}

} // namespace mlx4
