// SPDX-License-Identifier: BSD-3-Clause
// What brings an interface into its worker's asynchronous handler: a CQ's event, or time.
//
// The callbacks run under the worker's lock. Closing an interface holds that lock throughout, so
// none of them meets an interface that is half destroyed.
#pragma once

#include "iface/clock.h"
#include "iface/event_dispatcher.h"

namespace mlx4 {

class interface;
class ticker;

// What the interfaces of one worker share: one UCX timer, which exists only while a ticker runs.
class worker_timer {
public:
    explicit worker_timer(const abi::async_context& worker) noexcept : worker_(worker) {}

    void add(lock_proof, ticker& user) noexcept;
    // Follows the shortest period that is asked for. If it throws, the timer runs as before.
    void adjust(lock_proof);

private:
    void tick(lock_proof held) noexcept;

    abi::async_context worker_;
    list<ticker, ticker> running_;
    list<ticker, ticker> not_yet_called_; // in this tick
    duration period_ = duration::max();
    abi::async_handler handler_;
};

// An interface's share in the dispatcher of its adapter and in the timer of its worker.
struct worker_events {
    worker_events(const device& adapter, const abi::async_context& worker); // throws

    std::shared_ptr<event_dispatcher> dispatcher;
    std::shared_ptr<worker_timer> timer;
};

class ticker : public list_hook<ticker> {
public:
    ticker(interface& iface, std::function<void(lock_proof)> on_tick);
    ~ticker();

    // Starts it, or changes its period, from on_tick too. It may fire more often. Throws.
    void run_every(lock_proof held, duration period);
    void stop(lock_proof held) noexcept;

private:
    friend class worker_timer;

    abi::async_context& lock_;
    worker_timer& timer_;
    std::function<void(lock_proof)> on_tick_;
    duration period_ = duration::max();
};

class watched_cq {
public:
    using wake_on = engine::cq_reader::wake_on;

    watched_cq(interface& iface, unsigned entries, std::function<void(lock_proof)> on_event);
    ~watched_cq();

    engine::completion_queue& queue() noexcept { return queue_; }

    // Asks for one call of on_event. An entry that came earlier may cause none, so look at the
    // reader afterwards.
    void arm(lock_proof, engine::cq_reader& reader, wake_on condition) noexcept;
    // Has on_event called soon, as if there had been an event. From any thread.
    void request_call() noexcept { call_.request(); }

private:
    engine::completion_queue queue_;
    std::optional<wake_on> armed_for_;
    unsigned armed_after_ = 0; // this many events
    async_call call_;
};

} // namespace mlx4
