// SPDX-License-Identifier: BSD-3-Clause
// The layout of work queue entries, as the adapter reads them.
#pragma once

#include "engine/endian.h"
#include "engine/request.h"

#include <array>
#include <cstddef>

namespace mlx4::engine {

enum class opcode : uint8_t {
    nop = 0x00,
    send_invalidate = 0x01,
    write = 0x08,
    write_immediate = 0x09,
    send = 0x0a,
    send_immediate = 0x0b,
    read = 0x10,
    compare_swap = 0x11,
    fetch_add = 0x12,
    masked_compare_swap = 0x14,
    masked_fetch_add = 0x15,
    bind_window = 0x18,
    local_invalidate = 0x1b,
};

// The operations whose response a later request may overtake, unless that one is fenced.
constexpr bool fetches(opcode op) noexcept {
    return op >= opcode::read && op <= opcode::masked_fetch_add;
}

inline constexpr unsigned wqe_unit = 16;          // WQE lengths count these
inline constexpr unsigned wqe_chunk = 64;         // the adapter prefetches these, in any order
inline constexpr unsigned prefetch_bytes = 2048;  // and this far beyond the last WQE
inline constexpr unsigned max_wqe_bytes = 1008;   // 63 units
inline constexpr unsigned max_read_segments = 30; // a read's WQE is at most 512 bytes
inline constexpr uint32_t chunk_stamp = 0xffffffff;
inline constexpr uint32_t terminator_lkey = 0x100;

struct ctrl_seg {
    // owner_opcode
    static constexpr uint32_t owner = 1U << 31;
    static constexpr unsigned counter_shift = 8;
    static constexpr uint32_t opcode_mask = 0x1f;
    // qpn_size
    static constexpr unsigned qpn_shift = 8;
    static constexpr uint32_t fence = 1U << 6;
    static constexpr uint32_t size_mask = 0x3f;
    // srqn_flags
    static constexpr unsigned srqn_shift = 8;
    static constexpr uint32_t strong_order = 1U << 7;
    static constexpr uint32_t checksums = 3U << 4;
    static constexpr uint32_t signal = 3U << 2;
    static constexpr uint32_t solicited = 1U << 1;

    be32 owner_opcode;
    be32 qpn_size;
    be32 srqn_flags;
    be32 immediate;

    opcode op() const noexcept { return static_cast<opcode>(owner_opcode.host() & opcode_mask); }
    unsigned units() const noexcept { return qpn_size.host() & size_mask; }
};

struct remote_seg {
    be64 address;
    be32 rkey;
    be32 reserved;
};

struct data_seg {
    be32 length;
    be32 lkey;
    be64 address;
};

// An inline segment is this bit with the length, then the bytes.
inline constexpr uint32_t inline_flag = 1U << 31;
inline constexpr unsigned inline_header = sizeof(be32);

struct atomic_seg {
    be64 swap_add;
    be64 compare; // for a masked fetch-add: the bits whose carry is dropped
};

struct atomic_mask_seg {
    be64 swap_mask;
    be64 compare_mask;
};

struct bind_seg {
    static constexpr uint32_t remote_atomic = 1U << 31;
    static constexpr uint32_t remote_write = 1U << 30;
    static constexpr uint32_t remote_read = 1U << 29;
    static constexpr uint32_t type_2 = 1U << 31;
    static constexpr uint32_t zero_based = 1U << 30;

    be32 rights;
    be32 kind;
    be32 new_rkey;
    be32 lkey;
    be64 address;
    be64 length;
};

struct invalidate_seg {
    be64 reserved0;
    be32 key;
    std::array<be32, 5> reserved1;
};

struct address_vector {
    static constexpr uint32_t vlan_present = 1U << 29;
    static constexpr unsigned port_shift = 24;
    static constexpr uint8_t grh_present = 0x80;

    be32 port_pd;
    uint8_t reserved0;
    uint8_t grh_path_bits;
    be16 dlid;
    uint8_t reserved1;
    uint8_t gid_index;
    uint8_t static_rate;
    uint8_t hop_limit;
    be32 sl_class_flow;
    std::array<uint8_t, 16> dgid;
};

struct datagram_seg {
    address_vector av;
    be32 qpn;
    be32 qkey;
    be16 vlan;
    std::array<uint8_t, 6> mac;
};

struct srq_link_seg {
    be16 reserved0;
    be16 next;
    std::array<be32, 3> reserved1;
};

static_assert(sizeof(ctrl_seg) == 16 && sizeof(remote_seg) == 16 && sizeof(data_seg) == 16);
static_assert(sizeof(atomic_seg) == 16 && sizeof(atomic_mask_seg) == 16);
static_assert(sizeof(bind_seg) == 32 && sizeof(invalidate_seg) == 32);
static_assert(sizeof(address_vector) == 32 && sizeof(datagram_seg) == 48);
static_assert(sizeof(srq_link_seg) == 16 && offsetof(srq_link_seg, next) == 2);

constexpr unsigned units_for(size_t bytes) noexcept {
    return (bytes + wqe_unit - 1) / wqe_unit;
}

constexpr unsigned chunks_for(unsigned units) noexcept {
    return (units * wqe_unit + wqe_chunk - 1) / wqe_chunk;
}

// The payload that fits inline between `offset` and `wqe_bytes`: each chunk spends a header.
constexpr unsigned inline_capacity(unsigned offset, unsigned wqe_bytes) noexcept {
    if (offset >= wqe_bytes) {
        return 0;
    }
    const unsigned chunks = (wqe_bytes - 1) / wqe_chunk - offset / wqe_chunk + 1;
    return wqe_bytes - offset - chunks * inline_header;
}

static_assert(inline_capacity(16, 64) == 44 && inline_capacity(32, 128) == 88);
static_assert(inline_capacity(64, 256) == 180 && inline_capacity(16, max_wqe_bytes) == 928);

} // namespace mlx4::engine
