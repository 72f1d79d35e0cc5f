// SPDX-License-Identifier: BSD-3-Clause
// The sizes that a ConnectX-3 reports and its driver enforces.
#pragma once

#include <cstdint>

namespace mlx4sim::limits {

inline constexpr uint32_t qps = 131000;   // the driver sets the rest of its 2^18 aside
inline constexpr uint32_t contexts = 894; // of 1,024 UARs, 128 are for EQs and 2 are the driver's
inline constexpr uint32_t qp_wrs = 16351;
inline constexpr uint32_t log_sq_blocks = 14;
inline constexpr uint32_t log_min_sq_stride = 6;
inline constexpr uint32_t log_max_sq_stride = 10;
inline constexpr uint32_t sges = 32;
inline constexpr uint32_t read_sges = 30;
inline constexpr uint32_t inline_receive = 512;
inline constexpr uint32_t cqs = 65408;
inline constexpr uint32_t cqes = 4194303;
inline constexpr uint32_t completion_vectors = 8;
inline constexpr uint32_t srqs = 65472;
inline constexpr uint32_t srq_wrs = 16383;
inline constexpr uint32_t srq_sges = 31;
inline constexpr uint32_t mrs = 524032;
inline constexpr uint32_t pds = 32764;
inline constexpr uint32_t responder_depth = 16;
inline constexpr uint32_t initiator_depth = 128;
inline constexpr uint32_t multicast_groups = 8192;
inline constexpr uint32_t qps_per_group = 248;

} // namespace mlx4sim::limits
