// SPDX-License-Identifier: BSD-3-Clause
// Creates completion queues, arms them and cleans them.
#include "engine/native/cq.h"

#include "engine/error.h"

namespace mlx4::engine {
namespace {

// Only the 64-byte entry keeps its content in the second half.
std::byte* first_entry_of(const mlx4dv_cq& layout) noexcept {
    return static_cast<std::byte*>(layout.buf.buf) + (layout.cqe_size == 64 ? sizeof(cqe) : 0);
}

} // namespace

completion_queue::completion_queue(ibv_context* context, unsigned entries,
                                   ibv_comp_channel* channel)
    : cq_(create_cq(context, entries, channel)) {
    mlx4dv_obj object{};
    layout_.comp_mask = MLX4DV_CQ_MASK_UAR;
    object.cq = {.in = cq_.get(), .out = &layout_};
    if (int err = mlx4dv_init_obj(&object, MLX4DV_OBJ_CQ)) {
        fail_to("locate a CQ's entries", err);
    }
    first_ = first_entry_of(layout_);
}

unsigned completion_queue::unread_receives(std::optional<uint32_t> srqn) const noexcept {
    const uint32_t first = published();
    unsigned count = 0;
    for (uint32_t index = first; index - first < layout_.cqe_cnt; ++index) {
        const cqe* const entry = written_entry(index);
        if (entry == nullptr) {
            break;
        }
        order_dma_reads();
        if ((__atomic_load_n(&entry->owner_opcode, __ATOMIC_RELAXED) & cqe::send_side) == 0 &&
            (!srqn || (load_shared(entry->grh_path_source).host() & number_mask) == *srqn)) {
            ++count;
        }
    }
    return count;
}

cq_reader::cq_reader(const mlx4dv_cq& layout) noexcept {
    stride_ = layout.cqe_size;
    stride_shift_ = std::countr_zero(stride_);
    entries_ = layout.cqe_cnt;
    cqn_ = layout.cqn;
    first_ = first_entry_of(layout);
    next_ = reinterpret_cast<const cqe*>(first_);
    end_ = reinterpret_cast<const cqe*>(first_ + entries_ * stride_);
    consumer_record_ = reinterpret_cast<be32*>(layout.set_ci_db);
    arm_record_ = reinterpret_cast<be32*>(layout.arm_db);
    doorbell_ = reinterpret_cast<be64*>(static_cast<std::byte*>(layout.cq_uar) + MLX4_CQ_DOORBELL);
}

cqe& cq_reader::entry_at(unsigned distance) const noexcept {
    return *reinterpret_cast<cqe*>(first_ + ((index() + distance) & (entries_ - 1)) * stride_);
}

const cqe* cq_reader::look_ahead(unsigned distance) const noexcept {
    if (distance >= entries_) {
        return nullptr;
    }
    const cqe& entry = entry_at(distance);
    if (!is_ours(entry, ((index() + distance) & entries_) != 0 ? cqe::owner : 0)) {
        return nullptr;
    }
    order_dma_reads();
    return &entry;
}

// Rule: the owner bit belongs to the slot's lap, not to the entry.
void cq_reader::move_entry(unsigned from, unsigned to) noexcept {
    cqe& target = entry_at(to);
    cqe moved = entry_at(from);
    moved.owner_opcode = (moved.owner_opcode & ~cqe::owner) | (target.owner_opcode & cqe::owner);
    // Word by word, since another thread may be counting the unread entries.
    auto* word = reinterpret_cast<be32*>(&target);
    for (const be32 value : std::bit_cast<std::array<be32, sizeof(cqe) / sizeof(be32)>>(moved)) {
        store_shared(*word++, value);
    }
}

void cq_reader::skip(unsigned count) noexcept {
    if (count == 0) {
        return;
    }
    while (count-- > 0) {
        take();
    }
    order_dma_writes();
    publish();
}

void cq_reader::arm(wake_on condition, unsigned events_taken) noexcept {
    constexpr unsigned sequence_shift = 28;
    const uint32_t command =
        ((events_taken + 1) & 3U) << sequence_shift | static_cast<uint32_t>(condition);
    const uint32_t consumer = index() & number_mask;
    store_once(*arm_record_, be32(command | consumer));
    order_dma_writes_before_mmio();
    store_to_register(*doorbell_, be64(static_cast<uint64_t>(command | cqn_) << 32 | consumer));
    // The caller's next look at the CQ must not be answered from before the doorbell.
    __sync_synchronize();
}

} // namespace mlx4::engine
