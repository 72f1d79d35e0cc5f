// SPDX-License-Identifier: BSD-3-Clause
// Writes CQEs, and arms and fires completion queues.
#include "sim/card/completion.h"

#include "sim/card/bus.h"
#include "sim/card/cqe_layout.h"
#include "sim/card/dma.h"
#include "sim/card/mthca/completion.h"
#include "sim/card/scheduler.h"
#include "sim/card/wqe.h"
#include "sim/fabric/report.h"

#include <cstring>

namespace mlx4sim {
namespace {

using namespace cqe_layout;

constexpr uint8_t fresh_ring_byte = 0xcc;

const char* name_of(syndrome why) {
    switch (why) {
    case syndrome::local_length:
        return "local length";
    case syndrome::local_operation:
        return "local QP operation";
    case syndrome::local_protection:
        return "local protection";
    case syndrome::flushed:
        return "flushed";
    case syndrome::window_bind:
        return "window bind";
    case syndrome::bad_response:
        return "bad response";
    case syndrome::local_access:
        return "local access";
    case syndrome::remote_invalid_request:
        return "remote invalid request";
    case syndrome::remote_access:
        return "remote access";
    case syndrome::remote_operation:
        return "remote operation";
    case syndrome::retries_exhausted:
        return "retries exhausted";
    case syndrome::rnr_retries_exhausted:
        return "RNR retries exhausted";
    default:
        return "none";
    }
}

void fill_ring(address_space& memory, const ring& buffer) {
    constexpr uint64_t chunk = sizeof(fabric::bounce);
    memset(shared().bounce, fresh_ring_byte, std::min(chunk, buffer.size()));
    for (uint64_t done = 0; done < buffer.size(); done += chunk) {
        dma_write(memory, buffer.address + done, shared().bounce,
                  std::min(chunk, buffer.size() - done));
    }
}

void produce(cq& queue, uint8_t (&bytes)[cqe::size]) {
    // Of the strides, only 64 bytes keeps its content in the second half.
    const uint64_t offset = queue.buffer.stride == 64 ? cqe::size : 0;
    bytes[field::flags] |= queue.buffer.odd_lap(queue.produced) ? owner_flag : 0;
    dma_write_last_byte_last(*queue.memory, queue.buffer.at(queue.produced) + offset, bytes,
                             cqe::size);
    ++queue.produced;
}

// The size that verbs reports, one less than the ring's, is all that software may count on.
bool has_room(cq& queue, const qp& origin) {
    const uint32_t limit = queue.buffer.entries - 1;
    if (queue.overrun) {
        return false;
    }
    if (((queue.produced - queue.consumed) & mask24) < limit || unread_cqes(queue) < limit ||
        queue.memory->gone) {
        return true;
    }
    queue.overrun = true;
    violation(origin, "cq-overrun",
              text("CQ 0x%x holds %u CQEs and is full: produced %u, consumer index %u",
                   static_cast<uint32_t>(queue.number), limit, queue.produced, queue.consumed));
    host_bus->raise_event(queue, IBV_EVENT_CQ_ERR);
    return false;
}

void fire(cq& queue) {
    queue.armed = arming::none;
    queue.fired_sequence = queue.arm_sequence;
    ++shared().progress;
    count(*queue.card, counter::completion_events);
    host_bus->raise_completion_event(queue);
}

} // namespace

cqe::cqe(const qp& queue) {
    shared().junk.fill(bytes_, size);
    const uint32_t junk = bytes_[field::qpn] & ~vlan_seen_flag;
    put_be32(bytes_ + field::qpn, junk << 24U | queue.qpn);
    bytes_[field::flags] = 0;
}

cqe& cqe::sent(uint8_t opcode, uint32_t index) {
    bytes_[field::flags] = send_flag | opcode;
    return wqe_index(index);
}

cqe& cqe::received(receive_opcode opcode, uint32_t length) {
    bytes_[field::flags] |= static_cast<uint8_t>(opcode);
    return byte_count(length);
}

cqe& cqe::failed(syndrome why) {
    constexpr uint8_t vendor_remote_access = 0x88; // the one vendor code that is known
    bytes_[field::flags] = (bytes_[field::flags] & send_flag) | error_opcode;
    bytes_[field::syndrome] = static_cast<uint8_t>(why);
    bytes_[field::vendor_syndrome] = why == syndrome::remote_access ? vendor_remote_access : 0;
    return solicited(true);
}

cqe& cqe::wqe_index(uint32_t index) {
    put_be16(bytes_ + field::wqe_index, index);
    index_ = index;
    return *this;
}

cqe& cqe::vendor_syndrome(uint8_t code) {
    bytes_[field::vendor_syndrome] = code;
    return *this;
}

cqe& cqe::covers_doorbells(uint32_t number) {
    doorbells_ = number;
    return *this;
}

bool cqe::is_error() const {
    return (bytes_[field::flags] & opcode_mask) == error_opcode;
}

cqe& cqe::byte_count(uint32_t length) {
    put_be32(bytes_ + field::byte_count, length);
    return *this;
}

cqe& cqe::immediate(uint32_t value) {
    put_be32(bytes_ + field::immediate, value);
    return *this;
}

cqe& cqe::xrc_srq(uint32_t srqn) {
    put_be32(bytes_ + field::source, (be32(bytes_ + field::source) & ~mask24) | srqn);
    return *this;
}

cqe& cqe::inline_receive() {
    bytes_[field::flags] |= inline_receive_flag;
    return *this;
}

cqe& cqe::solicited(bool wanted) {
    solicited_ = wanted;
    return *this;
}

cqe& cqe::source(uint32_t qpn, uint32_t path_bits, bool grh) {
    put_be32(bytes_ + field::source, (grh ? 1U << 31 : 0) | path_bits << 24U | qpn);
    return *this;
}

cqe& cqe::infiniband_link(uint8_t sl, uint16_t slid) {
    put_be16(bytes_ + field::sl_and_vlan, sl << 12U | (be16(bytes_ + field::sl_and_vlan) & 0xfffU));
    put_be16(bytes_ + field::link_address, slid);
    return *this;
}

cqe& cqe::ethernet_link(uint8_t priority, uint16_t vlan, const mac_address& source) {
    bytes_[field::qpn] |= vlan != 0 ? vlan_seen_flag : 0;
    put_be16(bytes_ + field::sl_and_vlan, priority << 13U | vlan);
    std::copy(source.begin(), source.end(), bytes_ + field::link_address);
    return *this;
}

cqe& cqe::checksum_status(bool ipv4, bool header_good, bool payload_good) {
    put_be32(bytes_ + field::checksum_status,
             (ipv4 ? 1U << 22 : 0) | (header_good ? 1U << 28 : 0) | (payload_good ? 1U << 2 : 0));
    return *this;
}

text cqe::describe() const {
    static constexpr const char* receive_names[] = {"RDMA_WRITE_IMM", "SEND", "SEND_IMM",
                                                    "SEND_INVAL"};
    const uint8_t opcode = bytes_[field::flags] & opcode_mask;
    const bool send_side = (bytes_[field::flags] & send_flag) != 0;
    text out = send_side ? text("send wqe=%u", be16(bytes_ + field::wqe_index)) : text("receive");
    if (opcode == error_opcode) {
        return out.add(" ERROR syndrome=0x%02x (%s)", bytes_[field::syndrome],
                       name_of(static_cast<syndrome>(bytes_[field::syndrome])));
    }
    return send_side
               ? out.add(" %s", op::name(opcode))
               : out.add(" %s length=%u", receive_names[opcode], be32(bytes_ + field::byte_count));
}

void cqe::write_to(cq& queue, qp& origin) {
    if (!has_room(queue, origin)) {
        if (origin.state != IBV_QPS_ERR) {
            host_bus->raise_event(origin, IBV_EVENT_QP_FATAL);
            enter_error_state(origin);
        }
        return;
    }
    if (tracing()) {
        trace(name_of(origin), text("CQE %u cq=0x%x %s", queue.produced,
                                    static_cast<uint32_t>(queue.number), describe().c_str()));
    }
    count(*queue.card, counter::cqes);
    count(*queue.card, counter::dma_writes);
    count(*queue.card, counter::send_cqes, (bytes_[field::flags] & send_flag) != 0 ? 1 : 0);
    count(*queue.card, counter::error_cqes, is_error() ? 1 : 0);
    if (queue.timestamps) {
        put_be32(bytes_ + field::sl_and_vlan, static_cast<uint32_t>(core_clock_cycles() >> 16U));
        put_be16(bytes_ + field::timestamp_low, static_cast<uint32_t>(core_clock_cycles()));
    }
    if (queue.card->is_mthca()) {
        mthca::produce(queue, origin, {bytes_, index_, doorbells_});
    } else {
        produce(queue, bytes_);
    }
    ++shared().progress;
    queue.solicited_end = solicited_ ? queue.produced : queue.solicited_end;
    if (queue.armed == arming::any || (queue.armed == arming::solicited && solicited_)) {
        fire(queue);
    }
}

void initialise_cq_ring(const cq& queue) {
    fill_ring(*queue.memory, queue.buffer);
}

uint32_t unread_cqes(cq& queue) {
    if (!queue.card->is_tavor()) {
        queue.consumed = dma_read_word(*queue.memory, queue.record) & mask24;
    }
    return (queue.produced - queue.consumed) & mask24;
}

void switch_cq_ring(cq& queue, const ring& replacement) {
    uint8_t marker[cqe::size] = {};
    marker[field::flags] = resize_opcode;
    produce(queue, marker);
    queue.buffer = replacement;

    // Every entry must look stale on the lap on which the consumer will next reach it.
    fill_ring(*queue.memory, replacement);
    const uint64_t flags_offset = (replacement.stride == 64 ? cqe::size : 0) + field::flags;
    const uint8_t stale_on_odd_lap = fresh_ring_byte & ~owner_flag;
    for (uint32_t index = queue.produced; index != queue.produced + replacement.entries; ++index) {
        if (replacement.odd_lap(index)) {
            dma_write(*queue.memory, replacement.at(index) + flags_offset, &stale_on_odd_lap, 1);
        }
    }
}

void arm_cq(cq& queue, uint32_t command) {
    const uint32_t kind = command >> 24U & 3U;
    const auto sequence = static_cast<uint8_t>(command >> 28U & 3U);
    // A request with the number of one that has fired is a late repeat: its event is on the way.
    if ((kind != 1 && kind != 2) || sequence == queue.fired_sequence) {
        return;
    }
    queue.arm_sequence = sequence;
    queue.armed = std::max(queue.armed, static_cast<arming>(kind));
    const uint32_t unread = (queue.produced - command) & mask24;
    const bool missed =
        queue.armed == arming::any ? unread != 0 : queue.produced - queue.solicited_end < unread;
    if (missed) {
        fire(queue);
    }
}

} // namespace mlx4sim
