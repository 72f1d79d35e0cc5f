// SPDX-License-Identifier: BSD-3-Clause
// The sending end of a link: numbers packets, keeps them until they are acknowledged, and decides
// which to transmit, and which again. reorder_buffer.h is the receiving end.
//
//   acknowledged          unsent                      next_sequence
//        | transmitted ... | waiting for the window ... |
//
// The window doubles each round trip up to a threshold, then grows by one, and halves on loss.
#pragma once

#include "base/invariant.h"
#include "base/lists.h"
#include "protocol/channel/wire.h"

#include <algorithm>

namespace mlx4 {

// All that a window remembers while nothing is in flight.
struct idle_window {
    uint32_t next_sequence;
    uint16_t size;
};

// A Packet has the members `next`, `sequence` and `kind`.
template <typename Packet>
class send_window {
public:
    static constexpr unsigned smallest_size = 4;

    send_window(idle_window idle, unsigned max_size) noexcept
        : next_sequence_(idle.next_sequence), acknowledged_(next_sequence_), size_(idle.size),
          recovery_end_(next_sequence_), repaired_end_(next_sequence_), resent_end_(next_sequence_),
          threshold_(max_size), max_size_(max_size) {}

    idle_window when_idle() const noexcept {
        return {next_sequence_, static_cast<uint16_t>(size_)};
    }

    MLX4_INLINE uint32_t acknowledged() const noexcept { return acknowledged_; }
    MLX4_INLINE unsigned in_flight() const noexcept { return next_sequence_ - acknowledged_; }
    MLX4_INLINE bool is_open() const noexcept { return in_flight() < size_; }
    const fifo<Packet>& packets() const noexcept { return packets_; }

    // Whether the next packet can go at once and need not ask for an acknowledgement.
    MLX4_INLINE bool takes_plain_packet() const noexcept {
        return unsent_ == nullptr && !needs_ack(in_flight() + 1);
    }
    // Numbers a packet that the caller transmits.
    MLX4_INLINE uint32_t add_plain(Packet& item) noexcept {
        const uint32_t sequence = next_sequence_++;
        item.sequence = sequence;
        packets_.push_back(item);
        return sequence;
    }

    // Numbers any packet. True if the caller is to transmit it now, and else it is unsent.
    MLX4_INLINE bool add(Packet& item, bool can_transmit) noexcept {
        add_plain(item);
        if (needs_ack(in_flight())) [[unlikely]] {
            item.kind |= packet_kind::wants_ack;
        }
        if (unsent_ != nullptr) [[unlikely]] {
            return false;
        }
        if (can_transmit && in_flight() <= size_) [[likely]] {
            return true;
        }
        unsent_ = &item;
        return false;
    }

    MLX4_INLINE bool has_packet_to_transmit() const noexcept {
        return unsent_ != nullptr && unsent_->sequence - acknowledged_ < size_;
    }
    // The last of a series asks for the acknowledgement that lets the next series go.
    Packet& take_packet_to_transmit() noexcept {
        MLX4_ASSERT(has_packet_to_transmit());
        Packet& item = *std::exchange(unsent_, unsent_->next);
        if (!has_packet_to_transmit()) {
            item.kind |= packet_kind::wants_ack;
        }
        return item;
    }
    // Whether that packet had been transmitted before.
    bool is_resent(const Packet& item) const noexcept {
        return is_end_of_flight(resent_end_) && precedes(item.sequence, resent_end_);
    }

    // The peer expects `ack` next. Hands each packet before it to `finish`. False if that is no
    // news.
    MLX4_INLINE bool acknowledge(uint32_t ack, auto&& finish) noexcept {
        if (!is_end_of_flight(ack)) {
            return false;
        }
        // A window that was not used says nothing about the path.
        if (in_flight() * 2 >= size_) {
            widen(ack - acknowledged_);
        }
        for (unsigned left = ack - std::exchange(acknowledged_, ack); left > 0; --left) {
            Packet& item = packets_.pop_front();
            MLX4_ASSERT(item.sequence == ack - left);
            if (&item == unsent_) [[unlikely]] {
                unsent_ = item.next;
            }
            finish(item);
        }
        MLX4_ASSERT(packets_.empty() == (in_flight() == 0));
        return true;
    }

    // The peer lacks all from acknowledged() up to `end`. Hands each to `resend`, once however
    // often it is reported. If that answers false, the rest is unsent.
    void repair_gap(uint32_t end, auto&& resend) noexcept {
        if (!is_end_of_flight(end)) {
            return; // an old report
        }
        narrow();
        if (!is_end_of_flight(repaired_end_)) {
            repaired_end_ = acknowledged_;
        }
        for (Packet* item = packets_.front(); item != unsent_ && precedes(item->sequence, end);
             item = item->next) {
            if (precedes(item->sequence, repaired_end_)) {
                continue;
            }
            item->kind |= packet_kind::wants_ack;
            if (!resend(*item)) {
                go_back_to(item);
                return;
            }
            repaired_end_ = item->sequence + 1;
        }
    }

    // The peer has dropped what it did not acknowledge, for want of room.
    void go_back() noexcept { go_back_to(packets_.front()); }

    // Nothing was heard, so the path may be congested.
    void time_out() noexcept {
        narrow();
        size_ = std::min(size_, smallest_size);
        repaired_end_ = acknowledged_;
        go_back();
    }

    // For a link that is lost.
    void abandon(fifo<Packet>& to) noexcept {
        to.take_all_from(packets_);
        unsent_ = nullptr;
        acknowledged_ = next_sequence_;
    }

private:
    MLX4_INLINE bool needs_ack(unsigned count) const noexcept {
        constexpr unsigned period = 32;
        return count % period == 0 || count >= size_;
    }

    // Whether the packet before `end` is in flight. Old numbers fail this even after a wrap.
    MLX4_INLINE bool is_end_of_flight(uint32_t end) const noexcept {
        return end - acknowledged_ - 1 < in_flight();
    }

    void go_back_to(Packet* first) noexcept {
        const uint32_t transmitted_end = unsent_ != nullptr ? unsent_->sequence : next_sequence_;
        if (!is_end_of_flight(resent_end_) || precedes(resent_end_, transmitted_end)) {
            resent_end_ = transmitted_end;
        }
        unsent_ = first;
    }

    void widen(unsigned count) noexcept {
        if (size_ < threshold_) {
            size_ = std::min<unsigned>(size_ + count, threshold_);
        } else if ((growth_ += count) >= size_) {
            growth_ = 0;
            size_ = std::min<unsigned>(size_ + 1, max_size_);
        }
        MLX4_ASSERT(size_ > 0 && size_ <= max_size_);
    }

    // Once for all the losses of one flight.
    void narrow() noexcept {
        if (!is_end_of_flight(recovery_end_)) {
            recovery_end_ = next_sequence_;
            size_ = threshold_ = std::min<unsigned>(std::max(size_ / 2, smallest_size), max_size_);
        }
    }

    fifo<Packet> packets_;     // all that are in flight
    Packet* unsent_ = nullptr; // the first that has to be transmitted, perhaps again
    uint32_t next_sequence_;
    uint32_t acknowledged_;
    unsigned size_;
    uint32_t recovery_end_; // losses before this have already narrowed the window
    uint32_t repaired_end_; // packets before this were resent for a gap
    uint32_t resent_end_;   // unsent packets before this were transmitted once
    uint16_t threshold_;
    uint16_t max_size_;
    uint16_t growth_ = 0; // packets acknowledged since the window last grew by one
};

} // namespace mlx4
