// SPDX-License-Identifier: BSD-3-Clause
// The send WQE as the adapter reads it.
#pragma once

#include "sim/card/bytes.h"
#include "sim/fabric/fabric.h"

#include <span>

namespace mlx4sim {

namespace op {
enum : uint8_t {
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
    bind = 0x18,
    local_invalidate = 0x1b,
};

inline bool is_send(uint8_t code) {
    return code == send || code == send_immediate || code == send_invalidate;
}
inline bool is_write(uint8_t code) {
    return code == write || code == write_immediate;
}
inline bool is_masked(uint8_t code) {
    return code == masked_compare_swap || code == masked_fetch_add;
}
inline bool is_atomic(uint8_t code) {
    return code == compare_swap || code == fetch_add || is_masked(code);
}
inline bool is_local(uint8_t code) {
    return code == nop || code == bind || code == local_invalidate;
}
const char* name(uint8_t code);
} // namespace op

inline constexpr uint32_t segment_size = 16;
inline constexpr uint32_t chunk_size = 64;
inline constexpr uint32_t max_wqe_stride = 1024;

struct wqe {
    uint32_t index;
    uint8_t bytes[max_wqe_stride];

    bool owner_bit() const { return (bytes[0] & 0x80U) != 0; }
    bool silent_flush() const { return (bytes[0] & 0x20U) != 0; }
    uint16_t pushed_index() const { return be16(bytes + 1); }
    uint8_t opcode() const { return bytes[3] & 0x1fU; }
    uint32_t pushed_qpn() const { return be32(bytes + 4) >> 8U; }
    bool fence() const { return (bytes[7] & 0x40U) != 0; }
    uint32_t size() const { return (bytes[7] & 0x3fU) * segment_size; }
    uint32_t remote_srqn() const { return be32(bytes + 8) >> 8U; }
    bool strong_order() const { return (bytes[11] & 0x80U) != 0; }
    bool l4_checksum() const { return (bytes[11] & 0x20U) != 0; }
    bool ip_checksum() const { return (bytes[11] & 0x10U) != 0; }
    bool signalled() const { return (bytes[11] & 0x0cU) == 0x0c; }
    bool solicited() const { return (bytes[11] & 0x02U) != 0; }
    bool force_loopback() const { return (bytes[11] & 0x01U) != 0; }
    uint32_t immediate() const { return be32(bytes + 12); }

    // Of everything but the index and the QPN, which BlueFlame adds after the hand-over.
    uint64_t digest() const;
};

struct data_segment {
    const uint8_t* inline_data; // or null, for the two fields below
    uint64_t address;
    uint32_t lkey;
    uint32_t length;
};

struct atomic_operands {
    uint64_t swap_or_add;
    uint64_t compare; // the field boundaries, for a masked fetch-add
    uint64_t swap_mask;
    uint64_t compare_mask;
};

struct window_binding {
    uint32_t access;
    bool type2, zero_based;
    uint32_t rkey, lkey;
    uint64_t start, length;
};

struct datagram_address {
    path to;
    uint32_t pdn;
    uint8_t port_number;
    uint32_t qpn;
    uint32_t qkey;
};

// A WQE taken apart. It points into the WQE, which must outlive it.
class request {
public:
    request(const qp& queue, const wqe& source);

    std::span<const data_segment> segments() const { return {segments_, segment_count_}; }
    text describe(const qp& queue) const;

    const wqe& raw;
    uint8_t opcode;
    uint64_t remote_address = 0;
    uint32_t rkey = 0; // also the key of a local invalidation
    atomic_operands atomic{};
    window_binding binding{};
    datagram_address address{};
    uint64_t length = 0;

    // Set if the layout itself breaks a rule.
    const char* broken_rule = nullptr;
    const char* breach = nullptr;

private:
    uint32_t decode_headers(const qp& queue);
    void decode_segments(const qp& queue, uint32_t offset);
    void breaks(const char* rule, const char* how);

    size_t segment_count_ = 0;
    data_segment segments_[max_wqe_stride / segment_size];
};

} // namespace mlx4sim
