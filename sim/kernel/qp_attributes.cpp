// SPDX-License-Identifier: BSD-3-Clause
// The commands that modify and query a queue pair.
#include "sim/card/commands.h"
#include "sim/fabric/network.h"
#include "sim/kernel/command.h"
#include "sim/kernel/limits.h"
#include "sim/kernel/transitions.h"

#include <bit>

namespace mlx4sim {
namespace {

constexpr uint32_t remote_rights =
    IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;

uint8_t mtu_code(uint32_t bytes) {
    return static_cast<uint8_t>(std::bit_width(bytes / 256));
}

// The kernel drops without a word what does not apply to one half of an XRC connection.
uint32_t effective_mask(ibv_qp_type type, uint32_t mask) {
    if (type == IBV_QPT_XRC_SEND) {
        return mask & ~(IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
    }
    if (type == IBV_QPT_XRC_RECV) {
        return mask & ~(IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY);
    }
    return mask;
}

int read_path(const port& via, const ib_uverbs_qp_dest& in, path& to) {
    to = {};
    to.dlid = in.dlid;
    to.source_bits = in.src_path_bits & 0x7fU;
    to.sl = in.sl & (via.ethernet ? 7U : 15U);
    to.rate = in.static_rate;
    to.global = in.is_global != 0;
    if (to.global) {
        to.sgid_index = in.sgid_index;
        to.hop_limit = in.hop_limit;
        to.traffic_class = in.traffic_class;
        to.flow_label = in.flow_label & 0xfffffU;
        std::copy_n(in.dgid, to.dgid.size(), to.dgid.begin());
    }
    if (in.port_num != via.number) {
        return EINVAL;
    }
    if (to.sgid_index >= limits::of(*via.card).gids) {
        return EINVAL;
    }
    // On InfiniBand an index without a GUID is accepted, and its packets get nowhere.
    if (to.global && via.ethernet && !gid_at(via, to.sgid_index)) {
        return ENODATA;
    }
    return via.ethernet ? resolve_ethernet(via, to) : 0;
}

bool within_limits(const qp& queue, const ib_uverbs_modify_qp& in, uint32_t mask, const port& via) {
    const auto has = [&](uint32_t bit) { return (mask & bit) != 0; };
    const limits::family& most = limits::of(*queue.card);
    return !(has(IBV_QP_PKEY_INDEX) && in.pkey_index >= (via.ethernet ? 1 : most.pkeys)) &&
           !(has(IBV_QP_PATH_MTU) &&
             (in.path_mtu < IBV_MTU_256 ||
              in.path_mtu > mtu_code(queue.card->host->set.largest_mtu()))) &&
           !(has(IBV_QP_MAX_QP_RD_ATOMIC) && in.max_rd_atomic > limits::initiator_depth) &&
           !(has(IBV_QP_MAX_DEST_RD_ATOMIC) && in.max_dest_rd_atomic > most.responder_depth) &&
           !(queue.type == IBV_QPT_RAW_PACKET && !via.ethernet);
}

void copy_scalars(const ib_uverbs_modify_qp& in, uint32_t mask, qp_attributes& attr) {
    const auto copy = [&]<class T>(uint32_t bit, T& field, uint32_t value) {
        field = (mask & bit) != 0 ? static_cast<T>(value) : field;
    };
    copy(IBV_QP_PKEY_INDEX, attr.pkey_index, in.pkey_index);
    copy(IBV_QP_QKEY, attr.qkey, in.qkey);
    copy(IBV_QP_ACCESS_FLAGS, attr.access, in.qp_access_flags & remote_rights);
    copy(IBV_QP_PATH_MTU, attr.mtu, 128U << (in.path_mtu & 7U));
    copy(IBV_QP_DEST_QPN, attr.dest_qpn, in.dest_qp_num & mask24);
    copy(IBV_QP_RQ_PSN, attr.receive_psn, in.rq_psn & mask24);
    copy(IBV_QP_SQ_PSN, attr.send_psn, in.sq_psn & mask24);
    copy(IBV_QP_MAX_QP_RD_ATOMIC, attr.initiator_depth, std::bit_ceil(uint32_t{in.max_rd_atomic}));
    copy(IBV_QP_MAX_DEST_RD_ATOMIC, attr.responder_depth,
         in.max_dest_rd_atomic == 0 ? 0 : std::bit_ceil(uint32_t{in.max_dest_rd_atomic}));
    copy(IBV_QP_MIN_RNR_TIMER, attr.rnr_timer, in.min_rnr_timer & 31U);
    copy(IBV_QP_TIMEOUT, attr.timeout, in.timeout & 31U);
    copy(IBV_QP_RETRY_CNT, attr.retries, in.retry_cnt & 7U);
    copy(IBV_QP_RNR_RETRY, attr.rnr_retries, in.rnr_retry & 7U);
    copy(IBV_QP_EN_SQD_ASYNC_NOTIFY, attr.announce_drain, in.en_sqd_async_notify);
}

int read_attributes(const qp& queue, const ib_uverbs_modify_qp& in, uint32_t mask,
                    qp_attributes& attr) {
    if ((mask & (IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE)) != 0 &&
        ((mask & IBV_QP_ALT_PATH) != 0 || in.path_mig_state != IBV_MIG_MIGRATED)) {
        return EOPNOTSUPP; // path migration is not modelled
    }
    if ((mask & IBV_QP_PORT) != 0) {
        if (in.port_num < 1 || in.port_num > ports_per_adapter) {
            return EINVAL;
        }
        attr.via = &queue.card->ports[in.port_num - 1];
    }
    if (!within_limits(queue, in, mask, *attr.via)) {
        return EINVAL;
    }
    copy_scalars(in, mask, attr);
    return (mask & IBV_QP_AV) != 0 ? read_path(*attr.via, in.dest, attr.to) : 0;
}

} // namespace

int modify_qp(command& asked) {
    const auto in = asked.take<ib_uverbs_modify_qp>();
    const qp_handle* handle = asked.lookup(kernel().qp_handles, in.qp_handle);
    if (handle == nullptr || ((in.attr_mask & IBV_QP_STATE) != 0 && in.qp_state > IBV_QPS_ERR)) {
        return EINVAL;
    }
    qp& queue = *handle->target->queue;
    const uint32_t mask = effective_mask(queue.type, in.attr_mask);
    const auto target =
        (mask & IBV_QP_STATE) != 0 ? static_cast<ibv_qp_state>(in.qp_state) : queue.state;
    if (!transition_is_valid(queue.type, queue.state, target, mask) ||
        ((mask & IBV_QP_CUR_STATE) != 0 && in.cur_qp_state != queue.state)) {
        return EINVAL;
    }
    qp_attributes attr = queue.attr;
    if (const int error = target == IBV_QPS_RESET ? 0 : read_attributes(queue, in, mask, attr)) {
        return error;
    }
    modify_qp(queue, target, attr);
    return 0;
}

int query_qp(command& asked) {
    const qp_handle* handle =
        asked.lookup(kernel().qp_handles, asked.take<ib_uverbs_query_qp>().qp_handle);
    if (handle == nullptr) {
        return EINVAL;
    }
    const qp& queue = *handle->target->queue;
    const qp_attributes& attr = queue.attr;
    ib_uverbs_query_qp_resp out{};
    out.qp_state = out.cur_qp_state = static_cast<uint8_t>(queue.state);
    out.sq_draining = queue.draining() ? 1 : 0;
    out.max_recv_wr = queue.receive_ring.entries;
    out.max_recv_sge = handle->target->max_receive_sge;
    out.max_send_wr = handle->target->send_limits.wrs;
    out.max_send_sge = handle->target->send_limits.sges;
    out.max_inline_data = handle->target->send_limits.inline_data;
    out.sq_sig_all = handle->target->signal_all ? 1 : 0;
    out.port_num = attr.via != nullptr ? attr.via->number : 0;
    out.pkey_index = attr.pkey_index;
    out.qkey = attr.qkey;
    out.qp_access_flags =
        attr.access &
        (attr.responder_depth != 0 ? remote_rights : uint32_t{IBV_ACCESS_REMOTE_WRITE});
    out.path_mtu = mtu_code(queue.type == IBV_QPT_UD ? asked.set().largest_mtu() : attr.mtu);
    out.dest_qp_num = attr.dest_qpn;
    out.rq_psn = attr.receive_psn;
    out.sq_psn = attr.send_psn;
    // The card keeps logarithms, so a depth of 0 reads back as 1.
    out.max_rd_atomic = std::max<uint8_t>(attr.initiator_depth, 1);
    out.max_dest_rd_atomic = std::max<uint8_t>(attr.responder_depth, 1);
    out.min_rnr_timer = attr.rnr_timer;
    out.timeout = attr.timeout;
    out.retry_cnt = attr.retries;
    out.rnr_retry = attr.rnr_retries;

    const path& to = attr.to;
    out.dest = {{},
                to.flow_label,
                to.dlid,
                0,
                to.sgid_index,
                to.hop_limit,
                to.traffic_class,
                to.sl,
                to.source_bits,
                to.rate,
                static_cast<uint8_t>(to.global),
                queue.type == IBV_QPT_UD ? uint8_t{0} : out.port_num};
    std::copy(to.dgid.begin(), to.dgid.end(), out.dest.dgid);
    asked.put(out);
    return 0;
}

} // namespace mlx4sim
