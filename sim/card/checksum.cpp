// SPDX-License-Identifier: BSD-3-Clause
// IPv4, TCP and UDP checksum offload.
#include "sim/card/checksum.h"

#include "sim/card/bytes.h"

#include <net/ethernet.h>
#include <netinet/in.h>
#include <optional>

namespace mlx4sim {
namespace {

constexpr size_t min_ip_header = 20;
constexpr size_t ip_checksum_offset = 10;

// Offsets into the packet.
struct ipv4_layout {
    size_t start, header_size, payload_size;
    std::optional<size_t> payload_checksum;
};

std::optional<ipv4_layout> find_ipv4(std::span<const uint8_t> packet, size_t gap) {
    const size_t start = sizeof(uint16_t) + gap;
    if (packet.size() < start + min_ip_header || be16(packet.data()) != ETHERTYPE_IP) {
        return std::nullopt;
    }
    const uint8_t* ip = packet.data() + start;
    const size_t header_size = size_t{ip[0] & 0xfU} * 4;
    const size_t total = be16(ip + 2);
    if (ip[0] >> 4U != 4 || header_size < min_ip_header || total < header_size ||
        start + total > packet.size()) {
        return std::nullopt;
    }
    ipv4_layout layout{start, header_size, total - header_size, std::nullopt};
    const size_t field = ip[9] == IPPROTO_TCP ? 16 : 6;
    const bool fragment = (be16(ip + 6) & 0x3fffU) != 0;
    if ((ip[9] == IPPROTO_TCP || ip[9] == IPPROTO_UDP) && !fragment &&
        field + 2 <= layout.payload_size) {
        layout.payload_checksum = start + header_size + field;
    }
    return layout;
}

uint16_t payload_checksum(std::span<const uint8_t> packet, const ipv4_layout& layout) {
    const uint8_t* ip = packet.data() + layout.start;
    const uint32_t pseudo_header = be16(ip + 12) + be16(ip + 14) + be16(ip + 16) + be16(ip + 18) +
                                   ip[9] + static_cast<uint32_t>(layout.payload_size);
    return internet_checksum({ip + layout.header_size, layout.payload_size}, pseudo_header);
}

} // namespace

uint16_t internet_checksum(std::span<const uint8_t> data, uint32_t sum) {
    for (size_t at = 0; at < data.size(); ++at) {
        sum += at % 2 == 0 ? data[at] << 8U : data[at];
    }
    while (sum >> 16U != 0) {
        sum = (sum & 0xffffU) + (sum >> 16U);
    }
    return static_cast<uint16_t>(~sum);
}

void insert_checksums(std::span<uint8_t> packet, size_t gap, bool header, bool payload) {
    const auto layout = find_ipv4(packet, gap);
    if (layout && header) {
        uint8_t* field = &packet[layout->start + ip_checksum_offset];
        put_be16(field, 0);
        put_be16(field, internet_checksum(packet.subspan(layout->start, layout->header_size)));
    }
    if (layout && payload && layout->payload_checksum) {
        uint8_t* field = &packet[*layout->payload_checksum];
        put_be16(field, 0);
        const uint16_t sum = payload_checksum(packet, *layout);
        put_be16(field, sum != 0 ? sum : 0xffff); // to UDP, 0 means no checksum
    }
}

checksum_verdict verify_checksums(std::span<const uint8_t> packet, size_t gap) {
    const auto layout = find_ipv4(packet, gap);
    if (!layout) {
        return {};
    }
    return {true, internet_checksum(packet.subspan(layout->start, layout->header_size)) == 0,
            layout->payload_checksum && payload_checksum(packet, *layout) == 0};
}

} // namespace mlx4sim
