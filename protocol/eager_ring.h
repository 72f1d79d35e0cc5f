// SPDX-License-Identifier: BSD-3-Clause
// The eager ring, both ends: a sender writes short messages by RDMA into memory that its receiver
// polls, which costs no receive WQE and no CQE.
//
// A ring is two segments, each filled from the top down. One RDMA write is:
//
//     | 0 (4 bytes) | message, padded to 8 bytes | footer (8 bytes) |
//
// The receiver knows where the next footer lies, and polls its last byte. A write lands in
// ascending order, so that byte comes last; and the zero, which comes first, clears the place of
// the next footer's, so nothing of an earlier lap is ever taken for a message.
//
// Messages that take the SRQ meanwhile are marked immediate::behind_ring, and each footer counts
// those before it. That keeps the two paths in one order.
#pragma once

#include "base/invariant.h"
#include "engine/barrier.h"
#include "protocol/control.h"

#include <algorithm>
#include <atomic>

namespace mlx4 {
namespace eager_ring {

// UCP's own header comes on top of 8 KiB.
inline constexpr unsigned max_message = 8208;
inline constexpr unsigned lead = sizeof(uint32_t);
inline constexpr unsigned least_size = 8 << 10;
inline constexpr unsigned most_size = 16 << 20;

// Both words are little-endian.
struct footer {
    static constexpr uint32_t valid = 1U << 31;
    static constexpr unsigned id_shift = 16;

    uint32_t sends_before;
    uint32_t valid_id_length;
};

constexpr uint32_t little_endian(uint32_t value) noexcept {
    return std::endian::native == std::endian::little ? value : __builtin_bswap32(value);
}

constexpr uint32_t last_word(uint8_t id, unsigned length) noexcept {
    return little_endian(footer::valid | uint32_t{id} << footer::id_shift | length);
}

// What a message takes of its segment.
constexpr unsigned slot_size(unsigned length) noexcept {
    return (length + sizeof(footer) + 7) & ~7U;
}

// The bits of a length that the reader of a ring of `size` bytes accepts.
constexpr unsigned length_mask(unsigned size) noexcept {
    return std::clamp(std::bit_floor(size) / 8, least_size / 4, std::bit_ceil(max_message)) - 1;
}

// A small ring takes only shorter messages, so that a segment holds several.
constexpr unsigned longest_in(unsigned size) noexcept {
    return std::min(length_mask(size), max_message);
}

// Both ends leave a segment when less than this is left of it.
constexpr unsigned least_room(unsigned size) noexcept {
    return slot_size(length_mask(size)) + 8;
}
static_assert(least_room(least_size) <= least_size / 2);

} // namespace eager_ring

class ring_writer {
public:
    enum class state : uint8_t {
        none,
        offered,  // owes ring_accepted
        open,     // but it may be full
        recalled, // owes ring_released
    };

    state current() const noexcept { return state_; }
    bool owes_answer() const noexcept {
        return state_ == state::offered || state_ == state::recalled;
    }
    bool is_full() const noexcept { return state_ == state::open && !has_room(); }

    void on_status(const control::ring_status& status) noexcept;
    void on_room(uint32_t serial, uint32_t segments_read) noexcept;
    // Returns the answer that is owed. The caller must send it at once, marked behind_ring.
    control::kind take_answer() noexcept;

    // For any message up to longest().
    MLX4_INLINE bool has_room() const noexcept { return room_ >= 0; }
    MLX4_INLINE unsigned longest() const noexcept { return longest_; }
    MLX4_INLINE void count_send() noexcept { ++sends_; }
    MLX4_INLINE be32 rkey() const noexcept { return rkey_; }
    MLX4_INLINE eager_ring::footer footer_for(uint8_t id, unsigned length) const noexcept {
        return {eager_ring::little_endian(sends_), eager_ring::last_word(id, length)};
    }
    // Before `end`. As two words, or the compiler would first gather them in a vector register.
    MLX4_INLINE void write_footer(std::byte* end, uint8_t id, unsigned length) const noexcept {
        const uint32_t sends = eager_ring::little_endian(sends_);
        const uint32_t last = eager_ring::last_word(id, length);
        std::memcpy(end - sizeof(eager_ring::footer), &sends, sizeof sends);
        forget_memory();
        std::memcpy(end - sizeof last, &last, sizeof last);
    }
    // Returns where the write starts. If that leaves no room, call enter_next_segment().
    MLX4_INLINE uint64_t claim(unsigned slot) noexcept {
        MLX4_ASSERT(has_room());
        room_ -= slot;
        return origin_ + room_;
    }
    void enter_next_segment() noexcept;

private:
    int64_t room_ = -1;   // beyond eager_ring::least_room; negative unless it may write
    uint64_t origin_ = 0; // where a write that leaves a room of 0 starts
    be32 rkey_{0};
    uint32_t sends_ = 0;
    uint32_t longest_ = 0;
    uint64_t address_ = 0;
    uint32_t segment_size_ = 0;
    uint32_t serial_ = 0;
    uint32_t entered_ = 0; // segments
    uint32_t read_ = 0;
    state state_ = state::none;
    bool has_answered_ = false; // has accepted this ring, and sends_ counts from that answer
};

class ring_reader {
public:
    struct message {
        std::byte* data;
        unsigned length;
        unsigned id;
    };

    enum class head { empty, ready, behind_a_send, malformed };

    // `memory` is zeroed, and its size a multiple of 16.
    explicit ring_reader(std::span<std::byte> memory) noexcept
        : invalid_bits_(~(eager_ring::footer::valid |
                          immediate::id_mask << eager_ring::footer::id_shift |
                          eager_ring::length_mask(memory.size()))),
          memory_(memory) {
        enter_segment();
    }

    // Any thread may ask.
    MLX4_INLINE bool has_landed() const noexcept { return has_landed_at(top()); }

    // If the head is ready, `next` is the message.
    MLX4_INLINE head peek(message& next) const noexcept {
        return has_landed() ? check_landed(next) : head::empty;
    }
    // Like peek(), for a caller that has seen has_landed().
    MLX4_INLINE head check_landed(message& next) const noexcept {
        using namespace eager_ring;
        engine::order_dma_reads();
        std::byte* const end = top();
        const auto& last = *(reinterpret_cast<const footer*>(end) - 1);
        const uint32_t word = little_endian(engine::load_once(last.valid_id_length));
        const uint32_t ahead = little_endian(last.sends_before) - sends_;
        if ((word & invalid_bits_) != 0 || ahead != 0) [[unlikely]] {
            constexpr uint32_t most_ahead = 1U << 24;
            return ahead - 1 < most_ahead ? head::behind_a_send : head::malformed;
        }
        const unsigned length = static_cast<uint16_t>(word);
        next = {end - slot_size(length), length, static_cast<uint8_t>(word >> footer::id_shift)};
        return head::ready;
    }

    // Whether nothing has landed behind that message, and its segment goes on.
    MLX4_INLINE bool is_alone(const message& next) const noexcept {
        return next.data >= floor_ && !has_landed_at(next.data);
    }
    MLX4_INLINE void consume(const message& next) noexcept {
        top_.store(next.data, std::memory_order_relaxed);
        ++messages_;
    }
    // Once its last message has been handled. True if it did, and the writer has to be told.
    MLX4_INLINE bool leave_full_segment() noexcept {
        if (top() >= floor_) [[likely]] {
            return false;
        }
        *(reinterpret_cast<eager_ring::footer*>(segment_end()) - 1) = {};
        ++segments_read_;
        enter_segment();
        return true;
    }

    // A send that is marked behind_ring has come, and all that was ready has been consumed.
    void count_send() noexcept { ++sends_; }

    std::span<std::byte> memory() const noexcept { return memory_; }
    uint64_t messages() const noexcept { return messages_; }
    uint32_t segments_read() const noexcept { return segments_read_; }

private:
    MLX4_INLINE std::byte* top() const noexcept { return top_.load(std::memory_order_relaxed); }
    MLX4_INLINE static bool has_landed_at(const std::byte* end) noexcept {
        forget_memory(); // a volatile load would do, but takes two instructions for one
        return *reinterpret_cast<const int8_t*>(end - 1) < 0;
    }
    std::byte* segment_end() const noexcept {
        return memory_.data() + memory_.size() / 2 * (segments_read_ % 2 + 1);
    }
    void enter_segment() noexcept {
        floor_ = segment_end() - memory_.size() / 2 + eager_ring::least_room(memory_.size());
        top_.store(segment_end(), std::memory_order_relaxed);
    }

    std::atomic<std::byte*> top_{nullptr}; // the end of the next message's footer
    std::byte* floor_ = nullptr;
    uint32_t sends_ = 0;
    uint32_t invalid_bits_; // of a footer's last word
    uint32_t segments_read_ = 0;
    uint64_t messages_ = 0;
    std::span<std::byte> memory_;
};

} // namespace mlx4
