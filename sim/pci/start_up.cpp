// SPDX-License-Identifier: BSD-3-Clause
// The commands that describe the adapter to its driver, and give it its memory.
#include "sim/card/commands.h"
#include "sim/pci/firmware.h"

#include <bit>
#include <cstring>

namespace mlx4sim {
namespace {

constexpr size_t init_parameters_size = 0x200;

struct capability_byte {
    uint16_t offset;
    uint8_t value;
};

// Sizes are base-2 logarithms. They are chosen so that the driver reports what posted outputs of
// ibv_devinfo show for firmware 2.42.
// clang-format off
constexpr capability_byte fixed_capabilities[] = {
    {0x10, 14}, {0x11, 14},             // WQEs of an SRQ, and of a QP
    {0x12, 6}, {0x13, 24},              // QPs: reserved, and in all
    {0x14, 6 << 4}, {0x15, 23},         // SRQs
    {0x19, 22}, {0x1a, 7}, {0x1b, 24},  // CQEs of a CQ; CQs
    {0x22, 8}, {0x1d, 31},              // keys
    {0x1e, 2}, {0x1f, 9},               // EQs
    {0x20, 4 << 4},                     // reserved MTTs
    {0x29, 7}, {0x2b, 7}, {0x2f, 31},   // reads in flight: as requester, responder, and in all
    {0x35, 15},                         // ACK delay
    {0x37, ports_per_adapter},
    {0x3c, 0xff}, {0x3d, 0xff},         // static rates
    {0x3e, 0x80}, {0xc1, 0x80},         // timestamps, and a clock that users may map
    {0x48, 1 << 4}, {0x49, 2},          // UARs: one is reserved; 4 MiB of them
    {0x4b, 9},                          // smallest page
    {0x4d, 9}, {0x4e, 3},               // BlueFlame: bytes of a register, registers in a page
    {0x51, 62}, {0x55, 32},             // segments of a send and of a receive WQE (no logarithms)
    {0x61, 8}, {0x63, 13},              // multicast: QPs of a group, and groups
    {0x64, 4 << 4}, {0x65, 15},         // PDs
    {0x66, 4 << 4}, {0x67, 16},         // XRC domains
};

// From offset 0x80: the bytes of ICM for a read in flight, a QP's three contexts, an EQ, a CQ, an
// SRQ, a queue's key, an MTT entry and a key.
constexpr uint16_t icm_entry_sizes[] = {32, 256, 128, 64, 128, 128, 128, 64, 8, 64};
// clang-format on

constexpr uint64_t bit(unsigned number) {
    return uint64_t{1} << number;
}

uint64_t feature_flags(const settings& set) {
    constexpr uint64_t rc_uc_ud = bit(0) | bit(1) | bit(2), xrc = bit(3), srqs = bit(6),
                       ud_checksums = bit(7), key_violation_counters = bit(8) | bit(9),
                       windows = bit(16), atomics = bit(18), ud_port_check = bit(20),
                       multicast = bit(21), port_management_events = bit(59), large_cqes = bit(62);
    return rc_uc_ud | srqs | ud_checksums | key_violation_counters | windows | atomics |
           ud_port_check | multicast | port_management_events | (set.xrc ? xrc : 0) |
           (set.cqe_size == 64 ? large_cqes : 0);
}

} // namespace

command_status query_fw(firmware& state, firmware_command& asked) {
    constexpr uint32_t own_pages = 16, interface_revision = 3, log_commands_in_flight = 4,
                       error_buffer_words = 16, clear_interrupt_offset = 0xf0058;
    const uint16_t(&version)[3] = state.card.host->set.traits().firmware;
    put_be16(asked.out, own_pages);
    put_be16(asked.out + 0x02, version[0]);
    put_be16(asked.out + 0x04, version[2]);
    put_be16(asked.out + 0x06, version[1]);
    put_be16(asked.out + 0x0a, interface_revision);
    asked.out[0x0f] = log_commands_in_flight;
    put_be64(asked.out + 0x20, clear_interrupt_offset);
    put_be64(asked.out + 0x30, error_buffer_offset);
    put_be32(asked.out + 0x38, error_buffer_words);
    put_be64(asked.out + 0x50, clock_offset);
    return command_status::ok;
}

command_status query_dev_cap(firmware& state, firmware_command& asked) {
    constexpr uint32_t largest_send_wqe = 1008, largest_receive_wqe = 512;
    constexpr uint32_t type_2b_windows = bit(1) | bit(9), invalidation = bit(6) | bit(7),
                       fast_registration = bit(11);
    const settings& set = state.card.host->set;
    for (const auto& [offset, value] : fixed_capabilities) {
        asked.out[offset] = value;
    }
    for (size_t index = 0; index < std::size(icm_entry_sizes); ++index) {
        put_be16(asked.out + 0x80 + 2 * index, icm_entry_sizes[index]);
    }
    asked.out[0x38] = static_cast<uint8_t>(std::bit_width(set.max_msg_sz) - 1);
    put_be64(asked.out + 0x40, feature_flags(set));
    asked.out[0x4c] = set.has_blueflame() ? 0x80 : 0;
    put_be16(asked.out + 0x52, largest_send_wqe);
    put_be16(asked.out + 0x56, largest_receive_wqe);
    put_be32(asked.out + 0x94, type_2b_windows | invalidation | fast_registration);
    put_be64(asked.out + 0xa0, bit(40)); // the size of ICM
    return command_status::ok;
}

command_status query_port_cap(firmware& /*state*/, firmware_command& asked) {
    constexpr uint8_t infiniband_only = 1, widths_1x_and_4x = 3, log_128_of_both = 0x77,
                      eight_lanes = 8;
    asked.out[0x00] = infiniband_only;
    asked.out[0x01] = IBV_MTU_4096;
    asked.out[0x06] = widths_1x_and_4x;
    asked.out[0x07] = log_128_of_both; // GIDs and P_Keys
    asked.out[0x0a] = log_128_of_both; // VLANs and MACs, for which the driver sets QPs aside
    asked.out[0x0b] = eight_lanes;
    return command_status::ok;
}

// The board's name comes with the bytes of each word reversed.
command_status query_adapter(firmware& state, firmware_command& asked) {
    const std::string_view board = state.card.host->set.traits().board;
    for (size_t at = 0; at < board.size(); ++at) {
        asked.out[0xf0 + (at ^ 3U)] = static_cast<uint8_t>(board[at]);
    }
    return command_status::ok;
}

command_status init_hca(firmware& state, firmware_command& asked) {
    state.tables.init_parameters.assign(asked.in, asked.in + init_parameters_size);
    state.tables.cqe_size = (be32(asked.in + 0x58) & bit(30)) != 0 ? 64 : 32;
    state.tables.key_table = be64(asked.in + 0xf0);
    state.memory.set_mtt_table(be64(asked.in + 0x100));
    return command_status::ok;
}

command_status query_hca(firmware& state, firmware_command& asked) {
    std::ranges::copy(state.tables.init_parameters, asked.out);
    put_be16(asked.out + 0x0c, core_clock_khz / 1000);
    return command_status::ok;
}

command_status close_hca(firmware& state, firmware_command& /*asked*/) {
    reset_adapter(state.card);
    state.tables = {};
    return command_status::ok;
}

command_status set_icm_size(firmware& /*state*/, firmware_command& asked) {
    asked.out_parameter = 1; // the pages that the firmware wants for keeping track of ICM
    return command_status::ok;
}

command_status map_icm(firmware& state, firmware_command& asked) {
    constexpr size_t entry_size = 16;
    constexpr uint64_t page_size = bit(host_memory::icm_page_shift);
    if (asked.modifier > firmware_command::mailbox_size / entry_size) {
        return command_status::bad_parameter;
    }
    for (size_t index = 0; index < asked.modifier; ++index) {
        const uint8_t* entry = asked.in + index * entry_size;
        const uint64_t page_and_order = be64(entry + 8);
        state.memory.map_icm(be64(entry), {page_and_order & ~(page_size - 1),
                                           page_size << (page_and_order & 0x1fU)});
    }
    return command_status::ok;
}

command_status unmap_icm(firmware& state, firmware_command& asked) {
    state.memory.unmap_icm(
        {asked.in_parameter, uint64_t{asked.modifier} << host_memory::icm_page_shift});
    return command_status::ok;
}

} // namespace mlx4sim
