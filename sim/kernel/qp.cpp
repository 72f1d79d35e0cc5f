// SPDX-License-Identifier: BSD-3-Clause
// The commands that create, open and destroy queue pairs.
#include "sim/card/commands.h"
#include "sim/kernel/channels.h"
#include "sim/kernel/command.h"
#include "sim/kernel/limits.h"
#include "sim/kernel/mthca.h"
#include "sim/kernel/resources.h"

#include <bit>
#include <rdma/mlx4-abi.h>

namespace mlx4sim {
namespace {

constexpr uint32_t reserved_qpns = 72;        // the firmware's, and the special QPs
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
    if (asked.card().is_mthca()) {
        const bool known =
            in.qp_type == IBV_QPT_RC || in.qp_type == IBV_QPT_UC || in.qp_type == IBV_QPT_UD;
        return known && in.create_flags == 0 ? 0 : EOPNOTSUPP;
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

bool find_dependencies(const command& asked, const ib_uverbs_ex_create_qp& in, driver_qp& draft,
                       qp_context& wanted) {
    kernel_state& all = kernel();
    draft.ctx = &asked.ctx;
    draft.domain = asked.lookup(all.pds, in.pd_handle);
    draft.send_cq = asked.lookup(all.cqs, in.send_cq_handle);
    if (wanted.type != IBV_QPT_XRC_SEND) {
        draft.receive_cq = asked.lookup(all.cqs, in.recv_cq_handle);
        draft.shared_rq = in.is_srq != 0 ? asked.lookup(all.srqs, in.srq_handle) : nullptr;
        if (draft.receive_cq == nullptr ||
            (in.is_srq != 0 && (draft.shared_rq == nullptr || draft.shared_rq->xrc != nullptr))) {
            return false;
        }
        wanted.receive_cq = draft.receive_cq->queue;
        wanted.shared_rq = in.is_srq != 0 ? draft.shared_rq->queue : ref<srq>(nullptr);
    }
    if (draft.domain == nullptr || draft.send_cq == nullptr) {
        return false;
    }
    wanted.memory = asked.ctx.owner->memory;
    wanted.page = asked.ctx.page;
    wanted.pdn = static_cast<uint32_t>(draft.domain->number);
    wanted.send_cq = draft.send_cq->queue;
    return true;
}

bool lay_out_queues(command& asked, const ib_uverbs_ex_create_qp& in, driver_qp& draft,
                    qp_context& wanted) {
    if (asked.card().is_mthca()) {
        return mthca::lay_out_qp(asked, in, draft, wanted);
    }
    const auto driver = asked.take_driver_part<mlx4_ib_create_qp>();
    const bool has_rq = wanted.shared_rq == nullptr && wanted.type != IBV_QPT_XRC_SEND;
    if (driver.log_sq_bb_count > limits::log_sq_blocks ||
        driver.log_sq_stride < limits::log_min_sq_stride ||
        driver.log_sq_stride > limits::log_max_sq_stride ||
        in.max_recv_wr > limits::connectx.qp_wrs || in.max_recv_sge > limits::connectx.sges ||
        driver.inl_recv_sz > limits::inline_receive ||
        (has_rq ? in.max_recv_wr == 0 || in.max_recv_sge == 0
                : in.max_recv_wr != 0 || driver.inl_recv_sz != 0)) {
        return false;
    }
    wanted.send_ring = {0, 1U << driver.log_sq_bb_count, 1U << driver.log_sq_stride};
    if (has_rq) {
        draft.max_receive_sge = std::bit_ceil(in.max_recv_sge);
        wanted.receive_record = driver.db_addr;
        wanted.inline_receive = driver.inl_recv_sz != 0;
        wanted.receive_ring = {0, std::bit_ceil(in.max_recv_wr),
                               std::bit_ceil(std::max(16 * in.max_recv_sge, driver.inl_recv_sz))};
    }
    wanted.place_rings_at(driver.buf_addr);
    return true;
}

uint64_t buffer_address(const qp_context& queue) {
    return std::min(queue.send_ring.address, queue.receive_ring.address);
}
uint64_t buffer_size(const qp_context& queue) {
    return queue.send_ring.size() + queue.receive_ring.size();
}

void count_as_user(const driver_qp& queue, int change) {
    for (owned* used : std::initializer_list<owned*>{queue.domain, queue.send_cq, queue.receive_cq,
                                                     queue.shared_rq}) {
        if (used != nullptr) {
            used->users += change;
        }
    }
}

// Numbers go round, and the bits above the table's size change on each round.
driver_qp& add_qp(adapter& card, const driver_qp& draft, qp_context wanted) {
    uint32_t qpn = 0;
    do {
        qpn = next_numbers(card).qpn++ % xrc_target_bit;
    } while (qpn % qp_table_size < reserved_qpns ||
             kernel().qps.find(card.id, qpn % qp_table_size) != nullptr ||
             (wanted.type == IBV_QPT_RAW_PACKET && (qpn & raw_blueflame_bits) != 0));
    driver_qp& made = *kernel().qps.insert(card.id, qpn % qp_table_size);
    const entry place = made;
    made = draft;
    static_cast<entry&>(made) = place;
    wanted.qpn = wanted.type == IBV_QPT_XRC_RECV ? qpn | xrc_target_bit : qpn;
    made.queue = create_qp(card, wanted);
    count_as_user(made, 1);
    return made;
}

qp_handle& hand_out(command& asked, driver_qp& target, uint64_t user_handle, xrcd_handle* xrc) {
    qp_handle& handle = create_owned(kernel().qp_handles, asked.ctx);
    handle.target = &target;
    handle.events.user_handle = user_handle;
    handle.next = target.handles;
    target.handles = &handle;
    handle.xrc = xrc;
    if (xrc != nullptr) {
        ++xrc->users;
    }
    const uint32_t response_length = asked.room_for<ib_uverbs_ex_create_qp_resp>();
    ib_uverbs_create_qp_resp out{};
    out.qp_handle = kernel().qp_handles.slot_of(handle);
    out.qpn = target.queue->qpn;
    out.max_recv_wr = target.queue->receive_ring.entries;
    out.max_recv_sge = target.max_receive_sge;
    out.max_send_wr = target.send_limits.wrs;
    out.max_send_sge = target.send_limits.sges;
    out.max_inline_data = target.send_limits.inline_data;
    asked.put(out);
    if (asked.extended) {
        asked.put(std::array{0U, response_length});
    }
    return handle;
}

} // namespace

int create_qp(command& asked) {
    const ib_uverbs_ex_create_qp in = take_qp_creation(asked);
    if (const int error = check_kind(asked, in)) {
        return error;
    }
    const auto live = static_cast<uint64_t>(asked.card().counted[counter::qps]);
    if (live >= std::min<uint64_t>(asked.set().max_qps, limits::of(asked.card()).qps) ||
        kernel().qps.full() || kernel().qp_handles.full()) {
        return ENOMEM;
    }
    driver_qp draft{};
    qp_context wanted{};
    wanted.type = static_cast<ibv_qp_type>(in.qp_type);
    draft.signal_all = in.sq_sig_all != 0;
    draft.block_loopback = in.create_flags != 0;
    xrcd_handle* xrc = nullptr;
    if (wanted.type == IBV_QPT_XRC_RECV) {
        xrc = asked.lookup(kernel().xrcd_handles, in.pd_handle);
        if (xrc == nullptr) {
            return EINVAL;
        }
        wanted.xrcdn = xrcdn_of(*xrc);
    } else {
        if (!find_dependencies(asked, in, draft, wanted) ||
            !lay_out_queues(asked, in, draft, wanted)) {
            return EINVAL;
        }
        if (const int error = pin_queue(asked.ctx, buffer_address(wanted), buffer_size(wanted),
                                        wanted.receive_record)) {
            return error;
        }
    }
    hand_out(asked, add_qp(asked.card(), draft, wanted), in.user_handle, xrc);
    return 0;
}

int open_qp(command& asked) {
    const auto in = asked.take<ib_uverbs_open_qp>();
    xrcd_handle* xrc = asked.lookup(kernel().xrcd_handles, in.pd_handle);
    driver_qp* target = kernel().qps.find(asked.card().id, in.qpn % qp_table_size);
    if (xrc == nullptr || in.qp_type != IBV_QPT_XRC_RECV || target == nullptr ||
        target->queue->qpn != in.qpn || target->queue->xrcdn != xrcdn_of(*xrc)) {
        return EINVAL;
    }
    if (kernel().qp_handles.full()) {
        return ENOMEM;
    }
    hand_out(asked, *target, in.user_handle, xrc).opened = true;
    return 0;
}

void release(qp_handle& handle) {
    driver_qp& target = *handle.target;
    ref<qp_handle>* link = &target.handles;
    while (*link != &handle) {
        link = &(*link)->next;
    }
    *link = handle.next;
    if (handle.xrc != nullptr) {
        --handle.xrc->users;
    }
    erase_owned(kernel().qp_handles, handle);
    if (target.handles != nullptr) {
        return;
    }
    qp& queue = *target.queue;
    if (target.ctx != nullptr) {
        unpin_queue(*target.ctx, buffer_address(queue), buffer_size(queue), queue.receive_record);
    }
    destroy(queue);
    count_as_user(target, -1);
    kernel().qps.erase(target);
}

int destroy_qp(command& asked) {
    qp_handle* handle =
        asked.lookup(kernel().qp_handles, asked.take<ib_uverbs_destroy_qp>().qp_handle);
    if (handle == nullptr || handle->target->steering_rules != 0) {
        return handle == nullptr ? EINVAL : EBUSY;
    }
    asked.put(ib_uverbs_destroy_qp_resp{withdraw_async_events(asked.ctx, handle->events)});
    release(*handle);
    return 0;
}

} // namespace mlx4sim
