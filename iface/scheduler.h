// SPDX-License-Identifier: BSD-3-Clause
// Gives endpoints their turns in progress: one step each, round and round, until all are blocked.
#pragma once

#include "iface/attention.h"
#include "iface/endpoint.h"

namespace mlx4 {

class scheduler {
public:
    explicit scheduler(attention& signal) noexcept : attention_(signal) {}

    // Gives it a turn, in this progress call if one is running.
    void wake(endpoint& ep) noexcept {
        ready_.push_back(ep);
        if (!run_is_due_) {
            attention_.raise();
        }
    }

    // Promises that run() follows in this progress call.
    void announce_run() noexcept { run_is_due_ = true; }

    // Resources came back. Until these endpoints have had their turn, nobody else may take them.
    void wake_waiters(endpoint_queue& waiters) noexcept {
        ready_.take_all_from(waiters);
        waiters_come_first_ = true;
        if (!run_is_due_) {
            attention_.raise();
        }
    }
    bool lets_newcomers_send() const noexcept { return running_ || !waiters_come_first_; }

    // For what no event announces.
    void retry_later(endpoint& ep) noexcept {
        later_.push_back(ep);
        attention_.raise();
    }

    bool is_running() const noexcept { return running_; }

    unsigned run() noexcept {
        unsigned callbacks = 0;
        running_ = true;
        ready_.take_all_from(later_);
        while (!ready_.empty()) {
            callbacks += ready_.pop_front().serve();
        }
        running_ = run_is_due_ = waiters_come_first_ = false;
        return callbacks;
    }

    // The endpoints that wait for something other than their WQEs.
    list<endpoint, unsettled_tag> unsettled;

private:
    attention& attention_;
    endpoint_queue ready_;
    endpoint_queue later_;
    bool run_is_due_ = false;
    bool running_ = false;
    bool waiters_come_first_ = false;
};

} // namespace mlx4
