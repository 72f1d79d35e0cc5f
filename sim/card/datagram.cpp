// SPDX-License-Identifier: BSD-3-Clause
// UD: loss, duplication and reordering on the way, and delivery to QPs and groups.
#include "sim/card/datagram.h"

#include "sim/card/checksum.h"
#include "sim/card/commands.h"
#include "sim/card/receive.h"
#include "sim/card/scheduler.h"
#include "sim/fabric/network.h"
#include "sim/fabric/report.h"

namespace mlx4sim {
namespace {

constexpr uint32_t grh_size = 40;
constexpr uint32_t multicast_qpn = 0xffffff;
constexpr uint32_t use_own_qkey = 1U << 31;
constexpr size_t ipoib_gap = 2; // reserved bytes between the EtherType and the IP header
constexpr uint64_t max_reorder_delay = 1500 * microsecond;

void drop(port& at, const datagram& packet, const char* why) {
    count(at, counter::ud_dropped);
    if (tracing()) {
        trace(name_of(*at.card), text("dropped a datagram from QP 0x%x to QP 0x%x: %s",
                                      packet.source_qpn, packet.dest_qpn, why));
    }
}

// The driver selects RoCE v2 only for connected QPs, so a datagram has a GRH whatever its GID's
// type.
void write_grh(const datagram& packet, uint8_t (&grh)[grh_size]) {
    constexpr uint32_t transport_overhead = 24; // BTH, DETH and ICRC
    constexpr uint8_t next_header_bth = 0x1b;
    const path& to = packet.to;
    const gid_entry source = gid_at(*packet.from, to.sgid_index).value_or(gid_entry{});
    const uint32_t length = static_cast<uint32_t>(round_up(packet.length, 4)) + transport_overhead +
                            (packet.has_immediate ? 4 : 0);
    put_be32(grh, 6U << 28U | to.traffic_class << 20U | to.flow_label);
    put_be16(grh + 4, length);
    grh[6] = next_header_bth;
    grh[7] = to.hop_limit;
    std::copy(source.value.begin(), source.value.end(), grh + 8);
    std::copy(to.dgid.begin(), to.dgid.end(), grh + 24);
}

uint32_t path_bits_mask(const port& via) {
    return (1U << via.card->host->set.lmc) - 1;
}

cqe describe_arrival(const qp& to, const datagram& packet) {
    const port& from = *packet.from;
    cqe entry(to);
    entry
        .received(packet.has_immediate ? receive_opcode::send_immediate : receive_opcode::send,
                  grh_size + packet.length)
        .source(packet.source_qpn, packet.to.dlid & path_bits_mask(*to.attr.via), packet.to.global)
        .solicited(packet.solicited);
    if (packet.has_immediate) {
        entry.immediate(packet.immediate);
    }
    if (from.ethernet) {
        return entry.ethernet_link(packet.to.sl, packet.to.vlan, mac_of(from));
    }
    const checksum_verdict verdict = verify_checksums({packet.payload, packet.length}, ipoib_gap);
    return entry
        .infiniband_link(packet.to.sl, from.lid | (packet.to.source_bits & path_bits_mask(from)))
        .checksum_status(verdict.ipv4, verdict.header_good, verdict.payload_good);
}

void deliver_to(qp& to, const datagram& packet) {
    port& at = *to.attr.via;
    if (packet.length > at.mtu) {
        return drop(at, packet, "larger than the receiver's MTU");
    }
    if (!accepts_pkey(at, to.attr.pkey_index, packet.pkey)) {
        return drop(at, packet, "P_Key mismatch");
    }
    if (packet.qkey != to.attr.qkey) {
        ++at.bad_qkeys;
        return drop(at, packet, "Q_Key mismatch");
    }
    next_receive slot(to, to.shared_rq);
    if (!slot.posted()) {
        return drop(at, packet, "no receive WQE");
    }
    uint8_t grh[grh_size] = {};
    scatter_list message;
    if (packet.to.global) {
        write_grh(packet, grh);
        message.add(grh, grh_size);
    }
    message.add(packet.payload, packet.length);
    if (const syndrome why = slot.place(message, packet.to.global ? 0 : grh_size);
        why != syndrome::none) {
        slot.fail(why);
        enter_error_state(to);
    }
    if (!slot.placed()) {
        return drop(at, packet, "the receive buffer is unusable");
    }
    cqe entry = describe_arrival(to, packet);
    count(at, counter::received_bytes, packet.length);
    slot.complete(entry);
}

bool deliver_to_group(const datagram& packet) {
    bool delivered = false;
    for (const steering_rule& rule : shared().steering) {
        qp* member = find_qp(*rule.card, rule.qpn);
        if (rule.flow || rule.group != packet.to.dgid || member == nullptr ||
            !member->receiving() || !linked(*packet.from, *member->attr.via)) {
            continue;
        }
        const bool own = member->attr.via == packet.from && member->qpn == packet.source_qpn;
        const bool addressed =
            rule.lid != 0 ? rule.lid == packet.to.dlid : packet.to.dlid >= first_multicast_lid;
        if ((packet.from->ethernet || addressed) && !(own && rule.block_loopback)) {
            deliver_to(*member, packet);
            delivered = true;
        }
    }
    return delivered;
}

void deliver(const datagram& packet) {
    port& from = *packet.from;
    if (packet.to.global && is_multicast(packet.to.dgid)) {
        if (packet.dest_qpn != multicast_qpn || !deliver_to_group(packet)) {
            drop(from, packet, "the group has no members");
        }
        return;
    }
    port* far = destination_of(from, packet.to);
    if (far == nullptr || !linked(from, *far)) {
        return drop(from, packet, "no route");
    }
    qp* to = find_qp(*far->card, packet.dest_qpn);
    if (to == nullptr || to->type != IBV_QPT_UD || !to->receiving() || to->attr.via != far) {
        return drop(*far, packet, "no such QP is receiving");
    }
    deliver_to(*to, packet);
}

void release(delayed_datagram& late) {
    ++shared().progress;
    deliver(late.packet);
    shared().delayed.erase(late);
}

// A reordered datagram waits for the next one of the same two QPs to pass it.
void transmit(const datagram& packet, const settings& set) {
    fabric& all = shared();
    if (all.choices.chance(set.ud_reorder) && !all.delayed.full()) {
        delayed_datagram& late = *all.delayed.insert();
        late.packet = packet;
        late.due = now() + max_reorder_delay;
        all.earliest_wake = std::min(all.earliest_wake, late.due);
        return;
    }
    deliver(packet);
    for (delayed_datagram& late : all.delayed) {
        if (late.packet.from == packet.from && late.packet.source_qpn == packet.source_qpn &&
            late.packet.dest_qpn == packet.dest_qpn) {
            release(late);
        }
    }
}

} // namespace

syndrome send_datagram(qp& from, const request& asked, const scatter_list& payload) {
    port& via = *from.attr.via;
    const datagram_address& address = asked.address;
    if (asked.length > via.mtu) {
        return syndrome::local_length;
    }
    datagram packet{.from = &via,
                    .to = address.to,
                    .source_qpn = from.qpn,
                    .dest_qpn = address.qpn,
                    .qkey = (address.qkey & use_own_qkey) != 0 ? from.attr.qkey : address.qkey,
                    .immediate = asked.raw.immediate(),
                    .length = static_cast<uint32_t>(asked.length),
                    .pkey = pkey_at(via, from.attr.pkey_index),
                    .has_immediate = asked.opcode == op::send_immediate,
                    .solicited = asked.raw.solicited(),
                    .payload = {}};
    packet.to.loopback = packet.to.loopback || asked.raw.force_loopback();
    if (!dma_copy(payload, scatter_list(packet.payload, packet.length))) {
        return syndrome::local_protection;
    }
    insert_checksums({packet.payload, packet.length}, ipoib_gap, asked.raw.ip_checksum(),
                     asked.raw.l4_checksum());
    count(via, counter::sent_bytes, packet.length);

    packet.to.sgid_index = static_cast<uint8_t>(roce_v1_twin(via, packet.to.sgid_index));

    const node& host = *via.card->host;
    if (shared().drop_datagram.strikes(host.id) || shared().choices.chance(host.set.ud_loss)) {
        drop(via, packet, "lost");
        return syndrome::none;
    }
    transmit(packet, host.set);
    if (shared().choices.chance(host.set.ud_dup)) {
        transmit(packet, host.set);
    }
    return syndrome::none;
}

void deliver_delayed_datagrams() {
    for (delayed_datagram& late : shared().delayed) {
        if (late.due <= now()) {
            release(late);
        } else {
            shared().earliest_wake = std::min(shared().earliest_wake, late.due);
        }
    }
}

} // namespace mlx4sim
