// SPDX-License-Identifier: BSD-3-Clause
// The writer's changes of state.
#include "protocol/eager_ring.h"

#include <utility>

namespace mlx4 {

void ring_writer::on_status(const control::ring_status& status) noexcept {
    const uint32_t size = status.size.host();
    bool must_release = status.is_recalled.host() != 0;
    if (state_ == state::none && precedes(serial_, status.serial.host())) {
        serial_ = status.serial.host();
        address_ = status.address.host();
        rkey_ = status.rkey;
        segment_size_ = size / 2;
        longest_ = eager_ring::longest_in(size);
        entered_ = read_ = 0;
        has_answered_ = false;
        state_ = state::offered;
        must_release |=
            size < eager_ring::least_size || size > eager_ring::most_size || size % 16 != 0;
    }
    if (must_release && state_ != state::none && status.serial.host() == serial_) {
        state_ = state::recalled;
        room_ = -1;
    }
    on_room(status.serial.host(), status.segments_read.host());
}

void ring_writer::on_room(uint32_t serial, uint32_t segments_read) noexcept {
    if (state_ == state::open && serial == serial_ && segments_read - read_ <= entered_ - read_) {
        read_ = segments_read;
        if (!has_room()) {
            enter_next_segment();
        }
    }
}

control::kind ring_writer::take_answer() noexcept {
    MLX4_ASSERT(owes_answer());
    if (!std::exchange(has_answered_, true)) {
        sends_ = 0;
    }
    if (state_ == state::recalled) {
        state_ = state::none;
        return control::kind::ring_released;
    }
    state_ = state::open;
    enter_next_segment();
    return control::kind::ring_accepted;
}

void ring_writer::enter_next_segment() noexcept {
    MLX4_ASSERT(is_full());
    if (entered_ - read_ < 2) {
        const unsigned least_room = eager_ring::least_room(2 * segment_size_);
        origin_ =
            address_ + uint64_t{segment_size_} * (entered_++ % 2) + least_room - eager_ring::lead;
        room_ = segment_size_ - least_room;
    }
}

} // namespace mlx4
