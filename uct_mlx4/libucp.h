// SPDX-License-Identifier: BSD-3-Clause
// What the loader needs when libucp calls one of its own private functions.
//
// UCX's asynchronous thread makes such calls with the worker's lock held. A lookup there would wait
// for the dynamic linker's lock, whose holder may be waiting for the worker's. So everything is
// looked up while a context starts, and is then found by the caller's address, without a lock.
#pragma once

#include "uct_mlx4/decision.h"

struct libucp {
    const struct transports* transports; // null if this UCX is left alone
    // Its own functions, or null in a version that lacks them.
    void* ucp_context_dev_tl_bitmap;
    void* ucp_tl_bitmap_str;
    void* ucp_wireup_msg_prepare;
    void* ucp_worker_fence;
};

// Looks up the libucp that `caller` uses, and keeps the result for calls from the same library.
// Every libucp passes through here as it starts, even one that took an unloaded one's address.
struct libucp look_up_libucp(const void* caller);

// What was kept for the library that holds `caller`.
struct libucp libucp_of(const void* caller);

// For a caller outside libucp. Null unless exactly one libucp has ever started in this process.
const struct libucp* only_libucp(void);
