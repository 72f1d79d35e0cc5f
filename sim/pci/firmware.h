// SPDX-License-Identifier: BSD-3-Clause
// The firmware: its state, and the commands that the driver gives it. The layouts are those that
// Linux's mlx4_core reads and writes, in fw.c and mlx4.h.
#pragma once

#include "sim/card/bytes.h"
#include "sim/pci/event_queues.h"

#include <set>

namespace mlx4sim {

inline constexpr uint32_t uar_page_size = 4096;
inline constexpr uint32_t uar_pages = uar_bar_size / 2 / uar_page_size;

// Where the firmware tells the driver to look, in BAR 0.
inline constexpr uint32_t error_buffer_offset = 0x1f020;
inline constexpr uint32_t clock_offset = 0x78000;

// What a reset forgets, beside the card's contexts and the event queues.
struct firmware_tables {
    std::vector<uint8_t> init_parameters; // as INIT_HCA gave them
    uint32_t cqe_size = 0;
    uint64_t key_table = 0;           // in ICM
    std::set<uint32_t> returned_keys; // the indexes that HW2SW_MPT has given back to the driver
    std::map<uint32_t, std::vector<uint8_t>> multicast_groups;
    std::map<const uar*, unsigned> cqs_of_page;
};

struct firmware {
    firmware(adapter& served, std::span<uint8_t> ram, config_space& config);

    void reset();

    // The doorbell page with this index in BAR 2.
    uar& page(uint32_t index) const;

    adapter& card;
    address_space& space;
    host_memory memory;
    event_queues events;
    firmware_tables tables;
};

enum class command_status : uint8_t {
    ok = 0x00,
    internal_error = 0x01,
    bad_opcode = 0x02,
    bad_parameter = 0x03,
    bad_resource = 0x05,
    resource_busy = 0x06,
    exceeds_limit = 0x08,
    bad_resource_state = 0x09,
    bad_qp_state = 0x10,
    region_bound = 0x21,
};

namespace opcode {
enum : uint16_t {
    rst2init_qp = 0x19,
    init2rtr_qp = 0x1a,
    rtr2rts_qp = 0x1b,
    rts2rts_qp = 0x1c,
    sqerr2rts_qp = 0x1d,
    to_err_qp = 0x1e,
    rts2sqd_qp = 0x1f,
    sqd2rts_qp = 0x20,
    init2init_qp = 0x2d,
    sqd2sqd_qp = 0x38,
};
} // namespace opcode

struct firmware_command {
    static constexpr size_t mailbox_size = 4096;

    uint16_t opcode;
    uint8_t variant; // the opcode modifier
    uint32_t modifier;
    uint64_t in_parameter;
    uint64_t out_parameter;

    // For a command that has them: the mailboxes that the parameters point to. `out` starts zeroed.
    const uint8_t* in = nullptr;
    uint8_t* out = nullptr;
};

// Needs the fabric's lock. A result that is no mailbox replaces `out_parameter`.
command_status execute(firmware& state, firmware_command& asked);

// For fail-command: the verbs that have a firmware command of their own.
std::optional<int> firmware_verb_named(std::string_view name);
text firmware_verb_names();

// The bus address of a queue, from the page size and MTT offset that each kind of context has.
inline uint64_t queue_pages(const uint8_t* field) {
    constexpr uint64_t mtt_offset_mask = (uint64_t{1} << 40U) - 1;
    return host_memory::paged(be64(field) & mtt_offset_mask,
                              host_memory::icm_page_shift + (field[0] & 0x1fU));
}

using firmware_handler = command_status(firmware&, firmware_command&);

firmware_handler query_fw, query_dev_cap, query_port_cap, query_adapter, init_hca, query_hca,
    close_hca, set_icm_size, map_icm, unmap_icm;
firmware_handler mad_ifc;
firmware_handler sw2hw_mpt, hw2sw_mpt, sync_tpt;
firmware_handler sw2hw_eq, hw2sw_eq, map_eq, sw2hw_cq, modify_cq, hw2sw_cq, sw2hw_srq,
    arm_srq_limit, query_srq_limit, hw2sw_srq;
firmware_handler reset_to_init, change_qp_state, query_qp_context, to_reset;
firmware_handler mgid_hash, read_mcg, write_mcg;

} // namespace mlx4sim
