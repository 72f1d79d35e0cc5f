// SPDX-License-Identifier: BSD-3-Clause
// Takes WQEs from a send ring, and checks how software keeps that ring.
#include "sim/card/send_ring.h"

#include "sim/card/completion.h"
#include "sim/card/dma.h"
#include "sim/card/jitter.h"
#include "sim/card/mthca/send_ring.h"
#include "sim/card/scheduler.h"
#include "sim/card/timing.h"
#include "sim/fabric/report.h"

namespace mlx4sim {
namespace {

constexpr uint32_t prefetch_size = 2048;
constexpr uint32_t stamp_bits = 0x7fffffff;

// Reads from a ring, going on at its start if need be.
bool read_wrapping(const qp& queue, uint32_t index, uint8_t* data, uint64_t size) {
    const ring& buffer = queue.send_ring;
    const uint64_t first = std::min(size, buffer.address + buffer.size() - buffer.at(index));
    return dma_read(*queue.memory, buffer.at(index), data, first) &&
           dma_read(*queue.memory, buffer.address, data + first, size - first);
}

void enqueue(qp& queue, work& item, const wqe& taken, bool pushed) {
    send_queue& sq = queue.sq;
    item.index = taken.index;
    item.blocks = static_cast<uint8_t>(
        std::max(1U, (taken.size() + queue.send_ring.stride - 1) / queue.send_ring.stride));
    item.size = static_cast<uint16_t>(taken.size());
    item.opcode = taken.opcode();
    item.signalled = taken.signalled();
    item.fence = taken.fence();
    item.strong_order = taken.strong_order();
    item.silent_flush = taken.silent_flush();
    item.digest = taken.digest();
    item.pushed = pushed && !jitter::drops_blueflame_copy();
    item.garbled = pushed && queue.card->host->set.defect == defect_kind::broken_blueflame;
    item.posted_at = path_time_of(queue);
    item.deadline = jitter::deadline();
    item.due = item.pushed ? now() : jitter::after_delay(item);

    (sq.newest != nullptr ? sq.newest->next : sq.oldest) = &item;
    sq.newest = &item;
    sq.unsent = sq.unsent != nullptr ? sq.unsent : sq.newest;
    sq.fetched += item.blocks;
    sq.unrung_sightings = 0;
    sq.push_ignored = false;
    count(*queue.attr.via, counter::dma_reads, item.pushed ? 0 : 1);
    ++shared().progress;
    if (item.opcode == op::nop && item.signalled &&
        queue.card->host->set.defect == defect_kind::early_nop) {
        item.signalled = false;
        cqe(queue).sent(op::nop, item.index).write_to(*queue.send_cq, queue);
    }
}

void check_placement(const qp& queue, const wqe& taken) {
    const send_queue& sq = queue.sq;
    const uint32_t in_use = sq.fetched - sq.reported;
    if (in_use + prefetch_size / queue.send_ring.stride > queue.send_ring.entries) {
        wqe_violation(queue, taken, "headroom",
                      text("%u of %u blocks are posted and not known to be complete, which leaves "
                           "less than 2 KiB for prefetching",
                           in_use, queue.send_ring.entries));
    }
    if (queue.type != IBV_QPT_RAW_PACKET && queue.send_ring.at(taken.index) + taken.size() >
                                                queue.send_ring.address + queue.send_ring.size()) {
        wqe_violation(queue, taken, "wqe-wraps",
                      text("the WQE runs past the end of the ring; pad with NOPs"));
    }
}

// The adapter reads 2 KiB ahead, and must find nothing there that looks valid.
void check_stamps(const qp& queue, const wqe& last) {
    const ring& buffer = queue.send_ring;
    const uint32_t next = queue.sq.fetched;
    uint8_t ahead[prefetch_size];
    // libmlx4 fails to stamp rings of the largest stride.
    if (buffer.stride == max_wqe_stride || buffer.size() < prefetch_size ||
        !read_wrapping(queue, next, ahead, prefetch_size)) {
        return;
    }
    // The next block is left out: another thread may be filling it.
    for (uint32_t offset = buffer.stride; offset < prefetch_size; offset += chunk_size) {
        const uint32_t index = next + offset / buffer.stride;
        const uint32_t word = be32(ahead + offset);
        const bool looks_valid = offset % buffer.stride == 0
                                     ? (word >> 31U != 0) == buffer.odd_lap(index)
                                     : (word & stamp_bits) != stamp_bits;
        if (!looks_valid) {
            continue;
        }
        if (!has_unfetched_wqe(queue) && !queue.memory->gone) { // else the producer has moved on
            wqe_violation(queue, last, "missing-stamp",
                          text("byte %u of block %u, within 2 KiB of the producer, is 0x%08x and "
                               "looks valid",
                               offset % buffer.stride, index, word));
        }
        return;
    }
}

} // namespace

bool read_wqe(const qp& queue, uint32_t index, wqe& out) {
    if (queue.card->is_mthca()) {
        return mthca::read_wqe(queue, index, mthca::link_to(queue, index), out);
    }
    const ring& buffer = queue.send_ring;
    out.index = index;
    if (!dma_read_first_byte_first(*queue.memory, buffer.at(index), out.bytes, buffer.stride) ||
        out.owner_bit() != buffer.odd_lap(index)) {
        return false;
    }
    return out.size() <= buffer.stride ||
           read_wrapping(queue, index + 1, out.bytes + buffer.stride, out.size() - buffer.stride);
}

work* adopt_wqe(qp& queue, const wqe& taken, bool pushed) {
    work* item = shared().works.insert();
    if (item == nullptr) {
        wqe_violation(queue, taken, "emulator-limit", text("the fabric holds too many WQEs"));
    } else {
        enqueue(queue, *item, taken, pushed);
    }
    return item;
}

void fetch_wqes(qp& queue, std::optional<uint32_t> pushed_index) {
    send_queue& sq = queue.sq;
    wqe taken[2]{}; // the latest, and the attempt after it
    unsigned fetched = 0;
    while (!pushed_index || static_cast<int32_t>(*pushed_index - sq.fetched) >= 0) {
        wqe& next = taken[fetched % 2];
        if (!read_wqe(queue, sq.fetched, next)) {
            break;
        }
        work* item = adopt_wqe(queue, next, pushed_index == next.index);
        if (item == nullptr) {
            break;
        }
        // A polled queue shows no doorbells, so each WQE is taken to have had one.
        item->rung = !queue.page->trapped || (fetched == 0 && !pushed_index);
        check_placement(queue, next);
        ++fetched;
    }
    if (fetched != 0) {
        check_stamps(queue, taken[(fetched - 1) % 2]);
        wake_at(queue, now());
    }
}

bool reread_wqe(const qp& queue, const work& item, wqe& out) {
    const bool valid = queue.card->is_mthca() ? mthca::reread_wqe(queue, item, out)
                                              : read_wqe(queue, item.index, out);
    if (valid && out.digest() == item.digest) {
        return true;
    }
    if (!queue.memory->gone) {
        wqe_violation(queue, out, "wqe-changed",
                      text("a %s changed while the adapter owned it", op::name(item.opcode)));
    }
    return false;
}

bool has_unfetched_wqe(const qp& queue) {
    if (queue.card->is_mthca()) {
        return mthca::has_unfetched_wqe(queue);
    }
    const uint32_t word = dma_read_word(*queue.memory, queue.send_ring.at(queue.sq.fetched));
    return is_handed_over(queue, word) && !queue.memory->gone;
}

void wqe_violation(const qp& queue, const wqe& culprit, const char* rule, const text& details) {
    violation(queue, rule,
              text("%s; %s", details.c_str(), request(queue, culprit).describe(queue).c_str()));
}

} // namespace mlx4sim
