// SPDX-License-Identifier: BSD-3-Clause
// Which attributes each transition of each kind of QP takes.
#include "sim/kernel/transitions.h"

#include <optional>

namespace mlx4sim {
namespace {

struct masks {
    uint32_t required, optional;
};

// The attributes come in groups, by the role that needs them.
struct roles {
    explicit roles(ibv_qp_type type)
        : raw(type == IBV_QPT_RAW_PACKET), datagram(type == IBV_QPT_UD),
          connected(!raw && !datagram), initiator(type == IBV_QPT_RC || type == IBV_QPT_XRC_SEND),
          responder(type == IBV_QPT_RC || type == IBV_QPT_XRC_RECV) {}

    bool raw, datagram, connected, initiator, responder;
};

constexpr uint32_t when(bool condition, uint32_t mask) {
    return condition ? mask : 0;
}

constexpr uint32_t retry_attributes = IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
constexpr uint32_t responder_attributes = IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;

std::optional<masks> masks_for(roles is, ibv_qp_state from, ibv_qp_state to) {
    const uint32_t rights =
        when(is.datagram, IBV_QP_QKEY) | when(is.connected, IBV_QP_ACCESS_FLAGS);
    const uint32_t pkey = when(!is.raw, IBV_QP_PKEY_INDEX);
    const uint32_t migration = when(is.connected, IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE);
    const uint32_t timeout = when(is.initiator || is.responder, IBV_QP_TIMEOUT);
    const uint32_t while_running = when(!is.raw, IBV_QP_CUR_STATE) | rights | migration |
                                   when(is.responder, IBV_QP_MIN_RNR_TIMER);
    const auto goes = [&](ibv_qp_state a, ibv_qp_state b) { return from == a && to == b; };

    if (to == IBV_QPS_RESET || (to == IBV_QPS_ERR && from != IBV_QPS_RESET)) {
        return masks{0, 0};
    }
    if (goes(IBV_QPS_RESET, IBV_QPS_INIT)) {
        return masks{IBV_QP_PORT | pkey | rights, 0};
    }
    if (goes(IBV_QPS_INIT, IBV_QPS_INIT)) {
        return masks{0, when(!is.raw, IBV_QP_PORT) | pkey | rights};
    }
    if (goes(IBV_QPS_INIT, IBV_QPS_RTR)) {
        return masks{
            when(is.connected, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN) |
                when(is.responder, responder_attributes),
            pkey | rights | when(is.connected, IBV_QP_ALT_PATH)};
    }
    if (goes(IBV_QPS_RTR, IBV_QPS_RTS)) {
        return masks{when(!is.raw, IBV_QP_SQ_PSN) | timeout | when(is.initiator, retry_attributes),
                     while_running};
    }
    if (goes(IBV_QPS_RTS, IBV_QPS_RTS) || goes(IBV_QPS_SQD, IBV_QPS_RTS)) {
        return masks{0, while_running};
    }
    if (goes(IBV_QPS_RTS, IBV_QPS_SQD)) {
        return masks{0, when(!is.raw, IBV_QP_EN_SQD_ASYNC_NOTIFY)};
    }
    if (goes(IBV_QPS_SQD, IBV_QPS_SQD)) {
        return masks{0, pkey | rights | migration | timeout | when(is.connected, IBV_QP_AV) |
                            when(timeout != 0, IBV_QP_PORT) | when(is.initiator, retry_attributes) |
                            when(is.responder, responder_attributes)};
    }
    if (goes(IBV_QPS_SQE, IBV_QPS_RTS)) {
        return masks{0, when(!is.raw, IBV_QP_CUR_STATE) | rights};
    }
    return std::nullopt;
}

} // namespace

bool transition_is_valid(ibv_qp_type type, ibv_qp_state from, ibv_qp_state to, uint32_t mask) {
    const auto allowed = masks_for(roles(type), from, to);
    return allowed && (mask & allowed->required) == allowed->required &&
           (mask & ~(allowed->required | allowed->optional | IBV_QP_STATE)) == 0;
}

} // namespace mlx4sim
