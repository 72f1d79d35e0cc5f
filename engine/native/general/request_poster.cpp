// SPDX-License-Identifier: BSD-3-Clause
// Checks a request and turns it into a WQE.
#include "engine/native/general/request_poster.h"

#include "engine/error.h"

#include <numeric>

namespace mlx4::engine {
namespace {

constexpr unsigned mac_bytes = 6;

bool is_atomic(opcode op) noexcept {
    return fetches(op) && op != opcode::read;
}

bool is_local(opcode op) noexcept {
    return op == opcode::nop || op == opcode::bind_window || op == opcode::local_invalidate;
}

bool has_remote_address(opcode op) noexcept {
    return op == opcode::write || op == opcode::write_immediate || fetches(op);
}

size_t total_length(std::span<const ibv_sge> data) noexcept {
    return std::accumulate(data.begin(), data.end(), size_t{0},
                           [](size_t sum, const ibv_sge& piece) { return sum + piece.length; });
}

bool can_offload_checksums(ibv_qp* qp) {
    ibv_device_attr device{};
    ibv_qp_attr attr{};
    ibv_qp_init_attr init{};
    ibv_port_attr port{};
    int err = ibv_query_device(qp->context, &device);
    err = err != 0 ? err : ibv_query_qp(qp, &attr, IBV_QP_PORT, &init);
    err = err != 0 ? err : ibv_query_port(qp->context, attr.port_num, &port);
    if (err != 0) {
        fail_to("query a QP's port", err);
    }
    if (port.link_layer == IBV_LINK_LAYER_ETHERNET) {
        return qp->qp_type == IBV_QPT_RAW_PACKET &&
               (device.device_cap_flags & IBV_DEVICE_RAW_IP_CSUM) != 0;
    }
    return qp->qp_type == IBV_QPT_UD && (device.device_cap_flags & IBV_DEVICE_UD_IP_CSUM) != 0;
}

bind_seg make_bind_seg(const window_binding& binding) noexcept {
    const auto if_allowed = [&](unsigned access, uint32_t bit) {
        return (binding.access & access) != 0 ? bit : 0;
    };
    return {.rights = be32(if_allowed(IBV_ACCESS_REMOTE_ATOMIC, bind_seg::remote_atomic) |
                           if_allowed(IBV_ACCESS_REMOTE_WRITE, bind_seg::remote_write) |
                           if_allowed(IBV_ACCESS_REMOTE_READ, bind_seg::remote_read)),
            .kind = be32(if_allowed(IBV_ACCESS_ZERO_BASED, bind_seg::zero_based) |
                         (binding.type_2 ? bind_seg::type_2 : 0)),
            .new_rkey = be32(binding.new_rkey),
            .lkey = be32(binding.region_lkey),
            .address = be64(binding.address),
            .length = be64(binding.length)};
}

// Returns the WQE's length in units.
unsigned write_payload(std::byte* wqe, unsigned offset, const send_request& request) noexcept {
    if (request.inlined) {
        inline_writer writer(wqe, offset);
        for (const ibv_sge& piece : request.data) {
            writer.append(reinterpret_cast<const void*>(piece.addr), piece.length);
        }
        return writer.finish();
    }
    // Backwards, so that the segment that opens a chunk is the last of that chunk to be written.
    auto* segments = &segment_at<data_seg>(wqe, offset);
    for (size_t i = request.data.size(); i-- > 0;) {
        const ibv_sge& piece = request.data[i];
        write_data(segments[i], reinterpret_cast<const void*>(piece.addr), piece.length,
                   be32(piece.lkey));
    }
    return offset / wqe_unit + request.data.size();
}

} // namespace

const char* describe(refusal reason) noexcept {
    switch (reason) {
    case refusal::none:
        break;
    case refusal::queue_full:
        return "the send queue is full";
    case refusal::wrong_qp_type:
        return "this type of QP does not have the operation";
    case refusal::too_many_segments:
        return "the gather list is longer than the QP or the operation allows";
    case refusal::too_long_for_inline:
        return "the payload is longer than the QP's inline size";
    case refusal::cannot_be_inline:
        return "only a send or a write can be inline";
    case refusal::bad_atomic_buffer:
        return "an atomic needs one buffer of 8 bytes";
    case refusal::stride_too_small:
        return "a masked compare-swap needs a QP with 3 gather entries or more";
    case refusal::no_destination:
        return "a datagram needs a destination";
    case refusal::no_checksum_offload:
        return "checksums are offloaded only for UD on InfiniBand and for raw Ethernet";
    case refusal::no_ethernet_header:
        return "a frame's first buffer must hold the destination MAC address";
    }
    return "accepted";
}

request_poster::request_poster(ibv_qp* qp, bool signal_all, blueflame* reg)
    : ring_(qp), blueflame_(reg), ids_(ring_.slots()), type_(qp->qp_type), signal_all_(signal_all),
      offloads_checksums_(can_offload_checksums(qp)) {}

bool request_poster::takes(opcode op) const noexcept {
    switch (type_) {
    case IBV_QPT_RAW_PACKET:
        return op == opcode::nop || op == opcode::send;
    case IBV_QPT_UD:
        return op == opcode::nop || op == opcode::send || op == opcode::send_immediate;
    case IBV_QPT_UC:
        return !fetches(op);
    default:
        return true;
    }
}

unsigned request_poster::payload_offset(opcode op) const noexcept {
    return sizeof(ctrl_seg) + (type_ == IBV_QPT_UD ? sizeof(datagram_seg) : 0) +
           (has_remote_address(op) ? sizeof(remote_seg) : 0) +
           (is_atomic(op) ? sizeof(atomic_seg) : 0) +
           (op == opcode::masked_compare_swap ? sizeof(atomic_mask_seg) : 0) +
           (op == opcode::bind_window ? sizeof(bind_seg) : 0) +
           (op == opcode::local_invalidate ? sizeof(invalidate_seg) : 0);
}

refusal request_poster::check(const send_request& request) const noexcept {
    if (ring_.room() == 0) {
        return refusal::queue_full;
    }
    if (!takes(request.op)) {
        return refusal::wrong_qp_type;
    }
    if (request.checksums && !offloads_checksums_) {
        return refusal::no_checksum_offload;
    }
    // The kernel gives every WQE of a UD QP a datagram segment, a NOP's too.
    if (type_ == IBV_QPT_UD && request.destination == nullptr) {
        return refusal::no_destination;
    }
    if (type_ == IBV_QPT_RAW_PACKET && request.op != opcode::nop &&
        (request.data.empty() || request.data[0].length < mac_bytes)) {
        return refusal::no_ethernet_header;
    }
    return check_payload(request);
}

refusal request_poster::check_payload(const send_request& request) const noexcept {
    const opcode op = request.op;
    const unsigned offset = payload_offset(op);
    const unsigned limit = std::min(ring_.stride(), max_wqe_bytes);
    if (request.inlined) {
        if (fetches(op) || is_local(op)) {
            return refusal::cannot_be_inline;
        }
        return total_length(request.data) <= inline_capacity(offset, limit)
                   ? refusal::none
                   : refusal::too_long_for_inline;
    }
    const size_t segments = request.data.size();
    const bool fits = offset + segments * sizeof(data_seg) <= limit;
    if (is_atomic(op)) {
        if (segments != 1 || request.data[0].length != sizeof(uint64_t)) {
            return refusal::bad_atomic_buffer;
        }
        return fits ? refusal::none : refusal::stride_too_small;
    }
    if (!fits || (is_local(op) && segments > 0) ||
        (op == opcode::read && segments > max_read_segments)) {
        return refusal::too_many_segments;
    }
    return refusal::none;
}

void request_poster::write_headers(std::byte* wqe, const send_request& request) const noexcept {
    constexpr unsigned first = sizeof(ctrl_seg);
    const opcode op = request.op;
    if (op == opcode::bind_window) {
        segment_at<bind_seg>(wqe, first) = make_bind_seg(request.binding);
    } else if (op == opcode::local_invalidate) {
        segment_at<invalidate_seg>(wqe, first) = {be64(0), be32(request.invalidate_key), {}};
    } else if (has_remote_address(op)) {
        write_remote(wqe, request.remote_address, be32(request.rkey));
    } else if (type_ == IBV_QPT_UD) {
        segment_at<datagram_seg>(wqe, first) = *request.destination;
    }
    if (is_atomic(op)) {
        write_atomic(wqe, request.swap_add, op == opcode::fetch_add ? 0 : request.compare);
    }
    if (op == opcode::masked_compare_swap) {
        write_atomic_masks(wqe, request.swap_mask, request.compare_mask);
    }
}

void request_poster::write_control(std::byte* wqe, const send_request& request,
                                   unsigned units) const noexcept {
    const opcode op = request.op;
    const bool ordered = request.strong_order || (is_local(op) && op != opcode::nop);
    auto& ctrl = segment_at<ctrl_seg>(wqe, 0);
    ctrl.qpn_size = be32(units | (request.fence ? ctrl_seg::fence : 0));
    ctrl.srqn_flags = be32((type_ == IBV_QPT_XRC_SEND ? request.srqn << ctrl_seg::srqn_shift : 0) |
                           (request.signal || signal_all_ ? ctrl_seg::signal : 0) |
                           (request.solicited ? ctrl_seg::solicited : 0) |
                           (request.checksums ? ctrl_seg::checksums : 0) |
                           (ordered ? ctrl_seg::strong_order : 0));
    if (op == opcode::send_immediate || op == opcode::write_immediate) {
        ctrl.immediate = request.immediate;
    } else {
        ctrl.immediate = be32(op == opcode::send_invalidate ? request.invalidate_key : 0);
    }
    if (type_ == IBV_QPT_RAW_PACKET && op == opcode::send) {
        // Here "solicited" means "no ICRC", and the adapter wants the destination MAC address in
        // the control segment to decide on loopback.
        const auto* frame = reinterpret_cast<const std::byte*>(request.data[0].addr);
        ctrl.srqn_flags = ctrl.srqn_flags | be32(ctrl_seg::solicited);
        std::memcpy(static_cast<void*>(&ctrl.srqn_flags), frame, 2);
        std::memcpy(static_cast<void*>(&ctrl.immediate), frame + 2, mac_bytes - 2);
    }
}

post_result request_poster::post(std::span<const send_request> chain) noexcept {
    post_result result{0, refusal::none};
    for (const send_request& request : chain) {
        result.reason = check(request);
        if (result.reason != refusal::none) {
            break;
        }
        ring_.prepare(1);
        std::byte* wqe = ring_.next_slot();
        write_headers(wqe, request);
        const unsigned units = write_payload(wqe, payload_offset(request.op), request);
        write_control(wqe, request, units);
        const unsigned chunks = chunks_for(units);
        if (chunks > 1) {
            ring_.note_long_wqe(chunks);
        }
        // No driver pushes a WQE that is a control segment alone.
        const bool push = chain.size() == 1 && blueflame_ != nullptr && *blueflame_ && units > 1 &&
                          chunks * wqe_chunk <= blueflame_half;
        if (push) {
            auto& ctrl = segment_at<ctrl_seg>(wqe, 0);
            ctrl.qpn_size = ctrl.qpn_size | ring_.qpn_and_size(0);
        }
        ids_[ring_.head() & (ring_.slots() - 1)] = request.id;
        ring_.hand_over(request.op);
        ++result.posted;
        if (push) {
            blueflame_->push(wqe, chunks);
            return result;
        }
    }
    if (result.posted > 0) {
        ring_.ring_doorbell();
    }
    return result;
}

uint64_t request_poster::complete(const cqe& entry) noexcept {
    const uint16_t index = entry.wqe_index.host();
    ring_.retire_through(index);
    return ids_[index & (ring_.slots() - 1)];
}

} // namespace mlx4::engine
