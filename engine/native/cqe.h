// SPDX-License-Identifier: BSD-3-Clause
// The layout of a completion queue entry, as the adapter writes it.
#pragma once

#include "engine/native/wqe.h"
#include "engine/syndrome.h"

namespace mlx4::engine {

enum class receive_opcode : uint8_t {
    write_immediate = 0,
    send = 1,
    send_immediate = 2,
    send_invalidate = 3,
};

struct cqe {
    static constexpr uint8_t owner = 0x80;
    static constexpr uint8_t send_side = 0x40;
    static constexpr uint8_t inline_receive = 0x20;
    static constexpr uint8_t opcode_mask = 0x1f;
    static constexpr uint8_t error_opcode = 0x1e;
    static constexpr uint32_t xrc_target_qpn = 1U << 23;
    static constexpr uint32_t checksums_good = 1U << 2 | 1U << 22 | 1U << 28;

    be32 vlan_qpn;
    be32 immediate; // or the key that was invalidated
    be32 grh_path_source;
    be16 sl_vlan;
    be16 source_lid;
    be32 checksum_status;
    be32 length;
    be16 wqe_index;
    uint8_t vendor_syndrome;
    syndrome cause;
    std::array<uint8_t, 3> reserved;
    uint8_t owner_opcode;

    uint32_t qpn() const noexcept { return vlan_qpn.host() & number_mask; }
    bool is_send() const noexcept { return (owner_opcode & send_side) != 0; }
    bool is_error() const noexcept { return (owner_opcode & opcode_mask) == error_opcode; }
    bool is_good_send() const noexcept { return is_send() && !is_error(); }
    bool is_xrc_receive() const noexcept { return !is_send() && (qpn() & xrc_target_qpn) != 0; }
    bool is_inline_receive() const noexcept { return (owner_opcode & inline_receive) != 0; }

    bool is(receive_opcode op) const noexcept {
        return (owner_opcode & (send_side | opcode_mask)) == static_cast<uint8_t>(op);
    }
    opcode send_opcode() const noexcept { return static_cast<opcode>(owner_opcode & opcode_mask); }

    uint32_t srqn() const noexcept { return grh_path_source.host() & number_mask; } // XRC only

    // UD and raw Ethernet only: a connected QP's CQE does not name the sender.
    uint32_t source_qpn() const noexcept { return grh_path_source.host() & number_mask; }
    uint8_t path_bits() const noexcept { return (grh_path_source.host() >> 24) & 0x7f; }
    bool has_grh() const noexcept { return (grh_path_source.host() >> 31) != 0; }
    bool has_good_checksums() const noexcept {
        return (checksum_status.host() & checksums_good) == checksums_good;
    }
};

static_assert(sizeof(cqe) == 32 && offsetof(cqe, length) == 20 && offsetof(cqe, cause) == 27);

} // namespace mlx4::engine
