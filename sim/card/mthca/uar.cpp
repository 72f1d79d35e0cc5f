// SPDX-License-Identifier: BSD-3-Clause
// InfiniHost's doorbells. Each is two big-endian words in one store.
#include "sim/card/mthca/uar.h"

#include "sim/card/commands.h"
#include "sim/card/dma.h"
#include "sim/card/mthca/receive.h"
#include "sim/card/mthca/send_ring.h"
#include "sim/card/uar.h"
#include "sim/fabric/report.h"

namespace mlx4sim::mthca {
namespace {

enum doorbell : uint8_t { send = 0x10, receive = 0x18, completions = 0x20 };
enum class record_kind : uint8_t { arm = 2, send = 3 };
enum class tavor_cq_command : uint8_t { consume = 1, arm = 2, arm_solicited = 3 };

constexpr uint32_t fence_bit = 0x20;
constexpr uint32_t most_receives = 256; // of one doorbell, which writes that number as 0

// A mem-free record's second word names its queue and its kind, above five bits for a command.
uint32_t label_of(address_space& memory, uint64_t record) {
    return dma_read_word(memory, record + sizeof(uint32_t));
}
bool names(uint32_t label, uint64_t number, record_kind kind) {
    return label >> 5U == (number << 3U | static_cast<uint8_t>(kind));
}

void ring_mem_free_send(qp& queue, link first, uint32_t counts) {
    const uint32_t number = counts >> 24U;
    const auto before = static_cast<uint16_t>(counts >> 8U);
    if (number == 0 || before != static_cast<uint16_t>(queue.sq.fetched)) {
        return violation(queue, "send-counter",
                         text("the doorbell announces %u WQEs after %u, but the adapter has had %u",
                              number, before, queue.sq.fetched));
    }
    const uint32_t recorded = dma_read_word(*queue.memory, queue.send_record);
    const uint32_t label = label_of(*queue.memory, queue.send_record);
    if (recorded != static_cast<uint16_t>(before + number) ||
        !names(label, queue.qpn, record_kind::send)) {
        violation(queue, "send-counter",
                  text("the doorbell announces %u WQEs after %u, but the record counts %u and has "
                       "the label 0x%x",
                       number, before, recorded, label));
    }
    first.offset = send_offset(queue, queue.sq.fetched);
    fetch_batch(queue, first, number);
}

void ring_send(uar& region, uint32_t high, uint32_t low) {
    count(*region.card, counter::doorbells);
    qp* queue = rung_qp(region, low >> 8U);
    if (queue == nullptr) {
        return;
    }
    const link first{.offset = high & ~low_bits,
                     .size = (low & low_bits) * segment_size,
                     .opcode = static_cast<uint8_t>(high & opcode_bits),
                     .fence = (high & fence_bit) != 0,
                     .awaits_doorbell = true};
    if (region.card->is_tavor()) {
        fetch_batch(*queue, first, std::nullopt);
    } else {
        ring_mem_free_send(*queue, first, high);
    }
}

// QPs and SRQs may have the same numbers. A doorbell for an SRQ is one that gives no size.
void ring_receive(uar& region, uint32_t high, uint32_t low) {
    const link first{high & ~low_bits, (high & low_bits) * segment_size, op::nop, false, true};
    const uint32_t name = low >> 8U;
    const uint32_t number = low % most_receives != 0 ? low % most_receives : most_receives;
    if (first.size == 0) {
        if (srq* list = shared().srqs.find(region.card->id, name);
            list != nullptr && list->page == &region) {
            return announce_receives(*list, first, number);
        }
    } else if (qp* queue = find_qp(*region.card, name);
               queue != nullptr && queue->page == &region) {
        return announce_receives(*queue, first, number);
    }
    uar_violation(region, "foreign-doorbell",
                  text("receives were announced for %s 0x%x, which this context does not have",
                       first.size == 0 ? "SRQ" : "QP", name));
}

// Tavor's request has no sequence number and no index, so it is never taken for a late repeat.
void arm_tavor_cq(cq& queue, arming kind) {
    const uint32_t sequence = (queue.fired_sequence + 1U) % 4;
    arm_cq(queue, sequence << 28U | static_cast<uint32_t>(kind) << 24U | (queue.consumed & mask24));
}

void ring_tavor_cq(uar& region, cq& queue, uint32_t command, uint32_t parameter) {
    switch (static_cast<tavor_cq_command>(command)) {
    case tavor_cq_command::arm:
        return arm_tavor_cq(queue, arming::any);
    case tavor_cq_command::arm_solicited:
        return arm_tavor_cq(queue, arming::solicited);
    case tavor_cq_command::consume: // the parameter is one less than the number of CQEs
        if (parameter < unread_cqes(queue)) {
            queue.consumed += parameter + 1;
            return;
        }
    }
    uar_violation(region, "cq-doorbell",
                  text("command %u with parameter %u is unknown, or frees more than the %u unread "
                       "CQEs of CQ 0x%x",
                       command, parameter, unread_cqes(queue),
                       static_cast<uint32_t>(queue.number)));
}

void ring_cq(uar& region, uint32_t high, uint32_t low) {
    const uint32_t cqn = high & mask24;
    cq* queue = rung_cq(region, cqn);
    if (queue == nullptr) {
        return;
    }
    if (region.card->is_tavor()) {
        return ring_tavor_cq(region, *queue, high >> 24U, low);
    }
    if (const uint32_t label = label_of(*queue->memory, queue->arm_record);
        !names(label, cqn, record_kind::arm) || (label & 3U) == 0) {
        uar_violation(region, "arm-record", text("CQ 0x%x was armed without its arm record", cqn));
    }
    arm_cq(*queue, (high & ~mask24) | (low & mask24));
}

} // namespace

void store_to_doorbell(uar& region, uint32_t offset, std::span<const uint8_t> data) {
    const auto ring = offset == doorbell::send                                 ? ring_send
                      : offset == doorbell::completions                        ? ring_cq
                      : offset == doorbell::receive && region.card->is_tavor() ? ring_receive
                                                                               : nullptr;
    if (ring == nullptr || data.size() != sizeof(uint64_t)) {
        return report_stray_store(region, offset, data.size());
    }
    ring(region, be32(data.data()), be32(data.data() + 4));
}

} // namespace mlx4sim::mthca
