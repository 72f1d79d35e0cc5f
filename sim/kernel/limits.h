// SPDX-License-Identifier: BSD-3-Clause
// The sizes that a card reports and its driver enforces.
#pragma once

#include "sim/fabric/network.h"

namespace mlx4sim::limits {

inline constexpr uint32_t contexts = 894; // of 1,024 UARs, 128 are for EQs and 2 are the driver's
inline constexpr uint32_t log_sq_blocks = 14;
inline constexpr uint32_t log_min_sq_stride = 6;
inline constexpr uint32_t log_max_sq_stride = 10;
inline constexpr uint32_t inline_receive = 512;
inline constexpr uint32_t cqs = 65408;
inline constexpr uint32_t srq_wrs = 16383;
inline constexpr uint32_t pds = 32764;
inline constexpr uint32_t initiator_depth = 128;
inline constexpr uint32_t multicast_groups = 8192;
inline constexpr uint32_t qps_per_group = 248;

// Those in which the two families differ.
struct family {
    uint32_t qps, qp_wrs, sges, read_sges;
    uint32_t cqes, completion_vectors;
    uint32_t srqs, srq_sges;
    uint32_t mrs;
    uint32_t responder_depth;
    uint32_t gids, pkeys;
};

inline constexpr family connectx{.qps = 131000, // the driver sets the rest of its 2^18 aside
                                 .qp_wrs = 16351,
                                 .sges = 32,
                                 .read_sges = 30,
                                 .cqes = 4194303,
                                 .completion_vectors = 8,
                                 .srqs = 65472,
                                 .srq_sges = 31,
                                 .mrs = 524032,
                                 .responder_depth = 16,
                                 .gids = gid_table_size,
                                 .pkeys = pkey_table_size};

// The firmware decides the lengths of queues, the largest WQE and what it reserves. No source that
// we have gives those, so they are assumed.
inline constexpr uint32_t infinihost_wqe_size = 496;
inline constexpr family infinihost{.qps = 64512,
                                   .qp_wrs = 16384,
                                   .sges = 27, // what the largest WQE holds on a UD QP
                                   .read_sges = 27,
                                   .cqes = 131071,
                                   .completion_vectors = 1,
                                   .srqs = 960,
                                   .srq_sges = 27,
                                   .mrs = 131056,
                                   .responder_depth = 4,
                                   .gids = 32,
                                   .pkeys = 64};

inline const family& of(const adapter& card) {
    return card.is_mthca() ? infinihost : connectx;
}

} // namespace mlx4sim::limits
