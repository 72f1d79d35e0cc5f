// SPDX-License-Identifier: BSD-3-Clause
// The IP subnets by which a site steers RoCE traffic. A RoCE GID is an IPv6 address, or an IPv4
// address in its mapped form (::ffff:a.b.c.d).
#pragma once

#include "protocol/port_address.h"

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

namespace mlx4 {

class ip_subnet {
public:
    using gid = std::array<uint8_t, 16>;

    // `prefix_length` counts the bits of the IPv4 or IPv6 address; any excess is ignored.
    ip_subnet(const gid& member, unsigned long prefix_length) noexcept;

    // From "10.1.0.0/16" or "fd00::/64".
    static std::optional<ip_subnet> parse(std::string_view text);

    // The subnet of `member` under a network interface's mask, if that has one for its family.
    static std::optional<ip_subnet> of_interface(const gid& member, unsigned interface_index);

    bool contains(const gid& address) const noexcept;

private:
    gid member_;
    unsigned gid_bits_; // how many leading bits all members share
};

} // namespace mlx4
