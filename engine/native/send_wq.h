// SPDX-License-Identifier: BSD-3-Clause
// The send queue of one QP: ownership, stamps, headroom and the doorbell.
//
// Software owns the head and the adapter the slots from the tail up to it. Indexes are the
// adapter's own 16-bit counters, and wrap. A WQE takes one slot whatever its length.
#pragma once

#include "engine/barrier.h"
#include "engine/native/blueflame.h"
#include "engine/native/segments.h"
#include "engine/native/wqe.h"

#include <infiniband/verbs.h>

#include <climits>

namespace mlx4::engine {

class send_wq {
public:
    send_wq() = default;
    // The QP must have left RESET through bind_to_port().
    explicit send_wq(ibv_qp* qp);

    // Starts over, after the QP went through RESET and bind_to_port().
    void restart() noexcept;

    unsigned stride() const noexcept { return 1U << stride_shift_; }
    unsigned slots() const noexcept { return slots_; }
    unsigned capacity() const noexcept { return slots_ - headroom_; }
    unsigned outstanding() const noexcept { return static_cast<uint16_t>(head() - tail_); }
    unsigned room() const noexcept { return capacity() - outstanding(); }
    uint16_t head() const noexcept { return lap_counter_ >> ctrl_seg::counter_shift; }
    uint16_t tail() const noexcept { return tail_; }
    uint32_t qpn() const noexcept { return qpn_.host() >> ctrl_seg::qpn_shift; }

    bool is_outstanding(uint16_t index) const noexcept {
        return static_cast<uint16_t>(index - tail_) < outstanding();
    }

    std::byte* slot(uint16_t index) const noexcept {
        return base_ + (static_cast<size_t>(index & (slots_ - 1)) << stride_shift_);
    }
    std::byte* next_slot() const noexcept { return next_; }

    // Stamps the headroom that the next `posts` WQEs need; `posts` is at most room().
    MLX4_INLINE void prepare(unsigned posts) noexcept {
        const uint16_t wanted = head() + posts + headroom_;
        if (const auto missing = static_cast<int16_t>(wanted - stamped_); missing > 0) {
            unstamped_[0] != 0 ? stamp(missing) : void(stamped_ += missing);
        }
    }

    // How many WQEs hand_over_within_lap() may post before hand_over() has to turn the lap.
    unsigned left_in_lap() const noexcept { return slots_ - 1 - (head() & (slots_ - 1)); }

    // Must accompany every WQE of more than one chunk, which overwrites stamps.
    MLX4_INLINE void note_long_wqe(unsigned chunks) noexcept {
        unstamped_[0] = whole_lap;
        if (chunks > 2) {
            unstamped_[1] = whole_lap;
        }
    }

    // A BlueFlame push needs the QP's number in the control segment's second word. Every slot
    // has it from the start, so a writer that leaves it there needs only write_size().
    MLX4_INLINE be32 qpn_and_size(unsigned units) const noexcept {
        return qpn_ | be32::from_last_byte(units);
    }
    MLX4_INLINE static void write_size(std::byte* wqe, unsigned units) noexcept {
        wqe[offsetof(ctrl_seg, srqn_flags) - 1] = static_cast<std::byte>(units);
    }

    // Rule: the adapter may run a WQE the moment it owns it, so ownership is written last.
    template <unsigned Stride>
    MLX4_INLINE void hand_over_within_lap(std::byte* wqe, opcode op) noexcept {
        flip_owner(wqe, op);
        next_ += Stride;
    }

    void hand_over(opcode op) noexcept {
        flip_owner(next_, op);
        next_ += stride();
        if ((head() & (slots_ - 1)) == 0) {
            turn_lap();
        }
    }

    // Rule: whatever a doorbell announces is in memory before the adapter hears it.
    MLX4_INLINE void ring_doorbell() const noexcept {
        order_dma_writes_before_mmio();
        store_to_register(*doorbell_, qpn_);
    }

    // Tells the adapter of the one WQE just handed over, the fastest way there is.
    MLX4_INLINE void announce(blueflame& reg, const std::byte* wqe,
                              unsigned chunks) const noexcept {
        if (reg) [[likely]] {
            reg.push(wqe, chunks);
        } else {
            ring_doorbell();
        }
    }

    // A send CQE retires its own WQE and all before it. Returns how many that was.
    MLX4_INLINE unsigned retire_through(uint16_t index) noexcept {
        const uint16_t retired = index + 1 - tail_;
        tail_ = index + 1;
        return retired;
    }

private:
    static constexpr unsigned whole_lap = UINT_MAX; // cheaper to store than the number of slots

    MLX4_INLINE void flip_owner(std::byte* wqe, opcode op) noexcept {
        order_dma_writes();
        store_once(segment_at<ctrl_seg>(wqe, 0).owner_opcode,
                   be32(lap_counter_ + static_cast<uint32_t>(op)));
        forget_memory();
        lap_counter_ += 1U << ctrl_seg::counter_shift;
    }

    void turn_lap() noexcept;
    void stamp(unsigned count) noexcept;

    std::byte* next_ = nullptr;
    uint32_t lap_counter_ = 0; // the next WQE's first word, less the opcode
    be32 qpn_{0};
    uint16_t tail_ = 0;
    uint16_t slots_ = 0;
    uint16_t headroom_ = 0;
    uint16_t stamped_ = 0; // slots from the head up to here are invalid to a prefetch
    // How many slots from there on may have lost their second chunk's stamp, and a later one's.
    std::array<unsigned, 2> unstamped_{};
    uint8_t stride_shift_ = 0;
    std::byte* base_ = nullptr;
    be32* doorbell_ = nullptr;
};

} // namespace mlx4::engine
