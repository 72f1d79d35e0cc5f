// SPDX-License-Identifier: BSD-3-Clause
// Raw Ethernet: frames go to the QPs whose flow rules match their destination.
#include "sim/card/checksum.h"
#include "sim/card/commands.h"
#include "sim/card/datagram.h"
#include "sim/card/receive.h"
#include "sim/card/scheduler.h"
#include "sim/fabric/network.h"

#include <net/ethernet.h>

namespace mlx4sim {
namespace {

constexpr size_t vlan_tag_size = 4;
constexpr size_t jumbo_payload = 9000;
constexpr size_t type_offset = size_t{2} * ETH_ALEN;

// The interface's MTU is the usual one that gives the port's.
size_t largest_frame(const port& via) {
    return ETH_HLEN + vlan_tag_size + (via.mtu <= 1024 ? ETH_DATA_LEN : jumbo_payload);
}

// The part of a frame from its innermost EtherType on.
std::span<uint8_t> from_type_on(std::span<uint8_t> frame) {
    const bool tagged = be16(&frame[type_offset]) == ETHERTYPE_VLAN;
    return frame.subspan(std::min(frame.size(), type_offset + (tagged ? vlan_tag_size : 0)));
}

bool matches(const steering_rule& rule, std::span<const uint8_t> frame) {
    for (size_t byte = 0; byte < rule.mac.size(); ++byte) {
        if (((frame[byte] ^ rule.mac[byte]) & rule.mac_mask[byte]) != 0) {
            return false;
        }
    }
    return true;
}

void deliver_to(qp& to, std::span<uint8_t> frame) {
    next_receive slot(to, to.shared_rq);
    if (!slot.posted()) {
        return;
    }
    if (const syndrome why = slot.place({frame.data(), frame.size()}); why != syndrome::none) {
        slot.fail(why);
        return enter_error_state(to);
    }
    const checksum_verdict verdict = verify_checksums(from_type_on(frame), 0);
    count(*to.attr.via, counter::received_bytes, static_cast<int64_t>(frame.size()));
    slot.complete(cqe(to)
                      .received(receive_opcode::send, static_cast<uint32_t>(frame.size()))
                      .checksum_status(verdict.ipv4, verdict.header_good, verdict.payload_good));
}

} // namespace

syndrome send_frame(qp& from, const request& asked, const scatter_list& payload) {
    port& via = *from.attr.via;
    if (asked.length < ETH_HLEN || asked.length > largest_frame(via)) {
        return syndrome::local_length;
    }
    uint8_t bytes[ETH_HLEN + vlan_tag_size + jumbo_payload] = {};
    const std::span frame(bytes, asked.length);
    if (!dma_copy(payload, {bytes, frame.size()})) {
        return syndrome::local_protection;
    }
    insert_checksums(from_type_on(frame), 0, asked.raw.ip_checksum(), asked.raw.l4_checksum());
    count(via, counter::sent_bytes, static_cast<int64_t>(frame.size()));
    for (const steering_rule& rule : shared().steering) {
        qp* target = find_qp(*rule.card, rule.qpn);
        if (rule.flow && target != nullptr && target->receiving() && linked(via, *rule.via) &&
            frame.size() <= largest_frame(*rule.via) && matches(rule, frame)) {
            deliver_to(*target, frame);
        }
    }
    return syndrome::none;
}

} // namespace mlx4sim
