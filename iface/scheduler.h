// SPDX-License-Identifier: BSD-3-Clause
// Gives endpoints their turns: one step each, round and round, until all are blocked.
//
// On RC and XRC it belongs to the worker's thread, and on UD to whoever holds the worker's lock.
#pragma once

#include "iface/attention.h"
#include "iface/channel/link.h"

namespace mlx4 {

// An endpoint as its interface sees it. It waits in at most one endpoint_queue.
class endpoint : public uct_ep_t, public link_user, public list_hook<endpoint> {
public:
    virtual ~endpoint() = default;

    // Does the next thing that is due, and then waits in the right queue. It may delete the
    // endpoint. Returns the number of callbacks made.
    virtual unsigned serve() noexcept = 0;
    // Whether serve() would make only those callbacks that UCX's asynchronous thread may make.
    virtual bool may_be_served_asynchronously() const noexcept { return false; }
};

class scheduler {
public:
    explicit scheduler(attention& signal) noexcept : attention_(signal) {}

    // Gives it a turn, in this progress call if one is running.
    void wake(endpoint& ep) noexcept {
        ready_.push_back(ep);
        ask_for_run();
    }
    // The same from a part of progress that calls run() itself if has_ready().
    void wake_for_this_run(endpoint& ep) noexcept { ready_.push_back(ep); }
    bool has_ready() const noexcept { return !ready_.empty(); }
    // Resources came back. Until these endpoints have had their turn, nobody else may take them.
    void wake_waiters(endpoint_queue& waiters) noexcept {
        ready_.take_all_from(waiters);
        waiters_come_first_ = true;
        ask_for_run();
    }
    bool lets_newcomers_send() const noexcept { return is_running() || !waiters_come_first_; }

    // Gives it a turn in the next progress call. That is for what no event announces.
    void retry_later(endpoint& ep) noexcept {
        later_.push_back(ep);
        attention_.raise();
    }

    // Promises that run() follows in this progress call.
    void announce_run() noexcept { state_ = state::due; }
    bool is_running() const noexcept { return state_ == state::running; }
    bool has_turns_left() const noexcept { return !ready_.empty() || !later_.empty(); }

    // Returns the number of callbacks made.
    unsigned run(bool is_asynchronous = false) noexcept {
        unsigned callbacks = 0;
        state_ = state::running;
        ready_.take_all_from(later_);
        while (!ready_.empty()) {
            if (endpoint& ep = ready_.pop_front();
                is_asynchronous && !ep.may_be_served_asynchronously()) {
                retry_later(ep);
            } else {
                callbacks += ep.serve();
            }
        }
        state_ = state::idle;
        waiters_come_first_ = false;
        return callbacks;
    }

    // For an interface that closes.
    void cancel_turns(endpoint_queue& to) noexcept {
        to.take_all_from(ready_);
        to.take_all_from(later_);
    }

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
    state state_ = state::idle;
    bool waiters_come_first_ = false;
};

} // namespace mlx4
