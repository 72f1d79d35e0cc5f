// SPDX-License-Identifier: BSD-3-Clause
// The layout of libucs's private asynchronous context, by UCX version and build option.
// Members keep UCX's names, so that tests/abi can compare them with UCX's source.
#pragma once

#include "abi/ucx.h"

#include <pthread.h>

#include <ctime>
#include <type_traits>

namespace mlx4::abi::raw {

// In a UCX built with assertions, the mutex also records who holds it.
struct checked_mutex {
    pthread_mutex_t lock;
    pthread_t owner;
    unsigned count;
};

struct signal_context {
    pid_t tid;
    int block_count;
    pthread_t pthread;
    timer_t timer;
};

// Events that arrived while the context was blocked. It is empty when two of its words agree.
#if MLX4_UCX_MINOR >= 14
struct missed_queue {
    ucs_spinlock_t lock;
    struct {
        void* head;
        void* ptail;
    } queue;

    bool empty() const { return __atomic_load_n(&queue.ptail, __ATOMIC_RELAXED) == &queue.head; }
};
#else
struct missed_queue {
    uint32_t length;
    int shift;
    volatile uint32_t producer;
    volatile uint32_t consumer;
    uint64_t* queue;

    bool empty() const { return producer == consumer; }
};
#endif

template <bool with_assertions>
struct async_context {
    union {
        ucs_recursive_spinlock_t spinlock;
        std::conditional_t<with_assertions, checked_mutex, pthread_mutex_t> mutex;
        signal_context signal;
        int poll_block;
    };
    ucs_async_mode_t mode;
    missed_queue missed;
};

ucs_status_t async_context_init(void*, ucs_async_mode_t) MLX4_UCX_SYMBOL(ucs_async_context_init);
void async_context_cleanup(void*) MLX4_UCX_SYMBOL(ucs_async_context_cleanup);
double clocks_per_second() MLX4_UCX_SYMBOL(ucs_get_cpu_clocks_per_sec);

} // namespace mlx4::abi::raw
