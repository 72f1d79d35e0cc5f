// SPDX-License-Identifier: BSD-3-Clause
// An InfiniHost WQE does not describe itself. The header of the WQE before it does, and for the
// first of a batch also the doorbell.
#pragma once

#include "sim/card/wqe.h"

namespace mlx4sim::mthca {

inline constexpr uint32_t link_size = 8;
// WQEs are aligned to 64 bytes, so the low bits of a word with an offset hold something else.
inline constexpr uint32_t low_bits = 0x3f;
inline constexpr uint32_t opcode_bits = 0x1f;

struct link {
    uint32_t offset; // in the buffer that holds the rings
    uint32_t size;   // 0 ends the chain
    uint8_t opcode;
    bool fence;
    bool awaits_doorbell; // on Tavor, the WQE begins another batch

    bool operator==(const link&) const = default;
};

inline link link_in(const uint8_t* header) {
    const uint32_t where = be32(header);
    const uint32_t what = be32(header + 4);
    return {.offset = where & ~low_bits,
            .size = (what & low_bits) * segment_size,
            .opcode = static_cast<uint8_t>(where & opcode_bits),
            .fence = (what & 0x40U) != 0,
            .awaits_doorbell = (what & 0x80U) != 0};
}

// A QP's buffer begins with its receive ring.
inline uint32_t send_offset(const qp& queue, uint32_t index) {
    return static_cast<uint32_t>(queue.send_ring.at(index) - queue.receive_ring.address);
}

// Whether a link leads to a WQE that has at least its header, and that fills no more than its slot.
inline bool leads_to(const link& to, uint32_t offset, const ring& slots) {
    return to.offset == offset && to.size != 0 && to.size <= slots.stride;
}

} // namespace mlx4sim::mthca
