// SPDX-License-Identifier: BSD-3-Clause
// The layout of the private structures of UCX's "ib" component, by UCX version.
// Members keep UCX's names, so that tests/abi can compare them with UCX's source.
#pragma once

#include "abi/raw_md.h"

#include <infiniband/verbs.h>

namespace mlx4::abi::raw {

// The leading members of uct_ib_device_t and of uct_ib_md_t.
struct ib_device {
    struct ibv_context* ibv_context;
};

struct ib_md {
    md super;
#if MLX4_UCX_MINOR < 16
    void* rcache;
#endif
#if MLX4_UCX_MINOR < 15
    void* global_odp;
#endif
    ibv_pd* pd;
    ib_device dev;
};

// All that rc_verbs and ud_verbs read of a uct_mem_h.
struct ib_mem {
    uint32_t lkey;
};

// A remote key, packed or as a uct_rkey_t, is one 64-bit word in host order. Its low half is the
// key. The high half may be a second key for atomics, which only mlx5 adapters use.
inline constexpr uint64_t ib_no_atomic_key = uint64_t{UINT32_MAX} << 32;

struct ib_async_event {
    ibv_event_type event_type;
    union {
        void* cookie;
        uint32_t qp_num;
#if MLX4_UCX_MINOR >= 21
        uint32_t port_num;
#else
        uint8_t port_num;
#endif
    };
};

using ib_handle_async_event = void(ib_device*, ib_async_event*);

extern ucs_list_link_t components_list MLX4_UCX_SYMBOL(uct_components_list);

} // namespace mlx4::abi::raw
