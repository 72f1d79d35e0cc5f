// SPDX-License-Identifier: BSD-3-Clause
// Runs a QP's send WQEs: issues them in order, retries them and completes them.
#include "sim/card/requester.h"

#include "sim/card/bus.h"
#include "sim/card/completion.h"
#include "sim/card/datagram.h"
#include "sim/card/jitter.h"
#include "sim/card/keys.h"
#include "sim/card/mthca/send_ring.h"
#include "sim/card/responder.h"
#include "sim/card/scheduler.h"
#include "sim/card/send_ring.h"
#include "sim/card/timing.h"
#include "sim/fabric/network.h"
#include "sim/fabric/report.h"

namespace mlx4sim {
namespace {

// How a WQE ended; nothing if it must be tried again.
using outcome = std::optional<syndrome>;

constexpr uint8_t retry_for_ever = 7;
constexpr size_t max_read_segments = 30;

// The codes run 0.01, 0.02, 0.03, 0.04, 0.06, 0.08, 0.12 ms and so on; 0 follows 31.
uint64_t rnr_delay(unsigned code) {
    code = code == 0 ? 32 : code;
    const uint64_t tens = code == 1 ? 1 : uint64_t{2 + code % 2} << (code / 2 - 1);
    return tens * 10 * microsecond;
}

counter wqe_counter(ibv_qp_type type) {
    switch (type) {
    case IBV_QPT_RC:
        return counter::rc_wqes;
    case IBV_QPT_UD:
    case management_qp:
        return counter::ud_wqes;
    case IBV_QPT_UC:
        return counter::uc_wqes;
    case IBV_QPT_XRC_SEND:
        return counter::xrc_wqes;
    default:
        return counter::raw_wqes;
    }
}

bool offers(const qp& queue, uint8_t opcode) {
    const model_traits& card = queue.card->host->set.traits();
    if (opcode == op::nop || opcode == op::send) {
        return true;
    }
    if (queue.type == IBV_QPT_RAW_PACKET || queue.type == IBV_QPT_UD) {
        return queue.type == IBV_QPT_UD && opcode == op::send_immediate;
    }
    if (opcode == op::read || op::is_atomic(opcode)) {
        return queue.reliable() && (!op::is_masked(opcode) || card.masked_atomics);
    }
    return op::is_send(opcode) || op::is_write(opcode) || op::is_local(opcode);
}

// Checks a request as far as its own adapter can, and finds its bytes.
syndrome map_request(const qp& queue, const work& item, const request& asked, scatter_list& local) {
    const bool inbound = asked.opcode == op::read || op::is_atomic(asked.opcode);
    if (asked.broken_rule != nullptr) {
        wqe_violation(queue, asked.raw, asked.broken_rule, text("%s", asked.breach));
        return syndrome::local_operation;
    }
    if (item.garbled || !offers(queue, asked.opcode) || mthca::refuses(queue, item) ||
        (inbound && asked.segments().size() > max_read_segments)) {
        return syndrome::local_operation;
    }
    if (asked.length > queue.card->host->set.max_msg_sz ||
        (op::is_atomic(asked.opcode) && asked.length != sizeof(uint64_t))) {
        return syndrome::local_length;
    }
    for (const data_segment& segment : asked.segments()) {
        if (segment.inline_data == nullptr) {
            if (!map_local({queue, queue.pdn}, segment, inbound ? IBV_ACCESS_LOCAL_WRITE : 0,
                           local)) {
                return syndrome::local_protection;
            }
            count(*queue.attr.via, counter::dma_reads, inbound || item.landed != 0 ? 0 : 1);
        } else if (inbound) {
            return syndrome::local_operation;
        } else {
            local.add(segment.inline_data, segment.length);
        }
    }
    return syndrome::none;
}

outcome wait_for_timeout(qp& queue, work& item) {
    const qp_attributes& attr = queue.attr;
    if (item.timeouts > attr.retries) {
        return syndrome::retries_exhausted;
    }
    ++item.timeouts;
    count(*attr.via, counter::timeouts);
    if (item.nak_lost) { // jitter must not cost whole time-outs
        item.due = jitter::after_delay(item);
    } else {
        item.due = attr.timeout == 0 ? never : now() + (uint64_t{4096} << attr.timeout);
    }
    return std::nullopt;
}

outcome wait_for_receiver(qp& queue, work& item) {
    count(*queue.attr.via, counter::rnr_naks);
    if (queue.attr.rnr_retries != retry_for_ever && item.rnr_naks++ == queue.attr.rnr_retries) {
        return syndrome::rnr_retries_exhausted;
    }
    const qp* peer = peer_of(queue);
    item.due = now() + rnr_delay(peer != nullptr ? peer->attr.rnr_timer : 1);
    return std::nullopt;
}

outcome interpret(qp& queue, work& item, reply answer) {
    if (answer == reply::silence) {
        return wait_for_timeout(queue, item);
    }
    const bool can_resend = queue.attr.timeout != 0 && queue.attr.retries != 0;
    if (answer != reply::ack && can_resend && jitter::loses_nak()) {
        if (tracing()) {
            trace(name_of(queue), text("NAK lost for wqe=%u", item.index));
        }
        // After any NAK but RNR the responder has failed, so the resent request meets silence.
        item.nak_lost = answer != reply::not_ready;
        item.due = jitter::after_delay(item);
        return std::nullopt;
    }
    item.timeouts = 0;
    switch (answer) {
    case reply::not_ready:
        return wait_for_receiver(queue, item);
    case reply::invalid_request:
        return syndrome::remote_invalid_request;
    case reply::access_error:
        return syndrome::remote_access;
    case reply::operation_error:
        return syndrome::remote_operation;
    case reply::bad_response:
        return syndrome::bad_response;
    default:
        return syndrome::none;
    }
}

syndrome execute_locally(const qp& queue, const request& asked) {
    const bool done =
        asked.opcode == op::nop ||
        (asked.opcode == op::bind ? bind_window(queue, asked.binding)
                                  : invalidate_window({queue, queue.pdn}, asked.rkey, false));
    return done ? syndrome::none : syndrome::window_bind;
}

outcome execute(qp& queue, work& item, const request& asked) {
    if (queue.type == management_qp) { // the fabric has no subnet administrator to answer
        return syndrome::none;
    }
    scatter_list local;
    if (const syndrome why = map_request(queue, item, asked, local); why != syndrome::none) {
        return why;
    }
    if (queue.type == IBV_QPT_UD &&
        (asked.address.pdn != queue.pdn || asked.address.port_number != queue.attr.via->number)) {
        return syndrome::local_operation;
    }
    if (op::is_local(asked.opcode)) {
        return execute_locally(queue, asked);
    }
    if (queue.type == IBV_QPT_UD) {
        return send_datagram(queue, asked, local);
    }
    if (queue.type == IBV_QPT_RAW_PACKET) {
        return send_frame(queue, asked, local);
    }
    if (item.timeouts > queue.attr.retries) { // the last resend has timed out too
        return syndrome::retries_exhausted;
    }
    const reply answer = respond(queue, item, asked, local);
    if (answer == reply::unfinished) {
        item.due = jitter::time_of_next_piece(item);
        return std::nullopt;
    }
    return queue.reliable() ? interpret(queue, item, answer) : syndrome::none;
}

bool must_wait_for_earlier(const qp& queue, const work& item) {
    const send_queue& sq = queue.sq;
    if (sq.atomic_at != nullptr || (item.strong_order && sq.oldest != &item)) {
        return true;
    }
    if (sq.open_reads == 0) {
        return false;
    }
    if (item.opcode == op::read) {
        return item.fence || sq.open_reads >= queue.attr.initiator_depth;
    }
    return item.fence || !jitter::on() || !(op::is_write(item.opcode) || op::is_send(item.opcode));
}

bool is_due(qp& queue, const work& item) {
    if (item.due > now()) {
        wake_at(queue, item.due);
    }
    return item.due <= now();
}

// With the defect lazy-ack, a request that wants neither a CQE nor a response asks for no
// acknowledgement. It completes when a later packet has asked for one, or its own resend has.
void ask_for_acknowledgement(qp& queue, work& item) {
    if (queue.card->host->set.defect != defect_kind::lazy_ack || !queue.reliable() ||
        op::is_local(item.opcode)) {
        return;
    }
    if (!item.signalled && !item.open && item.syndrome == 0) {
        item.owes_ack = true;
        item.due = queue.attr.timeout == 0 ? never : now() + (uint64_t{4096} << queue.attr.timeout);
        return;
    }
    for (work* earlier = queue.sq.oldest; earlier != &item; earlier = earlier->next) {
        earlier->due = std::exchange(earlier->owes_ack, false) ? now() : earlier->due;
    }
}

bool issue_next(qp& queue) {
    send_queue& sq = queue.sq;
    work* item = sq.unsent;
    if (item == nullptr || sq.halted || queue.state != IBV_QPS_RTS ||
        must_wait_for_earlier(queue, *item) || !is_due(queue, *item)) {
        return false;
    }
    outcome result = syndrome::local_operation;
    if (wqe raw{}; reread_wqe(queue, *item, raw)) {
        const request asked(queue, raw);
        if (tracing() && item->landed == 0) {
            trace(name_of(queue),
                  asked.describe(queue).add(item->pushed ? " blueflame" : " fetched"));
        }
        item->length = static_cast<uint32_t>(asked.length);
        result = execute(queue, *item, asked);
        if (result == syndrome::none) {
            price_request(queue, *item, asked);
        }
    }
    if (!result) {
        return true;
    }
    sq.unsent = item->next;
    sq.halted = *result != syndrome::none;
    item->syndrome = static_cast<uint8_t>(*result);
    item->open = !sq.halted && (item->opcode == op::read || op::is_atomic(item->opcode));
    sq.open_reads += item->open && item->opcode == op::read ? 1 : 0;
    item->due = jitter::after_delay(*item);
    item->deferred = item->due > now();
    ask_for_acknowledgement(queue, *item);
    count(*queue.attr.via, wqe_counter(queue.type));
    count(*queue.attr.via, counter::atomics, item->open && item->opcode != op::read ? 1 : 0);
    return true;
}

void close_own_atomic(send_queue& sq) {
    if (sq.atomic_at != nullptr) {
        close_atomic(*sq.atomic_at);
        sq.atomic_at = nullptr;
    }
}

// What is left to do once the responder has accepted a request.
outcome finish(qp& queue, work& item) {
    const bool reading = item.open && item.opcode == op::read;
    if (item.open && !reading) {
        close_own_atomic(queue.sq);
        item.open = false;
    }
    if (item.syndrome != 0 || (!reading && !item.deferred)) {
        return static_cast<syndrome>(item.syndrome);
    }
    wqe raw{};
    if (!reread_wqe(queue, item, raw)) {
        return syndrome::local_operation;
    }
    if (reading) {
        const request asked(queue, raw);
        scatter_list local;
        const syndrome why = map_request(queue, item, asked, local);
        return why != syndrome::none ? why
                                     : interpret(queue, item, answer_read(queue, asked, local));
    }
    // The request has run, but if the link has failed since, its sender never learns that.
    if (queue.reliable() && !op::is_local(item.opcode)) {
        const port* far = destination_of(*queue.attr.via, queue.attr.to);
        if (far == nullptr || !linked(*far, *queue.attr.via)) {
            return wait_for_timeout(queue, item);
        }
    }
    return syndrome::none;
}

void drop_oldest(send_queue& sq) {
    work& item = *sq.oldest;
    sq.open_reads -= item.open && item.opcode == op::read ? 1 : 0;
    sq.oldest = item.next;
    sq.unsent = sq.unsent == &item ? item.next : sq.unsent;
    sq.newest = sq.oldest == nullptr ? sq.oldest : sq.newest;
    shared().works.erase(item);
}

void complete_oldest(qp& queue, syndrome result) {
    const work& item = *queue.sq.oldest;
    // Tavor reports a failed WQE and all behind it in one CQE, from which software makes the
    // flushes.
    const bool whole_chain = result != syndrome::none && queue.card->is_tavor();
    if (result == syndrome::none ? item.signalled
                                 : result != syndrome::flushed || !item.silent_flush) {
        cqe entry(queue);
        entry.sent(item.opcode, item.index);
        if (result != syndrome::none) {
            entry.failed(result);
            mthca::explain_failure(queue, item, result, entry);
        } else if (item.opcode == op::read || op::is_atomic(item.opcode)) {
            entry.byte_count(item.length);
        }
        queue.sq.reported = whole_chain ? queue.sq.fetched : item.index + item.blocks;
        entry.write_to(*queue.send_cq, queue);
    }
    do {
        drop_oldest(queue.sq);
    } while (whole_chain && queue.sq.oldest != nullptr);
}

bool retire_oldest(qp& queue) {
    work* item = queue.sq.oldest;
    if (item == nullptr || item == queue.sq.unsent || !is_due(queue, *item)) {
        return false;
    }
    if (std::exchange(item->owes_ack, false)) {
        count(*queue.attr.via, counter::timeouts);
    }
    const outcome result = finish(queue, *item);
    if (result) {
        complete_oldest(queue, *result);
    }
    if (result && *result != syndrome::none) {
        queue.sq.halted = false;
        if (queue.reliable()) {
            enter_error_state(queue);
        } else if (queue.state != IBV_QPS_ERR) {
            queue.state = IBV_QPS_SQE; // the receive side lives on
        }
    }
    return true;
}

// A QP that is its own peer fails as the responder, and must still report the WQE to blame.
bool flush_oldest(qp& queue) {
    send_queue& sq = queue.sq;
    close_own_atomic(sq);
    if (sq.oldest == nullptr) {
        sq.halted = false;
        return false;
    }
    const work& item = *sq.oldest;
    const bool settled = sq.halted && &item != sq.unsent && !item.open;
    const syndrome result = settled ? static_cast<syndrome>(item.syndrome) : syndrome::flushed;
    sq.halted = sq.halted && result == syndrome::none;
    complete_oldest(queue, result);
    return true;
}

bool advance(qp& queue) {
    if (queue.state == IBV_QPS_ERR || queue.state == IBV_QPS_SQE) {
        return flush_oldest(queue);
    }
    return issue_next(queue) || retire_oldest(queue);
}

} // namespace

void run_send_queue(qp& queue) {
    while (!queue.memory->gone && advance(queue)) {
        ++shared().progress;
    }
    if (queue.state == IBV_QPS_SQD && queue.attr.announce_drain && !queue.draining()) {
        queue.attr.announce_drain = false;
        host_bus->raise_event(queue, IBV_EVENT_SQ_DRAINED);
    }
}

void reset_send_queue(qp& queue) {
    close_own_atomic(queue.sq);
    while (queue.sq.oldest != nullptr) {
        drop_oldest(queue.sq);
    }
    queue.sq = {};
}

} // namespace mlx4sim
