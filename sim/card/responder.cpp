// SPDX-License-Identifier: BSD-3-Clause
// What the far end of a connection does with a request.
#include "sim/card/responder.h"

#include "sim/card/bus.h"
#include "sim/card/commands.h"
#include "sim/card/jitter.h"
#include "sim/card/keys.h"
#include "sim/card/receive.h"
#include "sim/card/scheduler.h"
#include "sim/fabric/network.h"

namespace mlx4sim {
namespace {

uint64_t atomic_result(const request& asked, uint64_t old) {
    const atomic_operands& with = asked.atomic;
    if (asked.opcode == op::fetch_add) {
        return old + with.swap_or_add;
    }
    if (asked.opcode == op::masked_fetch_add) {
        // Adding without each field's top bit leaves no carry to pass on; XOR puts the bit back.
        const uint64_t tops = with.compare;
        return ((old & ~tops) + (with.swap_or_add & ~tops)) ^ ((old ^ with.swap_or_add) & tops);
    }
    if (((old ^ with.compare) & with.compare_mask) != 0) {
        return old;
    }
    return (old & ~with.swap_mask) | (with.swap_or_add & with.swap_mask);
}

// One request at its responder.
class delivery {
public:
    delivery(qp& from, qp& to, const request& asked, const scatter_list& local)
        : from_(from), to_(to), asked_(asked), local_(local), source_(to.shared_rq) {
        if (to.type == IBV_QPT_XRC_RECV) {
            srq* named = shared().srqs.find(to.card->id, asked.raw.remote_srqn());
            if (named != nullptr && named->xrc_cq != nullptr && named->xrcdn == to.xrcdn) {
                source_ = named;
            }
        }
    }

    reply execute(work& item) {
        if (lacks_srq()) {
            return refuse(reply::invalid_request);
        }
        // Packets of the wrong size show once a message takes more than one.
        if (from_.attr.mtu != to_.attr.mtu &&
            asked_.length > std::min(from_.attr.mtu, to_.attr.mtu)) {
            return asked_.opcode == op::read ? reply::bad_response : refuse(reply::invalid_request);
        }
        if (op::is_send(asked_.opcode)) {
            return send();
        }
        if ((to_.attr.access & right_needed()) == 0) {
            return refuse(reply::invalid_request); // only a key's rights make an access error
        }
        if (op::is_write(asked_.opcode)) {
            return write(item);
        }
        if (from_.sq.open_reads >= to_.attr.responder_depth) {
            return refuse(reply::invalid_request);
        }
        return asked_.opcode == op::read ? reply::ack : atomic();
    }

    reply read() {
        scatter_list remote;
        if (lacks_srq()) {
            return refuse(reply::invalid_request);
        }
        if (!map(remote)) {
            return refuse(reply::access_error);
        }
        count_copy(remote);
        return dma_copy(remote, local_) ? reply::ack : reply::silence;
    }

private:
    bool lacks_srq() const { return to_.type == IBV_QPT_XRC_RECV && source_ == nullptr; }

    // An XRC target has no PD of its own: keys are checked against that of the SRQ.
    accessor who() const {
        return {to_, to_.type == IBV_QPT_XRC_RECV && source_ != nullptr ? source_->pdn : to_.pdn};
    }

    uint32_t right_needed() const {
        return op::is_write(asked_.opcode) ? IBV_ACCESS_REMOTE_WRITE
               : asked_.opcode == op::read ? IBV_ACCESS_REMOTE_READ
                                           : IBV_ACCESS_REMOTE_ATOMIC;
    }

    bool map(scatter_list& remote) const {
        return map_remote(who(), asked_.rkey, asked_.remote_address, asked_.length, right_needed(),
                          remote);
    }

    // The responder reads `remote`, and the requester writes the answer to its own list.
    void count_copy(const scatter_list& remote) const {
        count(*to_.card, counter::all_dma_reads, std::ssize(remote.pieces()));
        count(*from_.card, counter::dma_writes, std::ssize(local_.pieces()));
    }

    // UC drops the message; the reliable services tell the application and break the connection.
    reply refuse(reply why) {
        if (to_.reliable() && to_.state != IBV_QPS_ERR) {
            host_bus->raise_event(to_, why == reply::access_error ? IBV_EVENT_QP_ACCESS_ERR
                                                                  : IBV_EVENT_QP_REQ_ERR);
            enter_error_state(to_);
        }
        return why;
    }

    reply fail_receive(next_receive& slot, syndrome why) {
        slot.fail(why);
        enter_error_state(to_);
        return why == syndrome::local_length   ? reply::invalid_request
               : why == syndrome::local_access ? reply::access_error
                                               : reply::operation_error;
    }

    static reply without_buffer(const next_receive& slot) {
        return slot.receiver_died() ? reply::silence : reply::not_ready;
    }

    reply complete(next_receive& slot, cqe& entry, receive_opcode opcode) const {
        if (opcode != receive_opcode::send) {
            entry.immediate(asked_.raw.immediate());
        }
        entry.received(opcode, static_cast<uint32_t>(asked_.length));
        slot.complete(entry.solicited(asked_.raw.solicited()));
        return reply::ack;
    }

    reply send() {
        next_receive slot(to_, source_);
        if (!slot.posted()) {
            return without_buffer(slot);
        }
        cqe entry(to_);
        if (slot.place_inline(local_)) {
            entry.inline_receive();
        } else if (const syndrome why = slot.place(local_); why != syndrome::none) {
            return fail_receive(slot, why);
        }
        if (!slot.placed()) {
            return reply::silence;
        }
        if (asked_.opcode != op::send_invalidate) {
            return complete(slot, entry,
                            asked_.opcode == op::send ? receive_opcode::send
                                                      : receive_opcode::send_immediate);
        }
        if (!invalidate_window(who(), asked_.raw.immediate(), true)) {
            return fail_receive(slot, syndrome::local_access);
        }
        return complete(slot, entry, receive_opcode::send_invalidate);
    }

    reply write(work& item) {
        scatter_list remote;
        if (!map(remote)) {
            return refuse(reply::access_error);
        }
        if (asked_.opcode == op::write) {
            return land(item, remote);
        }
        next_receive slot(to_, source_);
        if (!slot.posted()) {
            return without_buffer(slot);
        }
        if (const reply answer = land(item, remote); answer != reply::ack) {
            return answer;
        }
        cqe entry(to_);
        return complete(slot, entry, receive_opcode::write_immediate);
    }

    reply land(work& item, const scatter_list& remote) const {
        const uint32_t end = jitter::end_of_next_piece(item);
        if (to_.card->host->set.last_byte_first && item.landed == 0 && end < item.length) {
            dma_copy(local_.slice(item.length - 1, item.length), remote, item.length - 1);
        }
        if (!dma_copy(local_.slice(item.landed, end), remote, item.landed)) {
            return reply::silence;
        }
        count(*to_.card, counter::dma_writes, item.landed == 0 && end != 0 ? 1 : 0);
        item.landed = end;
        return end == item.length ? reply::ack : reply::unfinished;
    }

    // The adapter runs one atomic at a time, as a read and then a write of the whole word. Nothing
    // keeps a CPU from storing to the word in between.
    reply atomic() {
        scatter_list remote;
        uint64_t old = 0;
        if (asked_.remote_address % sizeof old != 0 ||
            (op::is_masked(asked_.opcode) && !to_.card->host->set.traits().masked_atomics)) {
            return refuse(reply::invalid_request);
        }
        if (!map(remote)) {
            return refuse(reply::access_error);
        }
        close_atomic(*to_.card);
        const scatter_list::piece& word = remote.pieces().front();
        if (!dma_read(*word.memory, word.address, &old, sizeof old)) {
            return reply::silence;
        }
        to_.card->atomic = {word.memory, word.address, atomic_result(asked_, old)};
        from_.sq.atomic_at = to_.card;
        count_copy(remote);
        count(*to_.card, counter::dma_writes);
        dma_copy(scatter_list(&old, sizeof old), local_);
        return reply::ack;
    }

    qp& from_;
    qp& to_;
    const request& asked_;
    const scatter_list& local_;
    srq* source_;
};

bool accepts_packets(qp& to, const qp& from, const request& asked) {
    const ibv_qp_type partner = from.type == IBV_QPT_XRC_SEND ? IBV_QPT_XRC_RECV : from.type;
    const uint64_t packet = std::min<uint64_t>(asked.length, from.attr.mtu);
    return to.type == partner && to.receiving() &&
           destination_of(*to.attr.via, to.attr.to) == from.attr.via &&
           packet <= std::min(from.attr.via->mtu, to.attr.via->mtu) &&
           accepts_pkey(*to.attr.via, to.attr.pkey_index,
                        pkey_at(*from.attr.via, from.attr.pkey_index)) &&
           (!to.reliable() || to.attr.receive_psn == from.attr.send_psn);
}

} // namespace

qp* peer_of(qp& requester) {
    const qp_attributes& attr = requester.attr;
    port* far = destination_of(*attr.via, attr.to);
    if (far == nullptr || !linked(*attr.via, *far)) {
        return nullptr;
    }
    qp* peer = find_qp(*far->card, attr.dest_qpn);
    return peer != nullptr && peer->attr.via == far ? peer : nullptr;
}

reply respond(qp& requester, work& item, const request& asked, const scatter_list& local) {
    qp* peer = peer_of(requester);
    if (peer == nullptr || !accepts_packets(*peer, requester, asked)) {
        return reply::silence;
    }
    if (peer->state == IBV_QPS_RTR && !peer->attr.established) {
        peer->attr.established = true;
        host_bus->raise_event(*peer, IBV_EVENT_COMM_EST);
    }
    const reply answer = delivery(requester, *peer, asked, local).execute(item);
    if (answer == reply::unfinished) {
        return answer;
    }
    const auto packets = static_cast<uint32_t>(
        std::max<uint64_t>(1, (asked.length + requester.attr.mtu - 1) / requester.attr.mtu));
    const uint32_t next_psn = (requester.attr.send_psn + packets) & mask24;
    if (answer == reply::ack) {
        peer->attr.receive_psn = next_psn;
        const bool inbound = asked.opcode == op::read;
        const auto bytes = static_cast<int64_t>(asked.length);
        count(*(inbound ? peer : &requester)->attr.via, counter::sent_bytes, bytes);
        count(*(inbound ? &requester : peer)->attr.via, counter::received_bytes, bytes);
    }
    // Requests carry no source QPN. One from a stranger runs, and its answer goes elsewhere.
    if (peer->attr.dest_qpn != requester.qpn) {
        close_atomic(*peer->card);
        requester.sq.atomic_at = nullptr;
        return reply::silence;
    }
    if (answer == reply::ack) {
        requester.attr.send_psn = next_psn;
    }
    return answer;
}

reply answer_read(qp& requester, const request& asked, const scatter_list& local) {
    qp* peer = peer_of(requester);
    // A responder answers earlier reads before it refuses a later request.
    const bool refused_later = requester.sq.halted && peer != nullptr && peer->state == IBV_QPS_ERR;
    if (peer == nullptr || !(peer->receiving() || refused_later)) {
        return reply::silence;
    }
    return delivery(requester, *peer, asked, local).read();
}

void close_atomic(adapter& card) {
    if (const open_atomic& open = card.atomic; open.memory != nullptr) {
        dma_write(*open.memory, open.address, &open.value, sizeof open.value);
    }
    card.atomic = {};
}

} // namespace mlx4sim
