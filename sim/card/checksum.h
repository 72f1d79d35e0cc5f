// SPDX-License-Identifier: BSD-3-Clause
// IPv4, TCP and UDP checksum offload.
#pragma once

#include <cstdint>
#include <span>

namespace mlx4sim {

struct checksum_verdict {
    bool ipv4;
    bool header_good;
    bool payload_good;
};

// `packet` starts at the EtherType, and the IP header follows after `gap` more bytes. Anything but
// IPv4 is left alone.
void insert_checksums(std::span<uint8_t> packet, size_t gap, bool header, bool payload);
checksum_verdict verify_checksums(std::span<const uint8_t> packet, size_t gap);

// The Internet checksum of `data`: 0 if it already holds a correct one.
uint16_t internet_checksum(std::span<const uint8_t> data, uint32_t sum = 0);

} // namespace mlx4sim
