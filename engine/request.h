// SPDX-License-Identifier: BSD-3-Clause
// The words in which a caller describes a request, whatever the adapter makes of them.
#pragma once

#include "engine/compiler.h"
#include "engine/endian.h"

namespace mlx4::engine {

inline constexpr uint32_t number_mask = 0xffffff; // QP, SRQ and CQ numbers

// A UD receive buffer starts with room for a GRH, and the length counts it, present or not.
inline constexpr unsigned grh_bytes = 40;

// What a request can carry inline. Every engine keeps to what suits ConnectX-3's WQEs.
inline constexpr unsigned max_short_send = 104;
inline constexpr unsigned max_short_write = 88;
inline constexpr unsigned max_short_datagram = 60;
inline constexpr unsigned max_inline_datagram = 180;
// Data that is called padded may be read this far beyond its end.
inline constexpr unsigned padding = 64;

struct local_buffer {
    const void* address;
    uint32_t length;
    be32 key;
};

struct remote_buffer {
    uint64_t address;
    be32 key;
};

enum class transfer : uint8_t { send, write, read };

struct atomic_operation {
    enum kind : uint8_t { add, bit_and, bit_or, bit_xor, swap, compare_swap };

    kind what;
    unsigned bytes; // 4 or 8
    uint64_t value;
    uint64_t compare = 0;

    // Whether it needs the masked atomics that ConnectX-2 lacks.
    MLX4_INLINE constexpr bool needs_masks() const noexcept {
        return bytes != sizeof(uint64_t) || (what != add && what != compare_swap);
    }
    // An atomic fetches the whole aligned 64-bit word. This is the lowest bit that the operand at
    // `address` has in it. The adapter keeps the word in the host's byte order.
    MLX4_INLINE constexpr unsigned shift_at(uint64_t address) const noexcept {
        const bool is_second = address % sizeof(uint64_t) != 0;
        return bytes == sizeof(uint32_t) &&
                       is_second == (std::endian::native == std::endian::little)
                   ? 32
                   : 0;
    }
};

struct request_flags {
    bool signal = false;       // asks for a completion; without, the queue decides
    bool fence = false;        // waits for the reads and atomics before it
    bool before_flush = false; // is signalled while the queue expects a flush to follow
    bool solicited = false;    // raises an event at a receiver that has asked only for those
};

} // namespace mlx4::engine
