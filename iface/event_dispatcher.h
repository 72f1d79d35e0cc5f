// SPDX-License-Identifier: BSD-3-Clause
// Carries an adapter's completion events, and wake-ups, to the workers that they are for.
//
// A process may have hundreds of workers, and stock UCX leaves no descriptor to spare for each. So
// all workers that UCX's thread serves share one completion channel. That thread does for them what
// UCX does for a handler of their own: it takes the worker's lock if it is free, and else comes
// back. A worker in poll mode runs its handlers itself, and has a channel of its own.
#pragma once

#include "base/file_descriptor.h"
#include "base/lists.h"
#include "md/device.h"

#include <functional>

namespace mlx4 {

using abi::async_guard;
using abi::lock_proof;

class event_dispatcher;

// A function that any thread can ask for, and that then runs as the worker's asynchronous handler.
class async_call : public list_hook<async_call> {
public:
    // `on_miss` runs in UCX's thread, with no lock, whenever that finds the worker's lock taken.
    async_call(event_dispatcher& dispatcher, const abi::async_context& worker,
               std::function<void(lock_proof)> function, std::function<void()> on_miss = {});
    ~async_call();

    // Takes no lock.
    void request() noexcept;

    // Has each event of `cq` request the call. It must be undone before this is destroyed.
    void subscribe(ibv_cq& cq) noexcept;
    void unsubscribe(ibv_cq& cq) noexcept;
    // The number of the CQ's events that have been read, modulo 2^32.
    unsigned events_read() const noexcept { return events_read_; }

private:
    friend class event_dispatcher;

    event_dispatcher& dispatcher_;
    abi::async_context worker_;
    std::function<void(lock_proof)> function_;
    std::function<void()> on_miss_;
    std::atomic<bool> is_requested_{false};
    std::atomic<unsigned> events_read_{0};
};

class event_dispatcher {
public:
    // `owner` is the only worker that it serves, or null for all that UCX's thread does. Throws.
    event_dispatcher(const device& adapter, const abi::async_context* owner);
    ~event_dispatcher();

    ibv_comp_channel* channel() const noexcept { return channel_.get(); }

    // Reads the channel, and makes the calls that were requested.
    void dispatch() noexcept;
    // Makes those of one worker, or with null of all whose lock can be had.
    void make_calls(const abi::async_context* worker) noexcept;

private:
    friend class async_call;

    void read_events() noexcept;
    async_call* lock_next_call(const abi::async_context* worker) noexcept;
    void come_back() const noexcept;

    std::mutex mutex_; // whoever holds it may try a worker's lock, but never waits for one
    list<async_call, async_call> calls_;
    engine::comp_channel_ptr channel_;
    file_descriptor requests_; // an eventfd that brings UCX's thread here; none with an owner
    abi::async_handler on_channel_;
    abi::async_handler on_request_;
};

} // namespace mlx4
