// SPDX-License-Identifier: BSD-3-Clause
// Creates completion channels, address handles, CQs and SRQs.
#include "engine/objects.h"

#include "engine/error.h"

#include <fcntl.h>

namespace mlx4::engine {

int close_xrcd(ibv_xrcd* xrcd) noexcept {
    return ibv_close_xrcd(xrcd);
}

void check_limit(const char* what, size_t wanted, const char* limit_name, size_t limit) {
    if (wanted > limit) {
        fail(EINVAL, "%s %zu is above the adapter's %s, %zu", what, wanted, limit_name, limit);
    }
}

comp_channel_ptr create_comp_channel(ibv_context* context) {
    comp_channel_ptr channel(ibv_create_comp_channel(context));
    if (!channel || fcntl(channel->fd, F_SETFL, O_NONBLOCK) != 0) {
        fail_to("create a completion channel", errno);
    }
    return channel;
}

std::optional<void*> take_event(ibv_comp_channel& channel) noexcept {
    ibv_cq* cq = nullptr;
    void* context = nullptr;
    if (ibv_get_cq_event(&channel, &cq, &context) != 0) {
        return std::nullopt;
    }
    ibv_ack_cq_events(cq, 1);
    return context;
}

ah_ptr create_ah(ibv_pd* pd, ibv_ah_attr path) {
    ah_ptr ah(ibv_create_ah(pd, &path));
    if (!ah) {
        fail_to("resolve the path to a peer", errno != 0 ? errno : EHOSTUNREACH);
    }
    return ah;
}

cq_ptr create_cq(ibv_context* context, unsigned entries, ibv_comp_channel* channel) {
    cq_ptr cq(ibv_create_cq(context, static_cast<int>(entries), nullptr, channel, 0));
    if (!cq) {
        const int refusal = errno;
        if (ibv_device_attr limits{}; ibv_query_device(context, &limits) == 0) {
            check_limit("CQ length", entries, "max_cqe", limits.max_cqe);
        }
        fail_to("create a CQ", refusal);
    }
    return cq;
}

srq_ptr create_srq(const ibv_device_attr& limits, const srq_spec& spec) {
    check_limit("SRQ length", spec.depth, "max_srq_wr", limits.max_srq_wr);
    check_limit("SRQ scatter list length", spec.segments, "max_srq_sge", limits.max_srq_sge);
    ibv_srq_init_attr_ex attr{};
    attr.srq_context = spec.context;
    attr.attr = {.max_wr = spec.depth, .max_sge = spec.segments, .srq_limit = 0};
    attr.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD;
    attr.srq_type = IBV_SRQT_BASIC;
    attr.pd = spec.pd;
    if (spec.domain != nullptr) {
        attr.comp_mask |= IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ;
        attr.srq_type = IBV_SRQT_XRC;
        attr.xrcd = spec.domain;
        attr.cq = spec.cq;
    }
    srq_ptr srq(ibv_create_srq_ex(spec.pd->context, &attr));
    if (!srq) {
        fail_to("create an SRQ", errno);
    }
    srq->srq_context = spec.context; // libmlx4 leaves it null for an XRC SRQ
    return srq;
}

void arm_srq_limit(ibv_srq* srq, unsigned limit, unsigned capacity) {
    check_limit("SRQ limit", limit, "SRQ length", capacity);
    ibv_srq_attr attr{.max_wr = 0, .max_sge = 0, .srq_limit = limit};
    if (int err = ibv_modify_srq(srq, &attr, IBV_SRQ_LIMIT)) {
        fail_to("arm an SRQ's limit", err);
    }
}

} // namespace mlx4::engine
