// SPDX-License-Identifier: BSD-3-Clause
// The native engine drives mlx4 adapters, and creates their QPs through libmlx4's own interface.
#include "engine/adapter.h"

#include "engine/error.h"
#include "engine/native/qp_layout.h"
#include "engine/native/segments.h"

#include <rdma/ib_user_verbs.h>
#include <unistd.h>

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

void check_inline_sizes(const qp_spec& spec) {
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

} // namespace

const char* const name = "native";

// By its driver, as the loader decides: see uct_mlx4/node.c.
bool can_drive(const ibv_device& adapter) {
    return driver_of(adapter.ibdev_path) == "mlx4_core";
}

features features_of(const ibv_device&, const ibv_device_attr& limits) {
    return {.xrc = (limits.device_cap_flags & IBV_DEVICE_XRC) != 0,
            .nop = true,
            .masked_atomics = true,
            .lands_writes_in_order = true};
}

int offer_queue_memory(ibv_context* context, queue_memory source) noexcept {
    mlx4dv_ctx_allocators allocators{source.allocate, source.release, source.self};
    return mlx4dv_set_context_attr(context, MLX4DV_SET_CTX_ATTR_BUF_ALLOCATORS, &allocators);
}

ibv_qp* new_qp(const qp_spec& spec, ibv_qp_init_attr_ex& attr) {
    check_inline_sizes(spec);
    mlx4dv_qp_init_attr vendor{.comp_mask = MLX4DV_QP_INIT_ATTR_MASK_INL_RECV,
                               .inl_recv_sz = spec.inline_receive_bytes};
    return spec.inline_receive_bytes > 0 ? mlx4dv_create_qp(spec.pd->context, &attr, &vendor)
                                         : ibv_create_qp_ex(spec.pd->context, &attr);
}

// The step is made as a command of the kernel's stable interface. libmlx4
// would first query the port, which is a firmware command, and the device. It needs the answers
// only for checksum offload in ibv_post_send().
int move_to_init(ibv_qp* qp, ibv_qp_attr* attr, int mask) {
    if (qp->qp_type != IBV_QPT_XRC_RECV) {
        invalidate_send_queue(qp);
    }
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
