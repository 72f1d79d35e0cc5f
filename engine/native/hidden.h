// SPDX-License-Identifier: BSD-3-Clause
// What mlx4dv does not expose, read from behind libmlx4's public structures. Their layout is no
// ABI, so each value is checked against something known before it is trusted.
#pragma once

#include "engine/native/cq.h"
#include "engine/native/wqe.h"

#include <infiniband/verbs.h>

#include <optional>

namespace mlx4::engine {

struct libmlx4_blueflame {
    std::byte* page; // null if the adapter offers none, as for a virtual function
    unsigned half_bytes;
};

// For the context of `cq`, which tells the doorbell page's address, the value to check against.
// Empty if libmlx4's context does not have the expected layout.
std::optional<libmlx4_blueflame> find_libmlx4_blueflame(const completion_queue& cq);

// The segment that sends a datagram along `path`, with the PD's number and, for RoCE, the resolved
// MAC address and VLAN. Throws ENOTSUP if libmlx4's address handle is not as expected.
datagram_seg make_datagram_seg(ibv_pd* pd, const ibv_ah_attr& path, uint32_t qpn, uint32_t qkey);

} // namespace mlx4::engine
