// SPDX-License-Identifier: BSD-3-Clause
// The receiving end of a link: lets numbered packets through once and in order, and keeps those
// that come beyond a gap. send_window.h is the sending end.
#pragma once

#include "base/invariant.h"
#include "engine/compiler.h"
#include "protocol/channel/wire.h"

#include <utility>

namespace mlx4 {

enum class arrival : uint8_t {
    in_order,
    early,    // worth storing
    unwanted, // a duplicate, too far ahead, or behind a refused packet
};

// A Buffer has the members `next` and `sequence`.
template <typename Buffer>
class reorder_buffer {
public:
    static constexpr unsigned farthest = 4096; // the largest window

    explicit reorder_buffer(uint32_t expected) noexcept : expected_(expected) {}

    // The number of the next packet, which is also the acknowledgement.
    MLX4_INLINE uint32_t expected() const noexcept { return expected_; }
    MLX4_INLINE bool has_gap() const noexcept { return early_ != nullptr; }
    uint32_t end_of_gap() const noexcept { return early_->sequence; }
    bool has_refused() const noexcept { return has_refused_; }

    arrival classify(uint32_t sequence) const noexcept {
        if (sequence == expected_) {
            return arrival::in_order;
        }
        const Buffer* stored = early_;
        while (stored != nullptr && stored->sequence != sequence) {
            stored = stored->next;
        }
        return has_refused_ || stored != nullptr || sequence - expected_ > farthest
                   ? arrival::unwanted
                   : arrival::early;
    }

    // Counts the packet that is in order. That comes before its delivery, so that a reply from the
    // handler acknowledges it.
    MLX4_INLINE void accept() noexcept { ++expected_; }

    // Takes accept() back. What is stored goes to `release`, since it will all be sent again.
    void refuse(auto&& release) noexcept {
        --expected_;
        has_refused_ = true;
        clear(release);
    }
    // True if the sender should be invited to try again.
    bool resume() noexcept { return std::exchange(has_refused_, false); }

    // True if it shortens the gap, or opens it: the sender should hear of that.
    bool store(Buffer& buffer) noexcept {
        MLX4_ASSERT(classify(buffer.sequence) == arrival::early);
        Buffer** place = &early_;
        while (*place != nullptr && precedes((*place)->sequence, buffer.sequence)) {
            place = &(*place)->next;
        }
        buffer.next = std::exchange(*place, &buffer);
        return early_ == &buffer;
    }

    // Accepts a stored packet whose turn has come. Null if there is none.
    Buffer* accept_stored() noexcept {
        MLX4_ASSERT(early_ == nullptr || !precedes(early_->sequence, expected_));
        if (early_ == nullptr || early_->sequence != expected_) {
            return nullptr;
        }
        accept();
        return std::exchange(early_, early_->next);
    }

    void clear(auto&& release) noexcept {
        while (early_ != nullptr) {
            release(*std::exchange(early_, early_->next));
        }
    }

private:
    Buffer* early_ = nullptr; // in order
    uint32_t expected_;
    bool has_refused_ = false;
};

} // namespace mlx4
