// SPDX-License-Identifier: BSD-3-Clause
// The words for WQEs and CQEs.
#include "engine/native/describe.h"

#include "engine/error.h"

#include <cinttypes>

namespace mlx4::engine {
namespace {

template <typename Segment>
const Segment& read(const std::byte* wqe, unsigned& offset) noexcept {
    offset += sizeof(Segment);
    return *reinterpret_cast<const Segment*>(wqe + offset - sizeof(Segment));
}

std::string describe_payload(const std::byte* wqe, unsigned offset, unsigned end) {
    std::string text;
    unsigned inline_bytes = 0;
    while (offset < end) {
        const auto& segment = *reinterpret_cast<const data_seg*>(wqe + offset);
        const uint32_t length = segment.length.host();
        if ((length & inline_flag) != 0) {
            inline_bytes += length & ~inline_flag;
            offset += units_for(inline_header + (length & ~inline_flag)) * wqe_unit;
        } else {
            text += format(", %u bytes at 0x%" PRIx64 " lkey 0x%x", length, segment.address.host(),
                           segment.lkey.host());
            offset += sizeof segment;
        }
    }
    return inline_bytes > 0 ? format(", %u bytes inline", inline_bytes) + text : text;
}

} // namespace

const char* name_of(opcode op) noexcept {
    switch (op) {
    case opcode::nop:
        return "NOP";
    case opcode::send_invalidate:
        return "send with invalidate";
    case opcode::write:
        return "RDMA write";
    case opcode::write_immediate:
        return "RDMA write with immediate";
    case opcode::send:
        return "send";
    case opcode::send_immediate:
        return "send with immediate";
    case opcode::read:
        return "RDMA read";
    case opcode::compare_swap:
        return "compare-swap";
    case opcode::fetch_add:
        return "fetch-add";
    case opcode::masked_compare_swap:
        return "masked compare-swap";
    case opcode::masked_fetch_add:
        return "masked fetch-add";
    case opcode::bind_window:
        return "window bind";
    case opcode::local_invalidate:
        return "local invalidate";
    }
    return "unknown operation";
}

std::string describe(const cqe& entry) {
    std::string text = format("%s on QP 0x%x", entry.is_send() ? "send" : "receive", entry.qpn());
    if (entry.is_xrc_receive()) {
        text += format(" for SRQ 0x%x", entry.srqn());
    }
    text += format(", WQE %u", entry.wqe_index.host());
    if (entry.is_error()) {
        text += format(": %s (syndrome 0x%02x, vendor 0x%02x)", name_of(entry.cause),
                       static_cast<unsigned>(entry.cause), entry.vendor_syndrome);
    }
    return text;
}

std::string describe_wqe(const std::byte* wqe, ibv_qp_type type) {
    unsigned offset = 0;
    const auto& ctrl = read<ctrl_seg>(wqe, offset);
    const opcode op = ctrl.op();
    std::string text = name_of(op);
    if (op == opcode::nop || op >= opcode::bind_window) {
        return text;
    }
    if (type == IBV_QPT_XRC_SEND) {
        text += format(" via SRQ 0x%x", ctrl.srqn_flags.host() >> ctrl_seg::srqn_shift);
    }
    if (type == IBV_QPT_UD) {
        const auto& to = read<datagram_seg>(wqe, offset);
        text += format(" to LID 0x%x QP 0x%x", to.av.dlid.host(), to.qpn.host());
    } else if (op == opcode::write || op == opcode::write_immediate || fetches(op)) {
        const auto& remote = read<remote_seg>(wqe, offset);
        text += format(" at 0x%" PRIx64 " rkey 0x%x", remote.address.host(), remote.rkey.host());
    }
    if (fetches(op) && op != opcode::read) {
        offset += sizeof(atomic_seg);
        offset += op == opcode::masked_compare_swap ? sizeof(atomic_mask_seg) : 0;
    }
    return text + describe_payload(wqe, offset, ctrl.units() * wqe_unit);
}

} // namespace mlx4::engine
