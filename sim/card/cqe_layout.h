// SPDX-License-Identifier: BSD-3-Clause
// Where a ConnectX CQE keeps its fields.
#pragma once

#include <cstddef>
#include <cstdint>

namespace mlx4sim::cqe_layout {

namespace field {
inline constexpr size_t qpn = 0, immediate = 4, source = 8, sl_and_vlan = 12, link_address = 14,
                        checksum_status = 16, byte_count = 20, wqe_index = 24, vendor_syndrome = 26,
                        syndrome = 27, timestamp_low = 29, flags = 31;
} // namespace field

inline constexpr uint8_t owner_flag = 0x80;
inline constexpr uint8_t send_flag = 0x40;
inline constexpr uint8_t inline_receive_flag = 0x20;
inline constexpr uint8_t opcode_mask = 0x1f;
inline constexpr uint8_t error_opcode = 0x1e;
inline constexpr uint8_t resize_opcode = 0x16;
inline constexpr uint8_t vlan_seen_flag = 0x20;

} // namespace mlx4sim::cqe_layout
