// SPDX-License-Identifier: BSD-3-Clause
// Shares dispatchers and timers among interfaces, and arms CQs.
#include "iface/worker_events.h"

#include "base/shared_instance.h"
#include "iface/interface.h"

namespace mlx4 {

worker_events::worker_events(const device& adapter, const abi::async_context& worker) {
    const abi::async_context* owner = worker.mode() == UCS_ASYNC_MODE_POLL ? &worker : nullptr;
    dispatcher = shared_instance<event_dispatcher>(
        std::pair(&adapter, owner != nullptr ? worker.handle() : nullptr), adapter, owner);
    timer = shared_instance<worker_timer>(worker.handle(), worker);
}

void worker_timer::add(lock_proof, ticker& user) noexcept {
    if (!user.is_linked()) {
        running_.push_back(user);
    }
}

void worker_timer::adjust(lock_proof) {
    duration shortest = duration::max();
    const auto consider = [&](const ticker& user) { shortest = std::min(shortest, user.period_); };
    running_.for_each(consider);
    not_yet_called_.for_each(consider);
    // ucs_async_poll() ignores periods, and would wait for ever if one handler removed another.
    if (shortest == period_ || (handler_ && worker_.mode() == UCS_ASYNC_MODE_POLL)) {
        return;
    }
    const auto on_timer = [](int, ucs_event_set_types_t, void* self) {
        auto& timer = *static_cast<worker_timer*>(self);
        timer.tick(async_guard(timer.worker_));
    };
    handler_ = shortest == duration::max()
                   ? abi::async_handler()
                   : abi::async_handler::timer(worker_, shortest, on_timer, this);
    period_ = shortest;
}

// A callback may start or stop any ticker.
void worker_timer::tick(lock_proof held) noexcept {
    not_yet_called_.take_all_from(running_);
    while (!not_yet_called_.empty()) {
        ticker& user = not_yet_called_.front();
        running_.push_back(user);
        user.on_tick_(held);
    }
}

ticker::ticker(interface& iface, std::function<void(lock_proof)> on_tick)
    : lock_(iface.lock()), timer_(*iface.events().timer), on_tick_(std::move(on_tick)) {}

ticker::~ticker() {
    stop(async_guard(lock_));
}

void ticker::run_every(lock_proof held, duration period) {
    const duration before = std::exchange(period_, period);
    if (period == before) {
        return;
    }
    timer_.add(held, *this);
    try {
        timer_.adjust(held);
    } catch (...) {
        period_ = before;
        if (before == duration::max()) {
            unlink();
        }
        throw;
    }
}

void ticker::stop(lock_proof held) noexcept {
    if (std::exchange(period_, duration::max()) == duration::max()) {
        return;
    }
    unlink();
    try {
        timer_.adjust(held);
    } catch (const std::exception& refused) {
        ucs_debug("the worker's timer keeps its period: %s", refused.what());
    }
}

watched_cq::watched_cq(interface& iface, unsigned entries, std::function<void(lock_proof)> on_event)
    : queue_(iface.adapter().create_cq(entries, iface.events().dispatcher->channel())),
      call_(*iface.events().dispatcher, iface.lock(), std::move(on_event),
            [&iface] { iface.signal().set(attention::missed_event, true); }) {
    call_.subscribe(*queue_.get());
}

watched_cq::~watched_cq() {
    call_.unsubscribe(*queue_.get());
}

// If the adapter has raised an event that is not read yet, it ignores this. That event's call
// still comes.
void watched_cq::arm(lock_proof, engine::cq_reader& reader, wake_on condition) noexcept {
    const unsigned events = call_.events_read();
    if (events != armed_after_ || (armed_for_ != wake_on::any && armed_for_ != condition)) {
        armed_for_ = condition;
        armed_after_ = events;
        reader.arm(condition, events);
    }
}

} // namespace mlx4
