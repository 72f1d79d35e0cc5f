// SPDX-License-Identifier: BSD-3-Clause
// The parts of a request that have the adapter's format.
#pragma once

#include "engine/native/blueflame.h"
#include "engine/native/segments.h"

namespace mlx4::engine {

// A fixed stride costs no arithmetic, and this one holds all that BlueFlame can push.
inline constexpr unsigned request_stride = blueflame_half;

static_assert(max_short_send == inline_capacity(remote_offset, 2 * wqe_chunk) &&
              max_short_write == inline_capacity(atomic_offset, 2 * wqe_chunk) &&
              max_short_datagram == inline_capacity(datagram_offset, 2 * wqe_chunk) &&
              max_inline_datagram == inline_capacity(datagram_offset, request_stride) &&
              padding == wqe_chunk);

MLX4_INLINE constexpr opcode opcode_of(transfer kind) noexcept {
    return kind == transfer::send    ? opcode::send_immediate
           : kind == transfer::write ? opcode::write
                                     : opcode::read;
}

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
