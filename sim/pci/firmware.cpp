// SPDX-License-Identifier: BSD-3-Clause
// Finds each firmware command's mailboxes and handler.
#include "sim/pci/firmware.h"

#include "sim/card/commands.h"
#include "sim/fabric/os.h"
#include "sim/fabric/parse.h"
#include "sim/fabric/report.h"

#include <cerrno>
#include <cstring>

namespace mlx4sim {
namespace {

enum mailboxes : uint8_t { no_box = 0, in_box = 1, out_box = 2, both_boxes = 3 };

constexpr size_t largest_answer = 1024;

// For what concerns nothing that the model has, such as the firmware's own memory.
command_status acknowledge(firmware& /*state*/, firmware_command& /*asked*/) {
    return command_status::ok;
}

struct command_entry {
    uint16_t opcode;
    mailboxes boxes;
    firmware_handler* run;
    const char* verb = nullptr; // that fail-command knows it by
};

// clang-format off
constexpr command_entry command_table[] = {
    {0x003, out_box,    query_dev_cap},
    {0x004, out_box,    query_fw},
    {0x006, out_box,    query_adapter},
    {0x007, in_box,     init_hca},
    {0x008, no_box,     close_hca},
    {0x009, no_box,     acknowledge}, // INIT_PORT
    {0x00a, no_box,     acknowledge}, // CLOSE_PORT
    {0x00b, out_box,    query_hca},
    {0x00c, no_box,     acknowledge}, // SET_PORT
    {0x00d, in_box,     sw2hw_mpt, "reg_mr"},
    {0x00f, no_box,     hw2sw_mpt},
    {0x012, no_box,     map_eq},
    {0x013, in_box,     sw2hw_eq},
    {0x014, no_box,     hw2sw_eq},
    {0x016, in_box,     sw2hw_cq, "create_cq"},
    {0x017, no_box,     hw2sw_cq},
    {0x021, no_box,     to_reset},
    {0x022, out_box,    query_qp_context, "query_qp"},
    {0x023, no_box,     acknowledge}, // CONF_SPECIAL_QP
    {0x024, both_boxes, mad_ifc},
    {0x025, out_box,    read_mcg},
    {0x026, in_box,     write_mcg},
    {0x027, in_box,     mgid_hash},
    {0x02c, in_box,     modify_cq, "resize_cq"},
    {0x02f, no_box,     sync_tpt},
    {0x030, out_box,    acknowledge}, // DIAG_RPRT: every counter is 0
    {0x031, no_box,     acknowledge}, // NOP
    {0x034, no_box,     acknowledge}, // MOD_STAT_CFG
    {0x035, in_box,     sw2hw_srq, "create_srq"},
    {0x036, no_box,     hw2sw_srq},
    {0x037, out_box,    query_srq_limit, "query_srq"},
    {0x040, no_box,     arm_srq_limit, "modify_srq"},
    {0x043, out_box,    query_port_cap},
    {0x05a, no_box,     acknowledge}, // SET_NODE
    {0xff6, no_box,     acknowledge}, // RUN_FW
    {0xff9, no_box,     unmap_icm},
    {0xffa, in_box,     map_icm},
    {0xffb, no_box,     acknowledge}, // UNMAP_ICM_AUX
    {0xffc, no_box,     acknowledge}, // MAP_ICM_AUX
    {0xffd, no_box,     set_icm_size},
    {0xffe, no_box,     acknowledge}, // UNMAP_FA
    {0xfff, no_box,     acknowledge}, // MAP_FA
    {opcode::rst2init_qp,  in_box, reset_to_init,   "modify_qp"},
    {opcode::init2init_qp, in_box, change_qp_state, "modify_qp"},
    {opcode::init2rtr_qp,  in_box, change_qp_state, "modify_qp"},
    {opcode::rtr2rts_qp,   in_box, change_qp_state, "modify_qp"},
    {opcode::rts2rts_qp,   in_box, change_qp_state, "modify_qp"},
    {opcode::sqerr2rts_qp, in_box, change_qp_state, "modify_qp"},
    {opcode::rts2sqd_qp,   in_box, change_qp_state, "modify_qp"},
    {opcode::sqd2sqd_qp,   in_box, change_qp_state, "modify_qp"},
    {opcode::sqd2rts_qp,   in_box, change_qp_state, "modify_qp"},
    {opcode::to_err_qp,    in_box, change_qp_state, "modify_qp"},
};
// clang-format on

// A verb's number is the position of its first command.
int number_of_verb(std::string_view verb) {
    const command_entry* found =
        std::ranges::find_if(command_table, [&](const command_entry& each) {
            return each.verb != nullptr && same_word(verb, each.verb);
        });
    return found != std::end(command_table) ? static_cast<int>(found - command_table) : -1;
}

bool is_chosen_to_fail(const command_entry& known, const adapter& card) {
    fabric& all = shared();
    return known.verb != nullptr &&
           (all.failing_command < 0 || all.failing_command == number_of_verb(known.verb)) &&
           all.fail_command.strikes(card.host->id);
}

// The status that the driver turns into this errno value; it knows no others, but for EIO.
command_status status_for(int error) {
    switch (error) {
    case ENOMEM:
        return command_status::exceeds_limit;
    case EINVAL:
        return command_status::bad_parameter;
    case EPERM:
        return command_status::bad_opcode;
    case EBUSY:
        return command_status::resource_busy;
    default:
        return command_status::internal_error;
    }
}

} // namespace

firmware::firmware(adapter& served, std::span<uint8_t> ram, config_space& config)
    : card(served), space(*shared().address_spaces.insert(0, served.id)), memory(ram),
      events(memory, config) {}

void firmware::reset() {
    reset_adapter(card);
    events.destroy_all();
    memory.unmap_icm({0, UINT64_MAX});
    tables = {};
}

uar& firmware::page(uint32_t index) const {
    uar* found = shared().uars.find(card.id, index % uar_pages);
    if (found == nullptr) {
        found = shared().uars.insert(card.id, index % uar_pages);
        found->card = &card;
        found->trapped = true;
    }
    return *found;
}

command_status execute(firmware& state, firmware_command& asked) {
    const command_entry* known =
        std::ranges::find(command_table, asked.opcode, &command_entry::opcode);
    count(state.card, counter::commands);
    count(state.card, counter::firmware_commands);
    if (known == std::end(command_table)) {
        os::complain(
            name_of(state.card).add(": firmware command 0x%x is not modelled", asked.opcode));
        return command_status::bad_opcode;
    }
    if (state.card.failed) {
        return command_status::internal_error;
    }
    if (is_chosen_to_fail(*known, state.card)) {
        count(state.card, counter::injected_failures);
        return status_for(shared().failure_errno);
    }
    if ((known->boxes & in_box) != 0) {
        asked.in = state.memory.physical(asked.in_parameter, firmware_command::mailbox_size);
        if (asked.in == nullptr) {
            return command_status::bad_parameter;
        }
    }
    if ((known->boxes & out_box) != 0) {
        asked.out = state.memory.physical(asked.out_parameter, firmware_command::mailbox_size);
        if (asked.out == nullptr) {
            return command_status::bad_parameter;
        }
        memset(asked.out, 0, largest_answer);
    }
    return known->run(state, asked);
}

std::optional<int> firmware_verb_named(std::string_view name) {
    const int number = number_of_verb(name);
    return number >= 0 || same_word(name, "any") ? std::optional(number) : std::nullopt;
}

text firmware_verb_names() {
    text names("any");
    for (const command_entry& each : command_table) {
        if (each.verb != nullptr && number_of_verb(each.verb) == &each - command_table) {
            names.add(", %s", each.verb);
        }
    }
    return names;
}

} // namespace mlx4sim
