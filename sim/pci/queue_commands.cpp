// SPDX-License-Identifier: BSD-3-Clause
// The commands for event queues, completion queues and shared receive queues.
#include "sim/card/commands.h"
#include "sim/pci/firmware.h"

namespace mlx4sim {
namespace {

command_status status_of(bool done) {
    return done ? command_status::ok : command_status::bad_resource_state;
}

// An EQ's context and a CQ's agree in these fields.
ring ring_of(const uint8_t* context, uint32_t stride) {
    return {queue_pages(context + 24), 1U << (context[12] & 0x1fU), stride};
}

cq* find_cq(const firmware& state, uint32_t cqn) {
    return shared().cqs.find(state.card.id, cqn & mask24);
}

srq* find_srq(const firmware& state, uint32_t srqn) {
    return shared().srqs.find(state.card.id, srqn & mask24);
}

} // namespace

command_status sw2hw_eq(firmware& state, firmware_command& asked) {
    return status_of(state.events.create(
        asked.modifier, ring_of(asked.in, event_queues::entry_size), asked.in[23]));
}

command_status hw2sw_eq(firmware& state, firmware_command& asked) {
    return status_of(state.events.destroy(asked.modifier));
}

command_status map_eq(firmware& state, firmware_command& asked) {
    const bool unmap = asked.modifier >> 31U != 0;
    return status_of(state.events.subscribe(asked.modifier & mask24, asked.in_parameter, !unmap));
}

command_status sw2hw_cq(firmware& state, firmware_command& asked) {
    constexpr uint32_t timestamp_flag = 1U << 19;
    uar& page = state.page(be32(asked.in + 12) & mask24);
    const cq* made = create_cq(state.card, asked.modifier,
                               {.memory = &state.space,
                                .page = &page,
                                .buffer = ring_of(asked.in, state.tables.cqe_size),
                                .record = be64(asked.in + 56),
                                .event_queue = asked.in[23],
                                .timestamps = (be32(asked.in) & timestamp_flag) != 0});
    // The card is not told when a page passes to another process, but nobody posts without a CQ.
    if (made != nullptr && state.tables.cqs_of_page[&page]++ == 0) {
        std::ranges::fill(page.registers, blueflame_register{});
    }
    return status_of(made != nullptr);
}

// The other variant sets the moderation of events, which is not modelled.
command_status modify_cq(firmware& state, firmware_command& asked) {
    cq* queue = find_cq(state, asked.modifier);
    if (queue == nullptr || asked.variant != 0) {
        return status_of(queue != nullptr);
    }
    return resize_cq(*queue, ring_of(asked.in, queue->buffer.stride))
               ? command_status::ok
               : command_status::bad_parameter;
}

command_status hw2sw_cq(firmware& state, firmware_command& asked) {
    cq* queue = find_cq(state, asked.modifier);
    if (queue != nullptr) {
        --state.tables.cqs_of_page[queue->page];
        destroy(*queue);
    }
    return status_of(queue != nullptr);
}

// An SRQ that is not for XRC names CQ 0, which is the firmware's.
command_status sw2hw_srq(firmware& state, firmware_command& asked) {
    const uint8_t* context = asked.in;
    return status_of(create_srq(state.card, asked.modifier,
                                {.memory = &state.space,
                                 .buffer = {queue_pages(context + 16), 1U << (context[0] & 0xfU),
                                            16U << (context[4] & 7U)},
                                 .record = be64(context + 40),
                                 .pdn = be32(context + 24) & mask24,
                                 .xrcdn = be16(context + 6),
                                 .xrc_cq = find_cq(state, be32(context + 8))}) != nullptr);
}

command_status arm_srq_limit(firmware& state, firmware_command& asked) {
    srq* queue = find_srq(state, asked.modifier);
    if (queue != nullptr) {
        arm_srq(*queue, static_cast<uint16_t>(asked.in_parameter));
    }
    return status_of(queue != nullptr);
}

command_status query_srq_limit(firmware& state, firmware_command& asked) {
    const srq* queue = find_srq(state, asked.modifier);
    if (queue != nullptr) {
        put_be16(asked.out + 28, queue->limit);
    }
    return status_of(queue != nullptr);
}

command_status hw2sw_srq(firmware& state, firmware_command& asked) {
    srq* queue = find_srq(state, asked.modifier);
    if (queue != nullptr) {
        destroy(*queue);
    }
    return status_of(queue != nullptr);
}

} // namespace mlx4sim
