// SPDX-License-Identifier: BSD-3-Clause
// Follows InfiniHost's chains of send WQEs, and puts each into the form that the requester runs.
#include "sim/card/mthca/send_ring.h"

#include "sim/card/keys.h"
#include "sim/card/scheduler.h"
#include "sim/card/send_ring.h"
#include "sim/fabric/report.h"

namespace mlx4sim::mthca {
namespace {

constexpr uint32_t address_vector_size = 32;
constexpr uint8_t gids_per_port = 32;
constexpr uint8_t empty_write_syndrome = 0x70;

bool is_empty_write(const work& item) {
    return op::is_write(item.opcode) && item.length == 0;
}

bool fetches_address_vectors(const qp& queue) {
    return queue.type == IBV_QPT_UD && queue.card->is_tavor();
}

// Replaces the header with a ConnectX's control segment, which has the immediate in the same place.
void rewrite_header(const qp& queue, const link& to, uint8_t* header) {
    const bool signalled = (header[11] & 0x08U) != 0 || queue.signal_all;
    const uint32_t solicited = header[11] & 0x02U;
    put_be32(header, to.opcode);
    put_be32(header + 4, (to.fence ? 0x40U : 0) | to.size / segment_size);
    put_be32(header + 8, (signalled ? 0x0cU : 0) | solicited);
}

// Tavor's segment holds only the key and the address of the vector. One that the key does not cover
// is left as zeroes, which no valid vector is.
void rewrite_datagram_segment(const qp& queue, uint8_t* segment) {
    if (fetches_address_vectors(queue)) {
        const data_segment place{nullptr, be64(segment + 8), be32(segment + 4),
                                 address_vector_size};
        std::fill_n(segment, address_vector_size, 0);
        if (scatter_list vector; map_local({queue, queue.pdn}, place, 0, vector)) {
            dma_copy(vector, scatter_list(segment, address_vector_size));
        }
    }
    segment[9] %= gids_per_port; // InfiniHost numbers the GIDs of both ports in one series
    segment[10] &= 0x0fU;        // the static rate, without the message size beside it
}

void report_link(const qp& queue, const link& to, const char* problem) {
    if (!queue.memory->gone) {
        violation(queue, "wqe-link",
                  text("send WQE %u is due at offset 0x%x, and is announced as a %s of %u bytes at "
                       "0x%x: %s",
                       queue.sq.fetched, send_offset(queue, queue.sq.fetched), op::name(to.opcode),
                       to.size, to.offset, problem));
    }
}

bool fetch_one(qp& queue, const link& to, bool rung) {
    const send_queue& sq = queue.sq;
    wqe taken{};
    if (!read_wqe(queue, sq.fetched, to, taken)) {
        report_link(queue, to, "that is not the next slot, or does not fit it");
        return false;
    }
    if (sq.fetched - sq.reported >= queue.send_ring.entries) {
        wqe_violation(queue, taken, "sq-overflow",
                      text("all %u slots hold WQEs that are not known to be complete",
                           queue.send_ring.entries));
        return false;
    }
    work* item = adopt_wqe(queue, taken, false);
    if (item != nullptr) {
        item->rung = rung;
        count(*queue.attr.via, counter::dma_reads, fetches_address_vectors(queue) ? 1 : 0);
    }
    return item != nullptr;
}

} // namespace

link link_to(const qp& queue, uint32_t index) {
    const ring& slots = queue.send_ring;
    uint8_t header[link_size] = {};
    dma_read(*queue.memory, slots.at(index + slots.entries - 1), header, sizeof header);
    return link_in(header);
}

bool read_wqe(const qp& queue, uint32_t index, const link& to, wqe& out) {
    out.index = index;
    if (!leads_to(to, send_offset(queue, index), queue.send_ring) ||
        !dma_read(*queue.memory, queue.send_ring.at(index), out.bytes, to.size)) {
        return false;
    }
    rewrite_header(queue, to, out.bytes);
    if (queue.type == IBV_QPT_UD) {
        rewrite_datagram_segment(queue, out.bytes + segment_size);
    }
    return true;
}

bool reread_wqe(const qp& queue, const work& item, wqe& out) {
    return read_wqe(queue, item.index,
                    {send_offset(queue, item.index), item.size, item.opcode, item.fence, false},
                    out);
}

void fetch_batch(qp& queue, const link& first, std::optional<uint32_t> number) {
    const send_queue& sq = queue.sq;
    // A card that is still busy with the previous WQE goes by its link, and an idle one by the
    // doorbell. So the two must agree, until software has seen that WQE complete.
    if (sq.reported != sq.fetched && link_to(queue, sq.fetched) != first) {
        report_link(queue, first, "the header of the previous WQE says otherwise");
    }
    link next = first;
    for (uint32_t taken = 0; fetch_one(queue, next, taken == 0) && ++taken != number;) {
        next = link_to(queue, sq.fetched);
        if (!number && (next.size == 0 || next.awaits_doorbell)) {
            break;
        }
    }
    wake_at(queue, now());
}

bool has_unfetched_wqe(const qp& queue) {
    const uint32_t next = queue.sq.fetched;
    if (!queue.card->is_tavor()) {
        return dma_read_word(*queue.memory, queue.send_record) != static_cast<uint16_t>(next) &&
               !queue.memory->gone;
    }
    // Before the first WQE the link may be left from before a reset, and in a ring of one slot a
    // WQE links to itself.
    return next != 0 && queue.send_ring.entries > 1 && link_to(queue, next).size != 0;
}

bool refuses(const qp& queue, const work& item) {
    return queue.card->is_mthca() && (is_empty_write(item) || item.opcode == op::send_invalidate ||
                                      item.opcode == op::local_invalidate);
}

void explain_failure(const qp& queue, const work& item, syndrome why, cqe& entry) {
    if (queue.card->is_mthca() && why == syndrome::local_operation && is_empty_write(item)) {
        entry.vendor_syndrome(empty_write_syndrome);
    }
    if (queue.card->is_tavor()) {
        uint32_t doorbells = 0;
        for (const work* later = item.next; later != nullptr; later = later->next) {
            doorbells += later->rung ? 1 : 0;
        }
        entry.covers_doorbells(doorbells);
    }
}

} // namespace mlx4sim::mthca
