// SPDX-License-Identifier: BSD-3-Clause
// The layout of libucp's private structures. They are the same in every supported version.
// Members keep UCX's names, so that tests/abi can compare them with UCX's source.
#pragma once

#include "abi/ucx.h"

namespace mlx4::abi::raw {

// The leading members of an entry of ucp_am_handlers[], from which each worker sets its handlers.
struct ucp_am_handler {
    uint64_t features;
    uct_am_callback_t cb;
};

inline constexpr unsigned ucp_am_id_eager_first = 3;
inline constexpr unsigned ucp_am_id_atomic_req = 20;

// The header of the first fragment of a tagged message that is sent eagerly.
struct [[gnu::packed]] ucp_eager_first_hdr {
    uint64_t super; // the tag
    size_t total_len;
    uint64_t msg_id;
};

// The header of a software atomic. One operand follows it, or for a compare-swap the expected value
// and then the new one.
struct [[gnu::packed]] ucp_atomic_req_hdr {
    uint64_t address;
    uint64_t req[2];
    uint8_t length;
    uint8_t opcode; // uct_atomic_op_t
};

// The leading members of a worker and of an endpoint.
struct ucp_worker {
    uint64_t flags;
    char async;
};

inline constexpr uint64_t ucp_worker_external_event_fd = uint64_t{1} << 35; // in `flags`

struct ucp_ep {
    void* worker;
};

inline constexpr uint8_t ucp_wireup_msg_request = 1;

struct ucp_tl_bitmap {
    uint64_t bits[2];
};

} // namespace mlx4::abi::raw
