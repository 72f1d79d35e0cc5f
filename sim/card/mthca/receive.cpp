// SPDX-License-Identifier: BSD-3-Clause
// The links between InfiniHost's receive WQEs, and Tavor's count of them.
#include "sim/card/mthca/receive.h"

#include "sim/card/receive.h"
#include "sim/card/scheduler.h"
#include "sim/fabric/report.h"

namespace mlx4sim::mthca {
namespace {

text misplaced(const link& first, uint32_t due) {
    return text("the doorbell begins at offset 0x%x with size %u, but the next slot is at 0x%x; "
                "one doorbell announces at most 256 WQEs",
                first.offset, first.size, due);
}

} // namespace

void announce_receives(qp& queue, const link& first, uint32_t number) {
    const ring& slots = queue.receive_ring;
    const uint32_t waiting = queue.receives_announced - queue.receives_consumed;
    const uint32_t due = slots.offset_of(queue.receives_announced);
    if (queue.state == IBV_QPS_RESET) {
        return violation(queue, "early-doorbell", text("receives were announced before INIT"));
    }
    if (!leads_to(first, due, slots)) {
        return violation(queue, "receive-doorbell", misplaced(first, due));
    }
    if (waiting + number > slots.entries) {
        return violation(
            queue, "rq-overflow",
            text("doorbells announce %u WQEs in a ring of %u", waiting + number, slots.entries));
    }
    queue.next_receive_size = waiting == 0 ? first.size : queue.next_receive_size;
    queue.receives_announced += number;
    if (queue.state == IBV_QPS_ERR) {
        wake_at(queue, now());
    }
}

void announce_receives(srq& list, const link& first, uint32_t number) {
    if (list.broken) {
        return;
    }
    if (const uint32_t due = list.buffer.offset_of(list.spare); first.offset != due) {
        return violation(*list.card, "receive-doorbell", name_of(list), misplaced(first, due));
    }
    list.announced = static_cast<uint16_t>(list.announced + number);
    take_posted(list);
}

void consume_receive(qp& queue, const uint8_t* header, cqe& entry) {
    const ring& slots = queue.receive_ring;
    entry.wqe_index(queue.receives_consumed++);
    const link next = link_in(header);
    const uint32_t due = slots.offset_of(queue.receives_consumed);
    // A mem-free card needs no size: it reads a whole slot, and stops at the terminator.
    const uint32_t chained =
        queue.card->is_tavor() ? queue.receives_announced - queue.receives_consumed : 0;
    if (chained != 0 ? !leads_to(next, due, slots) : next.offset != due) {
        violation(queue, "wqe-link",
                  text("a receive WQE links to %u bytes at offset 0x%x, but the "
                       "next slot is at 0x%x",
                       next.size, next.offset, due));
    }
    // Software may reuse this slot once it has the CQE, so the next WQE's size is taken now.
    queue.next_receive_size = std::clamp(next.size, segment_size, slots.stride);
    // Every receive WQE counts as a doorbell, and Tavor's error CQE stands for all that are posted.
    if (entry.is_error()) {
        entry.covers_doorbells(chained);
        queue.receives_consumed += chained;
    }
}

uint16_t successor(const srq& list, const uint8_t* header) {
    const uint32_t offset = link_in(header).offset;
    const bool is_slot = offset % list.buffer.stride == 0 && offset < list.buffer.size();
    return static_cast<uint16_t>(is_slot ? offset / list.buffer.stride : list.buffer.entries);
}

} // namespace mlx4sim::mthca
