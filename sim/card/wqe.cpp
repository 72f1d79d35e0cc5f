// SPDX-License-Identifier: BSD-3-Clause
// Takes a send WQE apart and describes it.
#include "sim/card/wqe.h"

#include <cinttypes>

namespace mlx4sim {
namespace {

constexpr uint32_t inline_flag = 1U << 31;
constexpr uint32_t inline_length_mask = 0x3ff;
constexpr uint32_t inline_header_size = 4;
constexpr uint32_t datagram_segment_size = 48;
constexpr uint32_t key_segment_size = 32; // bind and local invalidate
constexpr size_t max_described_segments = 8;

datagram_address decode_datagram(const uint8_t* at, bool ethernet) {
    const uint32_t port_and_pd = be32(at);
    const uint32_t class_and_flow = be32(at + 12);
    datagram_address address{};
    address.pdn = port_and_pd & mask24;
    address.port_number = (port_and_pd >> 24U) & 3U;
    address.qpn = be32(at + 32) & mask24;
    address.qkey = be32(at + 36);

    path& to = address.to;
    to.loopback = (port_and_pd >> 31U) != 0;
    to.global = (at[5] & 0x80U) != 0;
    to.source_bits = at[5] & 0x7fU;
    to.dlid = be16(at + 6);
    to.sgid_index = at[9];
    to.rate = at[10];
    to.hop_limit = at[11];
    to.sl = static_cast<uint8_t>(class_and_flow >> (ethernet ? 29U : 28U));
    to.traffic_class = static_cast<uint8_t>(class_and_flow >> 20U);
    to.flow_label = class_and_flow & 0xfffffU;
    std::copy_n(at + 16, to.dgid.size(), to.dgid.begin());
    if (ethernet) {
        to.vlan = (port_and_pd & 1U << 29) != 0 ? be16(at + 40) & 0xfffU : 0;
        std::copy_n(at + 42, to.mac.size(), to.mac.begin());
    }
    return address;
}

window_binding decode_binding(const uint8_t* at) {
    const auto bit = [](uint8_t byte, unsigned number) { return (byte >> number & 1U) != 0; };
    return {.access = (bit(at[0], 7) ? uint32_t{IBV_ACCESS_REMOTE_ATOMIC} : 0) |
                      (bit(at[0], 6) ? uint32_t{IBV_ACCESS_REMOTE_WRITE} : 0) |
                      (bit(at[0], 5) ? uint32_t{IBV_ACCESS_REMOTE_READ} : 0),
            .type2 = bit(at[4], 7),
            .zero_based = bit(at[4], 6),
            .rkey = be32(at + 8),
            .lkey = be32(at + 12),
            .start = be64(at + 16),
            .length = be64(at + 24)};
}

void describe_path(text& out, const port& via, const path& to) {
    out.add(" port=%u", via.number);
    if (via.ethernet) {
        out.add(" mac=%02x:%02x:%02x:%02x:%02x:%02x vlan=%u", to.mac[0], to.mac[1], to.mac[2],
                to.mac[3], to.mac[4], to.mac[5], to.vlan);
    } else {
        out.add(" dlid=%u path_bits=%u", to.dlid, to.source_bits);
    }
    out.add(" sl=%u", to.sl);
    if (to.global) {
        out.add(" gid_index=%u tclass=%u flow=%u hops=%u", to.sgid_index, to.traffic_class,
                to.flow_label, to.hop_limit);
    }
}

void describe_flags(text& out, const wqe& raw) {
    out.add("%s%s%s%s%s", raw.signalled() ? " signalled" : "", raw.fence() ? " fence" : "",
            raw.solicited() ? " solicited" : "", raw.strong_order() ? " strong_order" : "",
            raw.ip_checksum() || raw.l4_checksum() ? " checksum" : "");
}

} // namespace

const char* op::name(uint8_t code) {
    switch (code) {
    case nop:
        return "NOP";
    case send_invalidate:
        return "SEND_INVAL";
    case write:
        return "RDMA_WRITE";
    case write_immediate:
        return "RDMA_WRITE_IMM";
    case send:
        return "SEND";
    case send_immediate:
        return "SEND_IMM";
    case read:
        return "RDMA_READ";
    case compare_swap:
        return "ATOMIC_CS";
    case fetch_add:
        return "ATOMIC_FA";
    case masked_compare_swap:
        return "MASKED_ATOMIC_CS";
    case masked_fetch_add:
        return "MASKED_ATOMIC_FA";
    case bind:
        return "BIND_MW";
    case local_invalidate:
        return "LOCAL_INVAL";
    default:
        return "UNKNOWN_OPCODE";
    }
}

uint64_t wqe::digest() const {
    constexpr uint64_t without_index_and_qpn = 0xff0000ff'000000ff;
    uint64_t sum = be64(bytes) & without_index_and_qpn;
    for (uint32_t offset = 8; offset < size(); offset += 8) {
        sum = random_stream{sum}.next() ^ be64(bytes + offset);
    }
    return sum;
}

request::request(const qp& queue, const wqe& source) : raw(source), opcode(source.opcode()) {
    const uint32_t headers = decode_headers(queue);
    if (raw.size() < headers) {
        breaks("malformed-wqe", "the WQE is shorter than the segments that its opcode needs");
    } else if (!op::is_local(opcode)) {
        decode_segments(queue, headers);
    }
}

void request::breaks(const char* rule, const char* how) {
    broken_rule = rule;
    breach = how;
}

// Returns where the data segments start.
uint32_t request::decode_headers(const qp& queue) {
    const uint8_t* at = raw.bytes + segment_size;
    if (queue.type == IBV_QPT_UD) { // a NOP has a datagram segment too
        address = decode_datagram(at, queue.attr.via->ethernet);
        if (queue.card->is_mthca() && !address.to.global && be32(&address.to.dgid[12]) != 2) {
            breaks("address-vector", "the address vector is not in registered memory, or has "
                                     "neither a GRH nor a GID that ends in 2");
        }
        return segment_size + datagram_segment_size;
    }
    if (opcode == op::bind) {
        binding = decode_binding(at);
        return segment_size + key_segment_size;
    }
    if (opcode == op::local_invalidate) {
        rkey = be32(at + 8);
        return segment_size + key_segment_size;
    }
    if (queue.type == IBV_QPT_RAW_PACKET ||
        !(op::is_write(opcode) || opcode == op::read || op::is_atomic(opcode))) {
        return segment_size;
    }
    remote_address = be64(at);
    rkey = be32(at + 8);
    if (!op::is_atomic(opcode)) {
        return 2 * segment_size;
    }
    atomic = {be64(at + 16), be64(at + 24), UINT64_MAX, UINT64_MAX};
    if (opcode != op::masked_compare_swap) {
        return 3 * segment_size;
    }
    atomic.swap_mask = be64(at + 32);
    atomic.compare_mask = be64(at + 40);
    return 4 * segment_size;
}

void request::decode_segments(const qp& queue, uint32_t offset) {
    while (offset < raw.size()) {
        const uint8_t* at = raw.bytes + offset;
        const uint32_t head = be32(at);
        data_segment segment{nullptr, be64(at + 8), be32(at + 4), head};
        uint32_t size = segment_size;
        if ((head & inline_flag) != 0) {
            segment = {at + inline_header_size, 0, 0, head & inline_length_mask};
            size = inline_header_size + segment.length;
        }
        if (head == 0) {
            return breaks("zero-length-segment",
                          "a data segment has length 0, which may mean 2 GiB; leave it out");
        }
        if (offset % chunk_size + size > chunk_size && !queue.card->is_mthca()) {
            return breaks("inline-across-64", "an inline segment crosses a 64-byte boundary");
        }
        if (offset + size > raw.size()) {
            return breaks("malformed-wqe", "an inline segment runs past the end of the WQE");
        }
        if (segment.length != 0) {
            segments_[segment_count_++] = segment;
            length += segment.length;
        }
        offset += static_cast<uint32_t>(round_up(size, segment_size));
    }
}

text request::describe(const qp& queue) const {
    text out("WQE %u %s size=%u length=%" PRIu64, raw.index, op::name(opcode), raw.size(), length);
    describe_flags(out, raw);
    if (queue.type == IBV_QPT_UD) {
        describe_path(out, *queue.attr.via, address.to);
        out.add(" dqpn=0x%x qkey=0x%x", address.qpn, address.qkey);
    } else if (queue.type != IBV_QPT_RAW_PACKET && queue.type != management_qp &&
               !op::is_local(opcode)) {
        describe_path(out, *queue.attr.via, queue.attr.to);
        out.add(" dqpn=0x%x", queue.attr.dest_qpn);
    }
    if (queue.type == IBV_QPT_XRC_SEND) {
        out.add(" srqn=0x%x", raw.remote_srqn());
    }
    if (opcode == op::send_immediate || opcode == op::write_immediate) {
        out.add(" imm=0x%x", raw.immediate());
    } else if (opcode == op::send_invalidate || opcode == op::local_invalidate) {
        out.add(" invalidate=0x%x", opcode == op::send_invalidate ? raw.immediate() : rkey);
    } else if (opcode == op::bind) {
        out.add(" rkey=0x%x lkey=0x%x range=0x%" PRIx64 "+%" PRIu64, binding.rkey, binding.lkey,
                binding.start, binding.length);
    }
    if (op::is_write(opcode) || opcode == op::read || op::is_atomic(opcode)) {
        out.add(" raddr=0x%" PRIx64 " rkey=0x%x", remote_address, rkey);
    }
    if (op::is_atomic(opcode)) {
        out.add(" operand=0x%" PRIx64 " compare=0x%" PRIx64, atomic.swap_or_add, atomic.compare);
    }
    if (opcode == op::masked_compare_swap) {
        out.add(" masks=0x%" PRIx64 ",0x%" PRIx64, atomic.swap_mask, atomic.compare_mask);
    }
    for (const data_segment& part :
         segments().first(std::min(segment_count_, max_described_segments))) {
        if (part.inline_data != nullptr) {
            out.add(" [inline %u]", part.length);
        } else {
            out.add(" [0x%" PRIx64 "+%u lkey=0x%x]", part.address, part.length, part.lkey);
        }
    }
    return segment_count_ > max_described_segments ? out.add(" ...") : out;
}

} // namespace mlx4sim
