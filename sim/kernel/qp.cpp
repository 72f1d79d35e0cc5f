// SPDX-License-Identifier: BSD-3-Clause
// The commands that create, open and destroy queue pairs.
#include "sim/card/requester.h"
#include "sim/kernel/channels.h"
#include "sim/kernel/command.h"
#include "sim/kernel/limits.h"
#include "sim/kernel/resources.h"

#include <bit>
#include <rdma/mlx4-abi.h>

namespace mlx4sim {
namespace {

constexpr uint32_t reserved_qpns = qp_table_size - limits::qps;
constexpr uint32_t raw_blueflame_bits = 0xc0; // must be clear in a raw Ethernet QPN

ib_uverbs_ex_create_qp take_qp_creation(command& asked) {
    if (asked.extended) {
        return asked.take<ib_uverbs_ex_create_qp>();
    }
    // After the response's address, the plain form is the start of the extended one.
    asked.take<uint64_t>();
    const auto common =
        asked.take<std::array<uint8_t, offsetof(ib_uverbs_ex_create_qp, comp_mask)>>();
    ib_uverbs_ex_create_qp in{};
    memcpy(&in, common.data(), common.size());
    return in;
}

int check_kind(const command& asked, const ib_uverbs_ex_create_qp& in) {
    if (in.comp_mask != 0 || (in.create_flags & ~IBV_QP_CREATE_BLOCK_SELF_MCAST_LB) != 0) {
        return EOPNOTSUPP;
    }
    switch (in.qp_type) {
    case IBV_QPT_RC:
    case IBV_QPT_UC:
    case IBV_QPT_UD:
        return 0;
    case IBV_QPT_XRC_SEND:
    case IBV_QPT_XRC_RECV:
        return asked.set().xrc ? 0 : ENOSYS;
    case IBV_QPT_RAW_PACKET:
        return geteuid() == 0 ? 0 : EPERM;
    default:
        return EINVAL;
    }
}

bool find_dependencies(const command& asked, const ib_uverbs_ex_create_qp& in, qp& draft) {
    fabric& all = shared();
    draft.domain = asked.lookup(all.pds, in.pd_handle);
    draft.send_cq = asked.lookup(all.cqs, in.send_cq_handle);
    if (draft.type != IBV_QPT_XRC_SEND) {
        draft.receive_cq = asked.lookup(all.cqs, in.recv_cq_handle);
        draft.shared_rq = in.is_srq != 0 ? asked.lookup(all.srqs, in.srq_handle) : nullptr;
        if (draft.receive_cq == nullptr ||
            (in.is_srq != 0 && (draft.shared_rq == nullptr || draft.shared_rq->xrc != nullptr))) {
            return false;
        }
    }
    return draft.domain != nullptr && draft.send_cq != nullptr;
}

bool lay_out_queues(const ib_uverbs_ex_create_qp& in, const mlx4_ib_create_qp& driver, qp& draft) {
    const bool has_rq = draft.shared_rq == nullptr && draft.type != IBV_QPT_XRC_SEND;
    if (driver.log_sq_bb_count > limits::log_sq_blocks ||
        driver.log_sq_stride < limits::log_min_sq_stride ||
        driver.log_sq_stride > limits::log_max_sq_stride || in.max_recv_wr > limits::qp_wrs ||
        in.max_recv_sge > limits::sges || driver.inl_recv_sz > limits::inline_receive ||
        (has_rq ? in.max_recv_wr == 0 || in.max_recv_sge == 0
                : in.max_recv_wr != 0 || driver.inl_recv_sz != 0)) {
        return false;
    }
    ring& sq = draft.sq.buffer = {driver.buf_addr, 1U << driver.log_sq_bb_count,
                                  1U << driver.log_sq_stride};
    ring& rq = draft.rq.buffer = {driver.buf_addr, 0, 0};
    if (has_rq) {
        draft.rq.max_sge = std::bit_ceil(in.max_recv_sge);
        draft.rq.record = driver.db_addr;
        draft.rq.inline_receive = driver.inl_recv_sz != 0;
        rq.entries = std::bit_ceil(in.max_recv_wr);
        rq.stride = std::bit_ceil(std::max(16 * draft.rq.max_sge, driver.inl_recv_sz));
    }
    if (rq.stride > sq.stride) {
        sq.address += rq.size();
    } else {
        rq.address += sq.size();
    }
    return true;
}

uint64_t buffer_address(const qp& queue) {
    return std::min(queue.sq.buffer.address, queue.rq.buffer.address);
}
uint64_t buffer_size(const qp& queue) {
    return queue.sq.buffer.size() + queue.rq.buffer.size();
}

void count_as_user(const qp& queue, int change) {
    for (owned* used : std::initializer_list<owned*>{queue.domain, queue.send_cq, queue.receive_cq,
                                                     queue.shared_rq}) {
        if (used != nullptr) {
            used->users += change;
        }
    }
}

// Numbers go round, and the bits above the table's size change on each round.
qp& install(adapter& card, const qp& draft) {
    uint32_t qpn = 0;
    do {
        qpn = card.next_qpn++ % xrc_target_bit;
    } while (qpn % qp_table_size < reserved_qpns ||
             shared().qps.find(card.id, qpn % qp_table_size) != nullptr ||
             (draft.type == IBV_QPT_RAW_PACKET && (qpn & raw_blueflame_bits) != 0));
    qp& queue = *shared().qps.insert(card.id, qpn % qp_table_size);
    const entry place = queue;
    queue = draft;
    static_cast<entry&>(queue) = place;
    queue.qpn = draft.type == IBV_QPT_XRC_RECV ? qpn | xrc_target_bit : qpn;
    queue.card = &card;
    queue.wake = never;
    count_as_user(queue, 1);
    count(card, counter::qps);
    return queue;
}

void hand_out(command& asked, qp& queue, uint64_t user_handle, xrcd_handle* xrc) {
    qp_handle& handle = create_owned(shared().qp_handles, asked.ctx);
    handle.target = &queue;
    handle.events.user_handle = user_handle;
    handle.next = queue.handles;
    queue.handles = &handle;
    handle.xrc = xrc;
    if (xrc != nullptr) {
        ++xrc->users;
    }
    const uint32_t response_length = asked.room_for<ib_uverbs_ex_create_qp_resp>();
    ib_uverbs_create_qp_resp out{};
    out.qp_handle = shared().qp_handles.slot_of(handle);
    out.qpn = queue.qpn;
    out.max_recv_wr = queue.rq.buffer.entries;
    out.max_recv_sge = queue.rq.max_sge;
    asked.put(out);
    if (asked.extended) {
        asked.put(std::array{0U, response_length});
    }
}

} // namespace

int create_qp(command& asked) {
    const ib_uverbs_ex_create_qp in = take_qp_creation(asked);
    if (const int error = check_kind(asked, in)) {
        return error;
    }
    const auto live = static_cast<uint64_t>(asked.card().counted[counter::qps]);
    if (live >= std::min<uint64_t>(asked.set().max_qps, limits::qps) || shared().qps.full() ||
        shared().qp_handles.full()) {
        return ENOMEM;
    }
    qp draft{};
    draft.type = static_cast<ibv_qp_type>(in.qp_type);
    draft.signal_all = in.sq_sig_all != 0;
    draft.block_loopback = in.create_flags != 0;
    xrcd_handle* xrc = nullptr;
    if (draft.type == IBV_QPT_XRC_RECV) {
        xrc = asked.lookup(shared().xrcd_handles, in.pd_handle);
        if (xrc == nullptr) {
            return EINVAL;
        }
        draft.xrc = xrc->domain;
    } else {
        draft.ctx = &asked.ctx;
        if (!find_dependencies(asked, in, draft) ||
            !lay_out_queues(in, asked.take_driver_part<mlx4_ib_create_qp>(), draft)) {
            return EINVAL;
        }
        if (const int error =
                pin_queue(asked.ctx, buffer_address(draft), buffer_size(draft), draft.rq.record)) {
            return error;
        }
    }
    hand_out(asked, install(asked.card(), draft), in.user_handle, xrc);
    return 0;
}

int open_qp(command& asked) {
    const auto in = asked.take<ib_uverbs_open_qp>();
    xrcd_handle* xrc = asked.lookup(shared().xrcd_handles, in.pd_handle);
    qp* queue = shared().qps.find(asked.card().id, in.qpn % qp_table_size);
    if (xrc == nullptr || in.qp_type != IBV_QPT_XRC_RECV || queue == nullptr ||
        queue->qpn != in.qpn || queue->xrc != xrc->domain) {
        return EINVAL;
    }
    if (shared().qp_handles.full()) {
        return ENOMEM;
    }
    hand_out(asked, *queue, in.user_handle, xrc);
    return 0;
}

void release(qp_handle& handle) {
    qp& queue = *handle.target;
    ref<qp_handle>* link = &queue.handles;
    while (*link != &handle) {
        link = &(*link)->next;
    }
    *link = handle.next;
    if (handle.xrc != nullptr) {
        --handle.xrc->users;
    }
    erase_owned(shared().qp_handles, handle);
    if (queue.handles != nullptr) {
        return;
    }
    reset_send_queue(queue);
    if (queue.ctx != nullptr) {
        unpin_queue(*queue.ctx, buffer_address(queue), buffer_size(queue), queue.rq.record);
    }
    count_as_user(queue, -1);
    count(*queue.card, counter::qps, -1);
    shared().qps.erase(queue);
}

int destroy_qp(command& asked) {
    qp_handle* handle =
        asked.lookup(shared().qp_handles, asked.take<ib_uverbs_destroy_qp>().qp_handle);
    if (handle == nullptr || handle->target->steering_rules != 0) {
        return handle == nullptr ? EINVAL : EBUSY;
    }
    asked.put(ib_uverbs_destroy_qp_resp{withdraw_async_events(asked.ctx, handle->events)});
    release(*handle);
    return 0;
}

} // namespace mlx4sim
