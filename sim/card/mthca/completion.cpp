// SPDX-License-Identifier: BSD-3-Clause
// Writes InfiniHost's CQEs, which software hands back one by one.
#include "sim/card/mthca/completion.h"

#include "sim/card/completion.h"
#include "sim/card/cqe_layout.h"
#include "sim/card/dma.h"
#include "sim/card/mthca/link.h"
#include "sim/fabric/report.h"

#include <infiniband/opcode.h>

namespace mlx4sim::mthca {
namespace {

namespace from = cqe_layout::field;
namespace place {
constexpr size_t qpn = 0, source_qpn = 8, sl_and_path = 12, source_lid = 14, immediate = 16,
                 syndrome = 16, vendor_syndrome = 17, doorbells = 18, byte_count = 20, wqe = 24,
                 opcode = 28, side = 29, owner = 31;
} // namespace place

constexpr uint8_t card_owns = 0x80;
constexpr uint8_t send_side = 0x80;
constexpr uint8_t failed_receive = 0xfe;
constexpr uint8_t failed_send = 0xff;

// A receive is reported by the opcode of its last packet.
uint8_t packet_opcode(receive_opcode kind, bool only_packet) {
    switch (kind) {
    case receive_opcode::write_immediate:
        return only_packet ? IBV_OPCODE_RDMA_WRITE_ONLY_WITH_IMMEDIATE
                           : IBV_OPCODE_RDMA_WRITE_LAST_WITH_IMMEDIATE;
    case receive_opcode::send_immediate:
        return only_packet ? IBV_OPCODE_SEND_ONLY_WITH_IMMEDIATE
                           : IBV_OPCODE_SEND_LAST_WITH_IMMEDIATE;
    default:
        return only_packet ? IBV_OPCODE_SEND_ONLY : IBV_OPCODE_SEND_LAST;
    }
}

void describe_receive(const qp& origin, const uint8_t* in, uint8_t* out) {
    const auto kind = static_cast<receive_opcode>(in[from::flags] & cqe_layout::opcode_mask);
    const uint32_t source = be32(in + from::source); // the GRH's flag and path bits above the QPN
    put_be32(out + place::source_qpn, source & mask24);
    put_be16(out + place::sl_and_path, (be16(in + from::sl_and_vlan) & 0xf000U) | source >> 24U);
    put_be16(out + place::source_lid, be16(in + from::link_address));
    put_be32(out + place::immediate, kind == receive_opcode::send
                                         ? uint32_t{origin.attr.pkey_index} << 16U
                                         : be32(in + from::immediate));
    out[place::opcode] = packet_opcode(kind, origin.type == IBV_QPT_UD ||
                                                 be32(in + from::byte_count) <= origin.attr.mtu);
}

uint32_t receive_offset(const qp& origin, uint32_t index) {
    return (origin.shared_rq != nullptr ? origin.shared_rq->buffer : origin.receive_ring)
        .offset_of(index);
}

// `out` starts as junk, which stays in the fields that this kind of CQE does not define.
void translate(const qp& origin, const completion& news, uint8_t* out) {
    const uint8_t* in = news.connectx;
    const bool sent = (in[from::flags] & cqe_layout::send_flag) != 0;
    const uint8_t opcode = in[from::flags] & cqe_layout::opcode_mask;
    const uint32_t offset = (sent ? send_offset : receive_offset)(origin, news.wqe_index);
    put_be32(out + place::qpn, origin.qpn);
    put_be32(out + place::wqe, offset | (be32(out + place::wqe) & low_bits));
    out[place::owner] = 0;
    if (opcode == cqe_layout::error_opcode) {
        out[place::opcode] = sent ? failed_send : failed_receive;
        out[place::syndrome] = in[from::syndrome];
        out[place::vendor_syndrome] = in[from::vendor_syndrome];
        put_be16(out + place::doorbells, news.doorbells);
        return;
    }
    put_be32(out + place::byte_count, be32(in + from::byte_count));
    out[place::side] = sent ? send_side : 0;
    if (sent) {
        out[place::opcode] = opcode;
    } else {
        describe_receive(origin, in, out);
    }
}

} // namespace

void produce(cq& queue, const qp& origin, const completion& news) {
    const uint64_t slot = queue.buffer.at(queue.produced);
    if (uint8_t owner = 0;
        dma_read(*queue.memory, slot + place::owner, &owner, 1) && (owner & card_owns) == 0) {
        violation(origin, "cqe-owner",
                  text("the slot for CQE %u of CQ 0x%x was reported as consumed, but was not "
                       "handed back",
                       queue.produced, static_cast<uint32_t>(queue.number)));
    }
    uint8_t bytes[cqe::size];
    shared().junk.fill(bytes, sizeof bytes);
    translate(origin, news, bytes);
    dma_write_last_byte_last(*queue.memory, slot, bytes, sizeof bytes);
    ++queue.produced;
}

void switch_cq_ring(cq& queue, const ring& replacement) {
    // Tavor does not count laps, so in a larger ring it goes on at the same slot as in the old one.
    if (queue.card->is_tavor()) {
        const uint32_t whole_laps = queue.produced - queue.produced % queue.buffer.entries;
        queue.produced -= whole_laps;
        queue.consumed -= whole_laps;
        queue.solicited_end -= whole_laps;
    }
    queue.buffer = replacement;
}

} // namespace mlx4sim::mthca
