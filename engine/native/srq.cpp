// SPDX-License-Identifier: BSD-3-Clause
// Creates shared receive queues and keeps their lists.
#include "engine/native/srq.h"

#include "engine/error.h"

#include <infiniband/mlx4dv.h>

namespace mlx4::engine {

shared_receive_queue::shared_receive_queue(const ibv_device_attr& limits, const srq_spec& spec)
    : srq_(create_srq(limits, spec)) {
    mlx4dv_srq layout{};
    mlx4dv_obj object{};
    object.srq = {.in = srq_.get(), .out = &layout};
    if (int err = mlx4dv_init_obj(&object, MLX4DV_OBJ_SRQ)) {
        fail_to("locate an SRQ's WQEs", err);
    }
    if (int err = spec.domain != nullptr ? ibv_get_srq_num(srq_.get(), &number_) : 0) {
        fail_to("read an SRQ's number", err);
    }
    base_ = static_cast<std::byte*>(layout.buf.buf);
    record_ = reinterpret_cast<be32*>(layout.db);
    stride_shift_ = layout.wqe_shift;
    slots_ = layout.tail + 1;
    // The adapter starts at WQE 0. libmlx4 has linked each WQE to the next, which makes the
    // others a free list as they stand.
    tail_ = &link_at(0);
    first_free_ = 1;
    free_count_ = slots_ - 1;
}

std::optional<uint16_t> shared_receive_queue::take_free() noexcept {
    if (free_count_ == 0) {
        return std::nullopt;
    }
    const uint16_t index = first_free_;
    first_free_ = link_at(index).next.host();
    --free_count_;
    return index;
}

bool shared_receive_queue::add(local_buffer memory, srq_chain& chain) noexcept {
    const std::optional<uint16_t> free = take_free();
    if (free) {
        single_wqe& wqe = single(be16(*free));
        wqe.buffer = receive_segment(memory);
        chain.append(be16(*free), wqe.link);
    }
    return free.has_value();
}

void shared_receive_queue::release(uint16_t index) noexcept {
    link_at(index).next = be16(first_free_);
    first_free_ = index;
    ++free_count_;
}

std::optional<uint16_t> shared_receive_queue::post(scatter_list list) noexcept {
    const unsigned room = (1U << stride_shift_) / sizeof(data_seg) - 1;
    const auto next = list.size() <= room ? take_free() : std::nullopt;
    if (!next) {
        return std::nullopt;
    }
    const auto index = (reinterpret_cast<std::byte*>(tail_) - base_) >> stride_shift_;
    write_scatter_list(reinterpret_cast<data_seg*>(tail_ + 1), room, list);
    append(be16(*next), link_at(*next));
    return static_cast<uint16_t>(index);
}

} // namespace mlx4::engine
