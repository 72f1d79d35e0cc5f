// SPDX-License-Identifier: BSD-3-Clause
// Parses IP subnets, and matches GIDs against them.
#include "md/ip_subnet.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>

#include <algorithm>
#include <bit>
#include <charconv>
#include <memory>
#include <string>

namespace mlx4 {
namespace {

constexpr unsigned bits_in_gid = 128;
constexpr unsigned bits_in_ipv4 = 32;

ip_subnet::gid gid_of(const sockaddr& address) noexcept {
    if (address.sa_family == AF_INET6) {
        return std::to_array(reinterpret_cast<const sockaddr_in6&>(address).sin6_addr.s6_addr);
    }
    const auto bytes = std::bit_cast<std::array<uint8_t, 4>>(
        reinterpret_cast<const sockaddr_in&>(address).sin_addr);
    return {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, bytes[0], bytes[1], bytes[2], bytes[3]};
}

unsigned length_of_mask(const sockaddr& mask) noexcept {
    const auto halves = std::bit_cast<std::array<uint64_t, 2>>(gid_of(mask));
    const unsigned mapping_bits = mask.sa_family == AF_INET ? 16 : 0; // those of ::ffff:
    return std::popcount(halves[0]) + std::popcount(halves[1]) - mapping_bits;
}

} // namespace

ip_subnet::ip_subnet(const gid& member, unsigned long prefix_length) noexcept : member_(member) {
    const unsigned address_bits = is_ipv4(member) ? bits_in_ipv4 : bits_in_gid;
    gid_bits_ = bits_in_gid - address_bits + std::min<unsigned long>(prefix_length, address_bits);
}

std::optional<ip_subnet> ip_subnet::parse(std::string_view text) {
    text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
    const size_t slash = text.find('/');
    if (slash == std::string_view::npos) {
        return std::nullopt;
    }
    std::string address(text.substr(0, slash));
    if (address.find(':') == std::string::npos) {
        address.insert(0, "::ffff:");
    }
    gid member{};
    unsigned length = 0;
    if (inet_pton(AF_INET6, address.c_str(), member.data()) != 1 ||
        std::from_chars(text.begin() + slash + 1, text.end(), length).ec != std::errc{}) {
        return std::nullopt;
    }
    return ip_subnet(member, length);
}

std::optional<ip_subnet> ip_subnet::of_interface(const gid& member, unsigned interface_index) {
    ifaddrs* list = nullptr;
    if (getifaddrs(&list) != 0) {
        return std::nullopt;
    }
    const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owner(list, freeifaddrs);
    const int family = is_ipv4(member) ? AF_INET : AF_INET6;
    // An interface may have several addresses, each with a mask of its own.
    for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
        if (entry->ifa_addr != nullptr && entry->ifa_netmask != nullptr &&
            entry->ifa_addr->sa_family == family &&
            if_nametoindex(entry->ifa_name) == interface_index) {
            const ip_subnet candidate(member, length_of_mask(*entry->ifa_netmask));
            if (candidate.contains(gid_of(*entry->ifa_addr))) {
                return candidate;
            }
        }
    }
    return std::nullopt;
}

bool ip_subnet::contains(const gid& address) const noexcept {
    const auto [ours, theirs] = std::ranges::mismatch(member_, address);
    const unsigned shared_bits =
        8 * (ours - member_.begin()) +
        (ours == member_.end() ? 0 : std::countl_zero(static_cast<uint8_t>(*ours ^ *theirs)));
    return is_ipv4(member_) == is_ipv4(address) && shared_bits >= gid_bits_;
}

} // namespace mlx4
