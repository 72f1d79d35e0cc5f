// SPDX-License-Identifier: BSD-3-Clause
// QP creation with its size checks, and the attributes that each transition takes.
#include "engine/qp.h"

#include "engine/error.h"

#include <rdma/ib_user_verbs.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>

namespace mlx4::engine {
namespace {

// Where the payload of the type's longest header starts.
unsigned payload_offset(ibv_qp_type type) noexcept {
    switch (type) {
    case IBV_QPT_UD:
        return sizeof(ctrl_seg) + sizeof(datagram_seg);
    case IBV_QPT_RAW_PACKET:
        return sizeof(ctrl_seg);
    default:
        return sizeof(ctrl_seg) + sizeof(remote_seg);
    }
}

void check_sizes(const ibv_device_attr& limits, const qp_spec& spec) {
    check_limit("send queue length", spec.send_depth, "max_qp_wr", limits.max_qp_wr);
    check_limit("receive queue length", spec.receive_depth, "max_qp_wr", limits.max_qp_wr);
    check_limit("gather list length", spec.send_segments, "max_sge", limits.max_sge);
    check_limit("scatter list length", spec.receive_segments, "max_sge", limits.max_sge);
    check_limit("inline size", spec.inline_bytes, "largest inline payload",
                inline_capacity(payload_offset(spec.type), max_wqe_bytes));
    if (spec.inline_receive_bytes == 0) {
        return;
    }
    if (spec.receive_depth == 0) {
        fail(EINVAL, "inline receive needs a receive queue of the QP's own");
    }
    mlx4dv_context vendor{};
    mlx4dv_query_device(spec.pd->context, &vendor);
    check_limit("inline receive size", spec.inline_receive_bytes, "max_inl_recv_sz",
                vendor.max_inl_recv_sz);
}

// Gives every slot to the host, and makes all its later chunks invalid to a prefetch. Every driver
// does this before a QP leaves RESET.
void invalidate_send_queue(ibv_qp* qp) {
    const mlx4dv_qp layout = layout_of(qp);
    const size_t stride = size_t{1} << layout.sq.wqe_shift;
    std::byte* slot = static_cast<std::byte*>(layout.buf.buf) + layout.sq.offset;
    for (unsigned left = layout.sq.wqe_cnt; left > 0; --left, slot += stride) {
        segment_at<ctrl_seg>(slot, 0).owner_opcode = be32(ctrl_seg::owner);
        for (size_t offset = wqe_chunk; offset < stride; offset += wqe_chunk) {
            segment_at<be32>(slot, offset) = be32(chunk_stamp);
        }
    }
}

// ibv_modify_qp() for the step to INIT, as a command of the kernel's stable interface. libmlx4
// would first query the port, which is a firmware command, and the device. It needs the answers
// only for checksum offload in ibv_post_send().
int move_to_init(ibv_qp* qp, ibv_qp_attr* attr, int mask) {
    struct {
        ib_uverbs_cmd_hdr header;
        ib_uverbs_modify_qp body;
    } command{};
    command.header.command = IB_USER_VERBS_CMD_MODIFY_QP;
    command.header.in_words = sizeof command / sizeof(uint32_t);
    command.body.qp_handle = qp->handle;
    command.body.attr_mask = mask;
    command.body.qp_state = IBV_QPS_INIT;
    command.body.port_num = attr->port_num;
    command.body.pkey_index = attr->pkey_index;
    command.body.qkey = attr->qkey;
    command.body.qp_access_flags = attr->qp_access_flags;
    if (write(qp->context->cmd_fd, &command, sizeof command) < 0) {
        // The kernel takes no write() from a process whose credentials have changed since it opened
        // the adapter. libibverbs has ioctl() for that.
        return errno == EACCES ? ibv_modify_qp(qp, attr, mask) : errno;
    }
    qp->state = IBV_QPS_INIT;
    return 0;
}

void modify(ibv_qp* qp, ibv_qp_attr attr, ibv_qp_state state, int mask, const char* name) {
    attr.qp_state = state;
    const auto move = state == IBV_QPS_INIT ? move_to_init : ibv_modify_qp;
    if (int err = move(qp, &attr, mask | IBV_QP_STATE)) {
        fail(err, "cannot move QP 0x%x to %s: %s", qp->qp_num, name, std::strerror(err));
    }
}

} // namespace

int close_xrcd(ibv_xrcd* xrcd) noexcept {
    return ibv_close_xrcd(xrcd);
}

void check_limit(const char* what, size_t wanted, const char* limit_name, size_t limit) {
    if (wanted > limit) {
        fail(EINVAL, "%s %zu is above the adapter's %s, %zu", what, wanted, limit_name, limit);
    }
}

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
    mlx4dv_qp_init_attr vendor{.comp_mask = MLX4DV_QP_INIT_ATTR_MASK_INL_RECV,
                               .inl_recv_sz = spec.inline_receive_bytes};
    qp_ptr qp(spec.inline_receive_bytes > 0 ? mlx4dv_create_qp(spec.pd->context, &attr, &vendor)
                                            : ibv_create_qp_ex(spec.pd->context, &attr));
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
    if (qp->qp_type != IBV_QPT_XRC_RECV) {
        invalidate_send_queue(qp);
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

mlx4dv_qp layout_of(ibv_qp* qp) {
    mlx4dv_qp layout{};
    mlx4dv_obj object{};
    object.qp = {.in = qp, .out = &layout};
    if (int err = mlx4dv_init_obj(&object, MLX4DV_OBJ_QP)) {
        fail_to("locate a QP's work queues", err);
    }
    return layout;
}

} // namespace mlx4::engine
