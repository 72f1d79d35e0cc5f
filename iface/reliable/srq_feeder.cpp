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

// The SRQ holds one spare buffer, which is not posted.
srq_feeder::srq_feeder(interface& iface, const receive_layout& layout, const receive_sizes& sizes,
                       engine::srq_spec where, unsigned wish)
    : pool_(iface, layout, std::min(first_stock, sizes.max_posted) + 1, sizes.max_buffers, nullptr,
            std::min(wish, sizes.max_posted) + 1),
      missing_(std::min(std::max(first_stock, std::min(wish, pool_.size() - 2)), sizes.max_posted)),
      max_posted_(sizes.max_posted), payload_size_(layout.payload_size),
      is_xrc_(where.domain != nullptr),
      srq_(iface.adapter().create_srq(with_depth(where, sizes.max_posted))) {
    srq_.set_spare(memory_of(pool_.take()));
    restock();
}

engine::local_buffer srq_feeder::memory_of(receive_buffer& buffer) const noexcept {
    return {pool_.payload_of(buffer), payload_size_, buffer.lkey};
}

void srq_feeder::add_to(engine::srq_chain& chain, receive_buffer& buffer) noexcept {
    const std::lock_guard guard(lists_);
    [[maybe_unused]] const bool had_slot = srq_.add(memory_of(buffer), chain);
    MLX4_ASSERT(had_slot); // there is one for each buffer allowed
}

void srq_feeder::post(engine::srq_chain& chain) noexcept {
    const std::lock_guard guard(lists_);
    srq_.append(chain);
    srq_.publish();
}

void srq_feeder::replace_buffer(engine::completion entry) noexcept {
    const auto slot = srq_.slot_of(entry);
    pool_.leave_with_user(slot.address());
    if (receive_buffer* fresh = pool_.get_or_wait()) [[likely]] {
        slot.set_buffer(memory_of(*fresh));
        slot.recycle(entry, recycled_);
    } else {
        const std::scoped_lock guard(growing_, lists_);
        srq_.release(entry);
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

void srq_feeder::grow_to(unsigned wanted, need why, bool may_round_up) {
    const std::lock_guard guard(growing_);
    const unsigned room = max_posted_ - missing_ - stock();
    if (wanted <= stock() || room == 0) {
        return;
    }
    engine::srq_chain fresh;
    unsigned added = 0;
    for (receive_buffer* buffer =
             pool_.take_new(std::min(wanted - stock(), room), why, may_round_up ? room : 0);
         buffer != nullptr && added < room; ++added) {
        add_to(fresh, *std::exchange(buffer, buffer->next));
    }
    if (added > 0) {
        post(fresh);
        stock_ += added;
    }
}

} // namespace mlx4
