// SPDX-License-Identifier: BSD-3-Clause
// QP creation with its size checks, and the attributes that each transition takes.
#include "engine/qp.h"

#include "engine/adapter.h"
#include "engine/error.h"

#include <algorithm>
#include <cmath>

namespace mlx4::engine {
namespace {

void check_sizes(const ibv_device_attr& limits, const qp_spec& spec) {
    check_limit("send queue length", spec.send_depth, "max_qp_wr", limits.max_qp_wr);
    check_limit("receive queue length", spec.receive_depth, "max_qp_wr", limits.max_qp_wr);
    check_limit("gather list length", spec.send_segments, "max_sge", limits.max_sge);
    check_limit("scatter list length", spec.receive_segments, "max_sge", limits.max_sge);
}

void modify(ibv_qp* qp, ibv_qp_attr attr, ibv_qp_state state, int mask, const char* name) {
    attr.qp_state = state;
    const auto move = state == IBV_QPS_INIT ? move_to_init : ibv_modify_qp;
    if (int err = move(qp, &attr, mask | IBV_QP_STATE)) {
        fail(err, "cannot move QP 0x%x to %s: %s", qp->qp_num, name, std::strerror(err));
    }
}

} // namespace

qp_ptr create_qp(const ibv_device_attr& limits, const qp_spec& spec) {
    check_sizes(limits, spec);
    ibv_qp_init_attr_ex attr{};
    attr.qp_context = spec.context;
    attr.qp_type = spec.type;
    attr.send_cq = spec.send_cq;
    attr.recv_cq = spec.receive_cq;
    attr.srq = spec.srq;
    attr.cap = {.max_send_wr = spec.send_depth,
                .max_recv_wr = spec.receive_depth,
                .max_send_sge = spec.send_segments,
                .max_recv_sge = spec.receive_depth > 0 ? spec.receive_segments : 0,
                .max_inline_data = spec.inline_bytes};
    attr.comp_mask = IBV_QP_INIT_ATTR_PD;
    attr.pd = spec.pd;
    qp_ptr qp(new_qp(spec, attr));
    if (!qp) {
        fail_to("create a QP", errno);
    }
    return qp;
}

qp_ptr create_xrc_target(ibv_xrcd* domain) {
    ibv_qp_init_attr_ex attr{};
    attr.qp_type = IBV_QPT_XRC_RECV;
    attr.comp_mask = IBV_QP_INIT_ATTR_XRCD;
    attr.xrcd = domain;
    qp_ptr qp(ibv_create_qp_ex(domain->context, &attr));
    if (!qp) {
        fail_to("create an XRC target QP", errno);
    }
    return qp;
}

qp_ptr open_xrc_target(ibv_xrcd* domain, uint32_t qpn) {
    ibv_qp_open_attr attr{};
    attr.comp_mask = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE;
    attr.qp_num = qpn;
    attr.xrcd = domain;
    attr.qp_type = IBV_QPT_XRC_RECV;
    qp_ptr qp(ibv_open_qp(domain->context, &attr));
    if (!qp && errno != EINVAL) {
        fail_to("open an XRC target QP", errno);
    }
    return qp;
}

void bind_to_port(ibv_qp* qp, uint8_t port, uint16_t pkey_index, uint32_t qkey) {
    ibv_qp_attr attr{};
    attr.port_num = port;
    attr.pkey_index = pkey_index;
    attr.qkey = qkey;
    attr.qp_access_flags =
        IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
    int mask = IBV_QP_PORT;
    if (qp->qp_type != IBV_QPT_RAW_PACKET) {
        mask |= IBV_QP_PKEY_INDEX | (qp->qp_type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
    }
    modify(qp, attr, IBV_QPS_INIT, mask, "INIT");
}

void connect(ibv_qp* qp, const connection& to) {
    ibv_qp_attr attr{};
    attr.ah_attr = to.path;
    attr.path_mtu = to.mtu;
    attr.dest_qp_num = to.remote_qpn;
    attr.rq_psn = to.receive_psn;
    attr.sq_psn = to.send_psn;
    attr.max_dest_rd_atomic = to.reads_served;
    attr.max_rd_atomic = to.reads_sent;
    attr.min_rnr_timer = to.rnr_delay;
    attr.timeout = to.timeout;
    attr.retry_cnt = to.retries;
    attr.rnr_retry = to.rnr_retries;

    const bool responds = qp->qp_type == IBV_QPT_RC || qp->qp_type == IBV_QPT_XRC_RECV;
    const bool requests = qp->qp_type == IBV_QPT_RC || qp->qp_type == IBV_QPT_XRC_SEND;
    modify(qp, attr, IBV_QPS_RTR,
           IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
               (responds ? IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER : 0),
           "RTR");
    modify(qp, attr, IBV_QPS_RTS,
           IBV_QP_SQ_PSN | (requests || responds ? IBV_QP_TIMEOUT : 0) |
               (requests ? IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC : 0),
           "RTS");
}

void make_ready(ibv_qp* qp) {
    modify(qp, {}, IBV_QPS_RTR, 0, "RTR");
    modify(qp, {}, IBV_QPS_RTS, qp->qp_type == IBV_QPT_UD ? IBV_QP_SQ_PSN : 0, "RTS");
}

int force_state(ibv_qp* qp, ibv_qp_state state) noexcept {
    ibv_qp_attr attr{};
    attr.qp_state = state;
    return ibv_modify_qp(qp, &attr, IBV_QP_STATE);
}

uint8_t encode_timeout(double seconds) noexcept {
    constexpr double unit = 4.096e-6; // code t waits unit * 2^t
    if (std::isinf(seconds)) {
        return 0;
    }
    return static_cast<uint8_t>(std::clamp(std::ceil(std::log2(seconds / unit)), 1.0, 31.0));
}

uint8_t encode_rnr_delay(double seconds) noexcept {
    // In tens of microseconds the codes from 1 wait 1, 2, 3, 4, 6, 8, 12, 16, and so on. Code 0
    // is the longest.
    constexpr uint8_t codes = 32;
    for (uint8_t code = 1; code < codes; ++code) {
        const unsigned tens = code == 1 ? 1 : (2U + code % 2) << (code / 2 - 1);
        if (tens * 1.000001e-5 >= seconds) {
            return code;
        }
    }
    return 0;
}

} // namespace mlx4::engine
