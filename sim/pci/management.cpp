// SPDX-License-Identifier: BSD-3-Clause
// The subnet management agent, which the driver asks about its own ports. They come configured, as
// if a subnet manager had been there. Offsets are those of the InfiniBand specification, 14.2.5.
#include "sim/fabric/network.h"
#include "sim/pci/firmware.h"

#include <bit>
#include <cstring>

namespace mlx4sim {
namespace {

constexpr size_t mad_header_size = 24;
constexpr size_t smp_data_offset = 64;
constexpr size_t smp_data_size = 64;
constexpr uint8_t subnet_management_class = 0x01;
constexpr uint8_t get_response = 0x81;

enum smp_attribute : uint16_t {
    node_description = 0x10,
    node_info = 0x11,
    guid_info = 0x14,
    port_info = 0x15,
    pkey_table = 0x16,
};

void describe_node(const port& via, uint8_t* data) {
    constexpr uint8_t channel_adapter = 1;
    const uint64_t guid = guid_of(*via.card);
    data[0] = data[1] = 1; // versions
    data[2] = channel_adapter;
    data[3] = ports_per_adapter;
    put_be64(data + 4, guid + 3); // of the system image
    put_be64(data + 12, guid);
    put_be64(data + 20, guid + via.number);
    put_be16(data + 28, pkey_table_size);
    put_be16(data + 30, via.card->host->set.traits().pci_device);
    put_be32(data + 32, 1); // the revision
    put_be32(data + 36, uint32_t{via.number} << 24U | static_cast<uint32_t>(guid >> 40U));
}

void describe_port(const port& via, uint8_t* data) {
    constexpr uint8_t qdr = 4, fdr = 16, width_4x = 2, eight_lanes = 4, subnet_timeout = 18;
    const settings& set = via.card->host->set;
    std::copy_n(gid_at(via, 0).value_or(gid_entry{}).value.begin(), 8, data + 8);
    put_be16(data + 16, via.shown_lid());
    put_be16(data + 18, via.up ? via.sm_lid : 0);
    put_be32(data + 20, infiniband_port_capabilities);
    data[28] = via.number;
    data[31] = width_4x;
    data[32] = via.up ? IBV_PORT_ACTIVE : IBV_PORT_DOWN;
    data[33] = static_cast<uint8_t>(via.physical_state() << 4U);
    data[34] = static_cast<uint8_t>(set.lmc);
    data[35] = qdr << 4U;
    data[36] = static_cast<uint8_t>(std::bit_width(via.mtu / 256) << 4U);
    data[37] = eight_lanes << 4U;
    data[41] = IBV_MTU_4096;
    put_be16(data + 46, std::min<uint32_t>(via.bad_pkeys, UINT16_MAX));
    put_be16(data + 48, std::min<uint32_t>(via.bad_qkeys, UINT16_MAX));
    data[50] = gid_table_size;
    data[51] = subnet_timeout;
    data[62] = set.traits().link_speed == fdr ? 1U << 4U : 0; // the extended speed
}

} // namespace

// Whatever else is asked, such as a performance counter, reads as zero.
command_status mad_ifc(firmware& state, firmware_command& asked) {
    const unsigned number = asked.modifier & 0xffU;
    if (number < 1 || number > ports_per_adapter) {
        return command_status::bad_parameter;
    }
    const port& via = state.card.ports[number - 1];
    const uint32_t block = be32(asked.in + 20);
    uint8_t* data = asked.out + smp_data_offset;
    memcpy(asked.out, asked.in, mad_header_size);
    asked.out[3] = get_response;
    switch (asked.in[1] == subnet_management_class ? be16(asked.in + 16) : 0) {
    case node_description:
        snprintf(reinterpret_cast<char*>(data), smp_data_size, "node%u mlx4_%u",
                 state.card.host->id, state.card.index);
        break;
    case node_info:
        describe_node(via, data);
        break;
    case guid_info:
        put_be64(data, block == 0 ? guid_of(state.card) + number : 0);
        break;
    case port_info:
        describe_port(via, data);
        break;
    case pkey_table:
        for (unsigned index = 0; index < smp_data_size / 2; ++index) {
            put_be16(data + 2 * index, pkey_at(via, block * unsigned{smp_data_size / 2} + index));
        }
        break;
    default:
        break;
    }
    return command_status::ok;
}

} // namespace mlx4sim
