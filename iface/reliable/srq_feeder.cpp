// SPDX-License-Identifier: BSD-3-Clause
// Gives SRQ WQEs their buffers.
#include "iface/reliable/srq_feeder.h"

#include "base/invariant.h"

#include <algorithm>

namespace mlx4 {
namespace {

constexpr unsigned first_stock = 15;

engine::srq_spec with_depth(engine::srq_spec spec, unsigned depth) noexcept {
    spec.depth = depth;
    return spec;
}

} // namespace

// The tail of the SRQ's list has a buffer too, but is not posted.
srq_feeder::srq_feeder(interface& iface, const receive_layout& layout, const receive_sizes& sizes,
                       engine::srq_spec where)
    : pool_(iface, layout, std::min(first_stock, sizes.max_posted) + 1, sizes.max_buffers, nullptr),
      missing_(std::min(first_stock, sizes.max_posted)), max_posted_(sizes.max_posted),
      payload_size_(layout.payload_size), is_xrc_(where.domain != nullptr),
      srq_(iface.adapter().create_srq(with_depth(where, sizes.max_posted))) {
    srq_.tail().buffer = segment_for(pool_.take());
    restock();
}

engine::data_seg srq_feeder::segment_for(receive_buffer& buffer) const noexcept {
    return {be32(payload_size_), buffer.lkey,
            be64(reinterpret_cast<uintptr_t>(pool_.payload_of(buffer)))};
}

void srq_feeder::add_to(engine::srq_chain& chain, receive_buffer& buffer) noexcept {
    const std::lock_guard guard(lists_);
    const std::optional<uint16_t> free = srq_.take_free();
    MLX4_ASSERT(free.has_value()); // there is one for each buffer allowed
    const be16 index(free.value_or(0));
    auto& wqe = srq_.single(index);
    wqe.buffer = segment_for(buffer);
    chain.append(index, wqe.link);
}

void srq_feeder::post(engine::srq_chain& chain) noexcept {
    const std::lock_guard guard(lists_);
    srq_.append(chain);
    srq_.publish();
}

void srq_feeder::replace_buffer(be16 index) noexcept {
    auto& wqe = srq_.single(index);
    pool_.leave_with_user(reinterpret_cast<void*>(wqe.buffer.address.host()));
    if (receive_buffer* fresh = pool_.get_or_wait()) [[likely]] {
        wqe.buffer = segment_for(*fresh);
        recycled_.append(index, wqe.link);
    } else {
        const std::scoped_lock guard(growing_, lists_);
        srq_.release(index.host());
        ++missing_;
        --stock_;
    }
    pool_.update_am_flags();
}

void srq_feeder::restock() noexcept {
    if (missing_ == 0) {
        return;
    }
    const std::lock_guard guard(growing_);
    unsigned added = 0;
    for (receive_buffer* buffer; added < missing_ && (buffer = pool_.get_or_wait()); ++added) {
        add_to(recycled_, *buffer);
    }
    publish();
    missing_ -= added;
    stock_ += added;
    pool_.update_am_flags();
}

void srq_feeder::grow_to(unsigned wanted, need why) {
    const std::lock_guard guard(growing_);
    const unsigned room = max_posted_ - missing_ - stock();
    if (wanted <= stock() || room == 0) {
        return;
    }
    engine::srq_chain fresh;
    unsigned added = 0;
    for (receive_buffer* buffer = pool_.take_new(std::min(wanted - stock(), room), why);
         buffer != nullptr && added < room; ++added) {
        add_to(fresh, *std::exchange(buffer, buffer->next));
    }
    if (added > 0) {
        post(fresh);
        stock_ += added;
    }
}

} // namespace mlx4
