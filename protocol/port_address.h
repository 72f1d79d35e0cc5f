// SPDX-License-Identifier: BSD-3-Clause
// How a port names itself to its peers.
//
// It travels in the interface and endpoint addresses, not in the device address: from 1.15 UCX
// packs one device address for both ports of a card.
#pragma once

#include "engine/endian.h"
#include "protocol/wire.h"

#include <infiniband/verbs.h>

#include <array>
#include <string>

namespace mlx4 {

struct port_address {
    enum flag : uint8_t { ethernet = 1, roce_v2 = 2, needs_grh = 4, default_mtu = 8 };
    static constexpr uint16_t full_member = 0x8000;

    uint8_t version;
    uint8_t flags;
    uint8_t mtu; // ibv_mtu
    uint8_t lmc;
    be16 lid;
    be16 pkey;
    std::array<uint8_t, 16> gid;

    bool has(flag which) const noexcept { return (flags & which) != 0; }
    bool has_ipv4_gid() const noexcept;
    bool is_same_port(const port_address& other) const noexcept { return gid == other.gid; }

    // The largest MTU for a connected QP on this port. Both of its ends take the smaller of theirs.
    ibv_mtu connected_mtu() const noexcept;

    // Null if traffic can pass between the two ports, else why not.
    const char* why_cannot_reach(const port_address& peer) const noexcept;

    // "LID 0x12", or the GID where there are no LIDs.
    std::string describe() const;
};

static_assert(wire_format<port_address> && sizeof(port_address) == 24);

constexpr unsigned mtu_bytes(unsigned mtu) noexcept {
    return 128U << mtu;
}

// Whether it is an IPv4 address in its mapped form, ::ffff:a.b.c.d.
bool is_ipv4(const std::array<uint8_t, 16>& gid) noexcept;
std::string describe_gid(const std::array<uint8_t, 16>& gid);

} // namespace mlx4
