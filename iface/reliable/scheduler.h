// SPDX-License-Identifier: BSD-3-Clause
// Gives endpoints their turns in progress: one step each, round and round, until all are blocked.
// It belongs to the worker's thread.
#pragma once

#include "iface/attention.h"
#include "iface/reliable/endpoint.h"

namespace mlx4 {

class scheduler {
public:
    explicit scheduler(attention& signal) noexcept : attention_(signal) {}

    // Gives it a turn, in this progress call if one is running.
    void wake(endpoint& ep) noexcept {
        ready_.push_back(ep);
        ask_for_run();
    }

    // Promises that run() follows in this progress call.
    void announce_run() noexcept { state_ = state::due; }

    // Resources came back. Until these endpoints have had their turn, nobody else may take them.
    void wake_waiters(endpoint_queue& waiters) noexcept {
        ready_.take_all_from(waiters);
        waiters_come_first_ = true;
        ask_for_run();
    }
    bool lets_newcomers_send() const noexcept { return is_running() || !waiters_come_first_; }

    // For what no event announces.
    void retry_later(endpoint& ep) noexcept {
        later_.push_back(ep);
        attention_.raise();
    }

    bool is_running() const noexcept { return state_ == state::running; }

    unsigned run() noexcept {
        unsigned callbacks = 0;
        state_ = state::running;
        ready_.take_all_from(later_);
        while (!ready_.empty()) {
            callbacks += ready_.pop_front().serve();
        }
        state_ = state::idle;
        waiters_come_first_ = false;
        has_watched_.store(!watched_.empty(), std::memory_order_relaxed);
        return callbacks;
    }

    // The endpoints that wait for something other than their own WQEs.
    void set_watched(endpoint& ep, bool is_watched) noexcept {
        if (!is_watched) {
            watched_.remove(ep);
        } else if (!watched_.holds(ep)) {
            watched_.push_back(ep);
            has_watched_.store(true, std::memory_order_relaxed);
        }
    }
    const list<endpoint, watched_tag>& watched() const noexcept { return watched_; }
    // Any thread may ask.
    bool has_watched() const noexcept { return has_watched_.load(std::memory_order_relaxed); }

private:
    enum class state : uint8_t { idle, due, running };

    void ask_for_run() noexcept {
        if (state_ == state::idle) {
            attention_.raise();
        }
    }

    attention& attention_;
    endpoint_queue ready_;
    endpoint_queue later_;
    list<endpoint, watched_tag> watched_;
    state state_ = state::idle;
    bool waiters_come_first_ = false;
    std::atomic<bool> has_watched_{false};
};

} // namespace mlx4
