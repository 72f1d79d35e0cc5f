// SPDX-License-Identifier: BSD-3-Clause
// The layout of libucs's private asynchronous context, by UCX version and build option.
// Members keep UCX's names, so that tests/abi can compare them with UCX's source.
#pragma once

#include "abi/ucx.h"

#include <pthread.h>

#include <type_traits>

namespace mlx4::abi::raw {

// In a UCX built with assertions, the mutex also records who holds it.
struct checked_mutex {
    pthread_mutex_t lock;
    pthread_t owner;
    unsigned count;
};

// The leading members of ucs_async_context_t.
template <bool with_assertions>
struct async_context {
    union {
        ucs_recursive_spinlock_t spinlock;
        std::conditional_t<with_assertions, checked_mutex, pthread_mutex_t> mutex;
        int poll_block;
    };
    ucs_async_mode_t mode;
};

ucs_status_t async_context_init(void*, ucs_async_mode_t) MLX4_UCX_SYMBOL(ucs_async_context_init);
void async_context_cleanup(void*) MLX4_UCX_SYMBOL(ucs_async_context_cleanup);
double clocks_per_second() MLX4_UCX_SYMBOL(ucs_get_cpu_clocks_per_sec);

} // namespace mlx4::abi::raw
