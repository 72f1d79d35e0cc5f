// SPDX-License-Identifier: BSD-3-Clause
// The words in which a caller describes a request, whatever the adapter makes of them.
#pragma once

#include "engine/blueflame.h"
#include "engine/segments.h"

namespace mlx4::engine {

// A fixed stride costs no arithmetic, and this one holds all that BlueFlame can push.
inline constexpr unsigned request_stride = blueflame_half;

// What a request can carry inline.
inline constexpr unsigned max_short_send = inline_capacity(remote_offset, 2 * wqe_chunk);
inline constexpr unsigned max_short_write = inline_capacity(atomic_offset, 2 * wqe_chunk);
inline constexpr unsigned max_short_datagram = inline_capacity(datagram_offset, 2 * wqe_chunk);
inline constexpr unsigned max_inline_datagram = inline_capacity(datagram_offset, request_stride);
// Data that is called padded may be read this far beyond its end.
inline constexpr unsigned padding = wqe_chunk;

struct local_buffer {
    const void* address;
    uint32_t length;
    be32 key;
};

struct remote_buffer {
    uint64_t address;
    be32 key;
};

enum class transfer : uint8_t {
    send = static_cast<uint8_t>(opcode::send_immediate),
    write = static_cast<uint8_t>(opcode::write),
    read = static_cast<uint8_t>(opcode::read),
};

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

// What has been written, as far as posting has to know.
class request_shape {
public:
    request_shape() = default;
    MLX4_INLINE constexpr request_shape(opcode op, unsigned units, unsigned chunks) noexcept
        : op_(op), units_(units), chunks_(chunks) {}

    MLX4_INLINE bool is_send() const noexcept { return op_ == opcode::send_immediate; }
    MLX4_INLINE bool is_read() const noexcept { return op_ == opcode::read; }
    MLX4_INLINE bool is_nop() const noexcept { return op_ == opcode::nop; }
    // A read or an atomic: a later request may overtake it, unless that one is fenced.
    MLX4_INLINE bool fetches() const noexcept { return engine::fetches(op_); }

private:
    friend class request_queue;

    opcode op_;
    unsigned units_;
    unsigned chunks_;
};

// Where a request goes at the peer, and what it says besides its payload.
struct request_route {
    // XRC sends each request to an SRQ. On other QPs this stays empty.
    class srq_name {
    public:
        srq_name() = default;
        explicit srq_name(uint32_t srqn) noexcept : bits_(srqn << ctrl_seg::srqn_shift) {}
        bool is_empty() const noexcept { return bits_ == be32(0); }

    private:
        be32 bits_{0};
    };

    srq_name srq{};
    be32 immediate{0}; // of a send

    // With more bits in the immediate, in one instruction.
    MLX4_INLINE request_route with(be32 bits) const noexcept {
        return std::bit_cast<request_route>(std::bit_cast<uint64_t>(*this) |
                                            as_word(be32(0), bits));
    }
};

struct request_flags {
    bool signal = false;       // asks for a completion; without, the queue decides
    bool fence = false;        // waits for the reads and atomics before it
    bool before_flush = false; // is signalled while the queue expects a flush to follow
    bool solicited = false;    // raises an event at a receiver that has asked only for those
};

// Where a datagram goes. path_cache makes them.
class datagram_address {
public:
    uint32_t qpn() const noexcept { return segment_.qpn.host(); }
    be16 lid() const noexcept { return segment_.av.dlid; }
    const std::array<uint8_t, 16>& gid() const noexcept { return segment_.av.dgid; }

private:
    friend class path_cache;
    friend class request_writer;

    datagram_seg segment_;
};

} // namespace mlx4::engine
