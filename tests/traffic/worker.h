// SPDX-License-Identifier: BSD-3-Clause
// A rank's UCP worker, and the ways in which it waits.
#pragma once

#include "tests/traffic/board.h"

#include <sys/epoll.h>

#include <functional>

namespace random_traffic {

using namespace std::chrono_literals;

class worker {
public:
    worker(ucp_context_h context, idling way, board& shared, unsigned rank)
        : way_(way), board_(shared), entry_(shared.ranks.at(rank)) {
        ucp_worker_params_t params{};
        params.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE;
        params.thread_mode = way == idling::polls_with_a_second_thread ? UCS_THREAD_MODE_MULTI
                                                                       : UCS_THREAD_MODE_SINGLE;
        if (way == idling::in_worker_wait_with_own_epoll || way == idling::in_own_epoll) {
            params.field_mask |= UCP_WORKER_PARAM_FIELD_EVENT_FD;
            params.event_fd = epoll_ = epoll_create1(EPOLL_CLOEXEC);
        }
        check(ucp_worker_create(context, &params, &handle_) == UCS_OK, "create a worker");
    }
    worker(const worker&) = delete;
    worker& operator=(const worker&) = delete;
    ~worker() {
        expect("its worker to close", 0);
        ucp_worker_destroy(handle_);
        close(epoll_);
    }

    ucp_worker_h handle() const { return handle_; }

    // Before begin() and after end(), the worker is only polled, by one thread.
    void begin() {
        sleeps_ = way_ >= idling::in_worker_wait;
        if (way_ == idling::polls_with_a_second_thread) {
            second_thread_ = std::jthread([this](const std::stop_token& stop) {
                while (!stop.stop_requested()) {
                    poll();
                }
            });
        }
    }
    void end() {
        sleeps_ = false;
        second_thread_ = {};
    }

    // Tells the watchdog that the rank now waits for `what`, or with null for nothing.
    void expect(const char* what, unsigned peer) {
        entry_.waits_since = steady_clock::now();
        entry_.waits_on = peer;
        entry_.waits_for = what;
    }

    void poll() const {
        if (ucp_worker_progress(handle_) == 0) {
            std::this_thread::sleep_for(50us);
        }
    }

    // For a condition that no event of the worker's announces.
    void poll_until(const char* what, unsigned peer, const std::function<bool()>& is_done) {
        for (expect(what, peer); !is_done();) {
            poll();
        }
    }

    // For one that only the worker's progress can bring about.
    void idle_until(const char* what, unsigned peer, const std::function<bool()>& is_done) {
        for (expect(what, peer); !is_done();) {
            if (!sleeps_) {
                poll();
            } else if (ucp_worker_progress(handle_) == 0 && !is_done()) {
                sleep();
            }
        }
    }

    ucs_status_t await(const char* what, unsigned peer, ucs_status_ptr_t request) {
        if (!UCS_PTR_IS_PTR(request)) {
            return UCS_PTR_STATUS(request);
        }
        idle_until(what, peer, [&] { return ucp_request_check_status(request) != UCS_INPROGRESS; });
        const ucs_status_t status = ucp_request_check_status(request);
        ucp_request_free(request);
        return status;
    }

private:
    void sleep() {
        board_.count(event::sleep);
        if (way_ != idling::in_own_epoll) {
            check(ucp_worker_wait(handle_) == UCS_OK, "wait");
        } else if (epoll_event woken{}; ucp_worker_arm(handle_) == UCS_OK) {
            check(epoll_wait(epoll_, &woken, 1, -1) == 1 || errno == EINTR, "wait in epoll");
        }
    }

    idling way_;
    board& board_;
    rank_entry& entry_;
    int epoll_ = -1;
    ucp_worker_h handle_ = nullptr;
    bool sleeps_ = false;
    std::jthread second_thread_;
};

} // namespace random_traffic
