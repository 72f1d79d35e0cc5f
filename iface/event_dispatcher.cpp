// SPDX-License-Identifier: BSD-3-Clause
// Reads a completion channel, and calls into workers under their locks.
#include "iface/event_dispatcher.h"

#include <sched.h>

namespace mlx4 {

async_call::async_call(event_dispatcher& dispatcher, const abi::async_context& worker,
                       std::function<void(lock_proof)> function, std::function<void()> on_miss)
    : dispatcher_(dispatcher), worker_(worker), function_(std::move(function)),
      on_miss_(std::move(on_miss)) {
    const std::lock_guard guard(dispatcher_.mutex_);
    dispatcher_.calls_.push_back(*this);
}

// The worker's lock waits for a call that is running.
async_call::~async_call() {
    const async_guard held(worker_);
    const std::lock_guard guard(dispatcher_.mutex_);
    unlink();
}

void async_call::request() noexcept {
    if (!is_requested_.exchange(true)) {
        dispatcher_.come_back();
    }
}

void async_call::subscribe(ibv_cq& cq) noexcept {
    const std::lock_guard guard(dispatcher_.mutex_);
    cq.cq_context = this;
}

void async_call::unsubscribe(ibv_cq& cq) noexcept {
    const std::lock_guard guard(dispatcher_.mutex_);
    cq.cq_context = nullptr;
}

event_dispatcher::event_dispatcher(const device& adapter, const abi::async_context* owner)
    : channel_(engine::create_comp_channel(adapter.context())) {
    const auto handler = [](int, ucs_event_set_types_t, void* self) {
        static_cast<event_dispatcher*>(self)->dispatch();
    };
    if (owner == nullptr) {
        requests_ = create_eventfd();
        on_request_ = abi::async_handler::on_readable(nullptr, requests_.get(), handler, this);
    }
    on_channel_ = abi::async_handler::on_readable(owner, channel_->fd, handler, this);
}

// UCX waits for a running handler, but by means that a race detector cannot see.
event_dispatcher::~event_dispatcher() {
    on_channel_ = {};
    on_request_ = {};
    const std::lock_guard guard(mutex_);
}

void event_dispatcher::dispatch() noexcept {
    read_events();
    make_calls(nullptr);
}

void event_dispatcher::make_calls(const abi::async_context* worker) noexcept {
    while (async_call* call = lock_next_call(worker)) {
        abi::async_context lock = call->worker_; // the function may destroy the call
        const async_guard held(lock);
        lock.unlock(); // what lock_next_call() took
        call->is_requested_ = false;
        call->function_(held);
    }
}

void event_dispatcher::read_events() noexcept {
    const std::lock_guard guard(mutex_);
    if (eventfd_t count = 0; requests_) {
        eventfd_read(requests_.get(), &count);
    }
    while (const std::optional<void*> context = engine::take_event(*channel_)) {
        if (auto* call = static_cast<async_call*>(*context)) {
            ++call->events_read_;
            call->is_requested_ = true;
        }
    }
}

// Null once the only calls left are those of workers whose lock is taken.
async_call* event_dispatcher::lock_next_call(const abi::async_context* worker) noexcept {
    std::unique_lock guard(mutex_);
    bool is_any_left = false;
    async_call* const next = calls_.find([&](async_call& call) {
        if (!call.is_requested_ ||
            (worker != nullptr && call.worker_.handle() != worker->handle())) {
            return false;
        }
        if (call.worker_.try_lock()) {
            return true;
        }
        is_any_left = true;
        if (call.on_miss_) {
            call.on_miss_();
        }
        return false;
    });
    if (next == nullptr && is_any_left) {
        come_back();
        guard.unlock();
        sched_yield(); // to whoever holds the lock
    }
    return next;
}

void event_dispatcher::come_back() const noexcept {
    if (requests_) {
        eventfd_write(requests_.get(), 1);
    }
}

} // namespace mlx4
