// SPDX-License-Identifier: BSD-3-Clause
// The commands for queue pairs. The card has a QP only between RST2INIT and 2RST.
#include "sim/card/commands.h"
#include "sim/pci/firmware.h"

#include <bit>

namespace mlx4sim {
namespace {

// Offsets in a mailbox, where a word of `optional` bits comes before the QP's context.
namespace qpc {
constexpr size_t optional = 0, flags = 8, pdn = 12, mtu = 16, receive_ring = 17, send_ring = 18,
                 uar = 20, qpn = 24, remote_qpn = 28, pkey_index = 35, grh_and_path_bits = 37,
                 dlid = 38, timeout = 40, gid_index = 41, rate = 42, hop_limit = 43,
                 class_and_flow = 44, dgid = 48, port_and_sl = 64, requester = 120, send_psn = 128,
                 send_cqn = 132, responder = 152, rnr_and_receive_psn = 156, xrcdn = 160,
                 receive_cqn = 164, record = 168, qkey = 176, srqn = 180, options = 200,
                 pages = 208;
} // namespace qpc

// The bits that say which attributes a transition changes, beside those that it always does.
namespace changes {
constexpr uint32_t rights = 0x7U << 1, pkey_index = 1U << 4, qkey = 1U << 5, rnr_timer = 1U << 6,
                   path = 1U << 7, initiator_depth = 1U << 8, responder_depth = 1U << 9,
                   retries = 1U << 12, rnr_retries = 1U << 13, timeout = 1U << 14, port = 1U << 16;
} // namespace changes

constexpr uint32_t read_right = 1U << 15, write_right = 1U << 14, atomic_right = 1U << 13;
constexpr uint8_t rate_offset = 5; // from verbs' encoding

struct transition {
    uint16_t opcode;
    ibv_qp_state from, to;
};

// clang-format off
constexpr transition transitions[] = {
    {opcode::init2init_qp, IBV_QPS_INIT, IBV_QPS_INIT},
    {opcode::init2rtr_qp,  IBV_QPS_INIT, IBV_QPS_RTR},
    {opcode::rtr2rts_qp,   IBV_QPS_RTR,  IBV_QPS_RTS},
    {opcode::rts2rts_qp,   IBV_QPS_RTS,  IBV_QPS_RTS},
    {opcode::rts2sqd_qp,   IBV_QPS_RTS,  IBV_QPS_SQD},
    {opcode::sqd2sqd_qp,   IBV_QPS_SQD,  IBV_QPS_SQD},
    {opcode::sqd2rts_qp,   IBV_QPS_SQD,  IBV_QPS_RTS},
    {opcode::sqerr2rts_qp, IBV_QPS_SQE,  IBV_QPS_RTS},
};
// clang-format on

std::optional<ibv_qp_type> service_of(const uint8_t* box) {
    switch (box[qpc::flags + 1]) {
    case 0:
        return IBV_QPT_RC;
    case 1:
        return IBV_QPT_UC;
    case 3:
        return IBV_QPT_UD;
    case 6:
        return (be32(box + qpc::qpn) & xrc_target_bit) != 0 ? IBV_QPT_XRC_RECV : IBV_QPT_XRC_SEND;
    case 7:
        return management_qp;
    default:
        return std::nullopt;
    }
}

ring ring_from_byte(uint8_t size_and_stride) {
    return {0, 1U << (size_and_stride >> 3U & 0xfU), 16U << (size_and_stride & 7U)};
}

path decode_path(const uint8_t* box) {
    const uint32_t class_and_flow = be32(box + qpc::class_and_flow);
    path to{};
    to.dlid = be16(box + qpc::dlid);
    to.source_bits = box[qpc::grh_and_path_bits] & 0x7fU;
    to.global = (box[qpc::grh_and_path_bits] & 0x80U) != 0;
    to.sl = box[qpc::port_and_sl] >> 2U & 0xfU;
    to.rate = box[qpc::rate] != 0 ? box[qpc::rate] - rate_offset : 0;
    to.sgid_index = box[qpc::gid_index];
    to.hop_limit = box[qpc::hop_limit];
    to.traffic_class = static_cast<uint8_t>(class_and_flow >> 20U);
    to.flow_label = class_and_flow & 0xfffffU;
    std::copy_n(box + qpc::dgid, to.dgid.size(), to.dgid.begin());
    return to;
}

void encode_path(const qp_attributes& attr, uint8_t* box) {
    const path& to = attr.to;
    put_be16(box + qpc::dlid, to.dlid);
    box[qpc::grh_and_path_bits] = to.source_bits | (to.global ? 0x80 : 0);
    box[qpc::port_and_sl] = static_cast<uint8_t>((attr.via->number - 1U) << 6U | to.sl << 2U);
    box[qpc::rate] = to.rate != 0 ? to.rate + rate_offset : 0;
    box[qpc::gid_index] = to.sgid_index;
    box[qpc::hop_limit] = to.hop_limit;
    put_be32(box + qpc::class_and_flow, uint32_t{to.traffic_class} << 20U | to.flow_label);
    std::ranges::copy(to.dgid, box + qpc::dgid);
}

qp_attributes merged_attributes(const qp& queue, const firmware_command& asked) {
    const uint8_t* box = asked.in;
    const uint32_t requester = be32(box + qpc::requester);
    const uint32_t responder = be32(box + qpc::responder);
    const uint32_t changed = be32(box + qpc::optional);
    const auto take = [&]<class T>(uint32_t bit, T& field, uint32_t value) {
        field = (changed & bit) != 0 ? static_cast<T>(value) : field;
    };
    const auto right = [&](uint32_t bit, uint32_t access) {
        return (responder & bit) != 0 ? access : 0;
    };

    qp_attributes attr = queue.attr;
    take(changes::rights, attr.access,
         right(read_right, IBV_ACCESS_REMOTE_READ) | right(write_right, IBV_ACCESS_REMOTE_WRITE) |
             right(atomic_right, IBV_ACCESS_REMOTE_ATOMIC));
    take(changes::pkey_index, attr.pkey_index, box[qpc::pkey_index] & 0x7fU);
    take(changes::qkey, attr.qkey, be32(box + qpc::qkey));
    take(changes::rnr_timer, attr.rnr_timer, box[qpc::rnr_and_receive_psn] & 0x1fU);
    take(changes::initiator_depth, attr.initiator_depth, 1U << (requester >> 21U & 7U));
    take(changes::responder_depth, attr.responder_depth, 1U << (responder >> 21U & 7U));
    take(changes::retries, attr.retries, requester >> 16U & 7U);
    take(changes::rnr_retries, attr.rnr_retries, requester >> 13U & 7U);
    take(changes::timeout, attr.timeout, box[qpc::timeout] >> 3U);
    if ((changed & changes::path) != 0) {
        attr.to = decode_path(box);
    }
    // Until RTR the card is not told the port.
    if ((changed & changes::port) != 0 || asked.opcode == opcode::init2rtr_qp ||
        attr.via == nullptr) {
        attr.via = &queue.card->ports[box[qpc::port_and_sl] >> 6U & 1U];
    }
    if (asked.opcode == opcode::init2rtr_qp) {
        attr.mtu = 128U << (box[qpc::mtu] >> 5U);
        attr.dest_qpn = be32(box + qpc::remote_qpn) & mask24;
        attr.receive_psn = be32(box + qpc::rnr_and_receive_psn) & mask24;
    } else if (asked.opcode == opcode::rtr2rts_qp) {
        attr.send_psn = be32(box + qpc::send_psn) & mask24;
    }
    attr.announce_drain = asked.modifier >> 31U != 0;
    return attr;
}

uint32_t state_code(const qp& queue) {
    constexpr uint32_t sq_error = 4, drained = 5, draining = 7;
    if (queue.state == IBV_QPS_SQD) {
        return queue.draining() ? draining : drained;
    }
    return queue.state == IBV_QPS_SQE ? sq_error : uint32_t{queue.state};
}

uint32_t log_depth(uint8_t depth) {
    return depth != 0 ? static_cast<uint32_t>(std::countr_zero(depth)) : 0;
}

} // namespace

command_status reset_to_init(firmware& state, firmware_command& asked) {
    constexpr uint32_t has_srq = 1U << 24, inline_receive = 1U << 25;
    const uint8_t* box = asked.in;
    const auto number_at = [&](size_t offset) { return be32(box + offset) & mask24; };
    const auto service = service_of(box);
    const bool uses_srq = (be32(box + qpc::srqn) & has_srq) != 0;
    const uint64_t record = be64(box + qpc::record);
    qp_context wanted{
        .qpn = number_at(qpc::qpn),
        .type = service.value_or(IBV_QPT_RC),
        .memory = &state.space,
        .page = &state.page(number_at(qpc::uar)),
        .pdn = number_at(qpc::pdn),
        .xrcdn = number_at(qpc::xrcdn),
        .send_ring = ring_from_byte(box[qpc::send_ring]),
        .receive_ring = record != 0 ? ring_from_byte(box[qpc::receive_ring]) : ring{},
        .receive_record = record,
        .inline_receive = (be32(box + qpc::options) & inline_receive) != 0,
        .send_cq = shared().cqs.find(state.card.id, number_at(qpc::send_cqn)),
        .receive_cq = shared().cqs.find(state.card.id, number_at(qpc::receive_cqn)),
        .shared_rq = uses_srq ? shared().srqs.find(state.card.id, number_at(qpc::srqn)) : nullptr};
    if (!service || wanted.send_cq == nullptr || wanted.receive_cq == nullptr ||
        (uses_srq && wanted.shared_rq == nullptr)) {
        return command_status::bad_resource;
    }
    wanted.place_rings_at(queue_pages(box + qpc::pages));
    qp* queue = create_qp(state.card, wanted);
    if (queue == nullptr) {
        return command_status::bad_qp_state;
    }
    modify_qp(*queue, IBV_QPS_INIT, merged_attributes(*queue, asked));
    return command_status::ok;
}

command_status change_qp_state(firmware& state, firmware_command& asked) {
    qp* queue = find_qp(state.card, asked.modifier & mask24);
    if (queue == nullptr) {
        return command_status::bad_qp_state;
    }
    if (asked.opcode == opcode::to_err_qp) {
        modify_qp(*queue, IBV_QPS_ERR, queue->attr);
        return command_status::ok;
    }
    // The card may have failed the QP since the driver last looked.
    const transition& step = *std::ranges::find(transitions, asked.opcode, &transition::opcode);
    if (queue->state != step.from) {
        return command_status::bad_qp_state;
    }
    modify_qp(*queue, step.to, merged_attributes(*queue, asked));
    return command_status::ok;
}

command_status query_qp_context(firmware& state, firmware_command& asked) {
    constexpr uint32_t migrated = 3U << 11;
    const qp* queue = find_qp(state.card, asked.modifier & mask24);
    if (queue == nullptr) {
        return command_status::ok; // zeroes say RESET
    }
    const qp_attributes& attr = queue->attr;
    const auto right = [&](uint32_t access, uint32_t bit) {
        return (attr.access & access) != 0 ? bit : 0;
    };
    uint8_t* box = asked.out;
    put_be32(box + qpc::flags, state_code(*queue) << 28U | migrated);
    box[qpc::mtu] = static_cast<uint8_t>(std::bit_width(attr.mtu / 256) << 5U);
    put_be32(box + qpc::qpn, queue->qpn);
    put_be32(box + qpc::remote_qpn, attr.dest_qpn);
    box[qpc::pkey_index] = static_cast<uint8_t>(attr.pkey_index);
    box[qpc::timeout] = static_cast<uint8_t>(attr.timeout << 3U);
    encode_path(attr, box);
    put_be32(box + qpc::requester, log_depth(attr.initiator_depth) << 21U | attr.retries << 16U |
                                       attr.rnr_retries << 13U);
    put_be32(box + qpc::send_psn, attr.send_psn);
    put_be32(box + qpc::responder, log_depth(attr.responder_depth) << 21U |
                                       right(IBV_ACCESS_REMOTE_READ, read_right) |
                                       right(IBV_ACCESS_REMOTE_WRITE, write_right) |
                                       right(IBV_ACCESS_REMOTE_ATOMIC, atomic_right));
    put_be32(box + qpc::rnr_and_receive_psn, uint32_t{attr.rnr_timer} << 24U | attr.receive_psn);
    put_be32(box + qpc::qkey, attr.qkey);
    return command_status::ok;
}

command_status to_reset(firmware& state, firmware_command& asked) {
    if (qp* queue = find_qp(state.card, asked.modifier & mask24)) {
        destroy(*queue);
    }
    return command_status::ok;
}

} // namespace mlx4sim
