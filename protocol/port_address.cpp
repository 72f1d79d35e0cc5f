// SPDX-License-Identifier: BSD-3-Clause
// Decides from two addresses whether their ports can talk.
#include "protocol/port_address.h"

#include "engine/error.h"

#include <arpa/inet.h>

#include <algorithm>

namespace mlx4 {

bool is_ipv4(const std::array<uint8_t, 16>& gid) noexcept {
    constexpr uint8_t mapped_prefix[] = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};
    return std::equal(std::begin(mapped_prefix), std::end(mapped_prefix), gid.begin());
}

bool port_address::has_ipv4_gid() const noexcept {
    return is_ipv4(gid);
}

// These adapters are faster at 2048 than at 4096, so only PATH_MTU can ask for more.
ibv_mtu port_address::connected_mtu() const noexcept {
    return std::min(static_cast<ibv_mtu>(mtu), has(default_mtu) ? IBV_MTU_2048 : IBV_MTU_4096);
}

const char* port_address::why_cannot_reach(const port_address& peer) const noexcept {
    constexpr unsigned subnet_prefix_bytes = 8;
    constexpr unsigned max_lmc = 7;
    if (peer.mtu < IBV_MTU_256 || peer.mtu > IBV_MTU_4096 || peer.lmc > max_lmc) {
        return "the peer's address is damaged";
    }
    if (has(ethernet) != peer.has(ethernet)) {
        return "one port is InfiniBand and the other Ethernet";
    }
    if (has(ethernet)) {
        if (has(roce_v2) != peer.has(roce_v2) || has_ipv4_gid() != peer.has_ipv4_gid()) {
            return "the ports' GIDs differ in RoCE version or address family; set "
                   "UCX_IB_GID_INDEX";
        }
        return nullptr;
    }
    if (!std::equal(gid.begin(), gid.begin() + subnet_prefix_bytes, peer.gid.begin())) {
        return "the ports are on different subnets";
    }
    if (((pkey.host() ^ peer.pkey.host()) & ~full_member) != 0) {
        return "the ports use different partitions; set UCX_IB_PKEY to one that both are in";
    }
    if (((pkey.host() | peer.pkey.host()) & full_member) == 0) {
        return "both ports are limited members of their partition; one must be a full member";
    }
    return nullptr;
}

std::string describe_gid(const std::array<uint8_t, 16>& gid) {
    char text[INET6_ADDRSTRLEN];
    return inet_ntop(AF_INET6, gid.data(), text, sizeof text);
}

std::string port_address::describe() const {
    return has(ethernet) ? "GID " + describe_gid(gid) : format("LID 0x%x", lid.host());
}

} // namespace mlx4
