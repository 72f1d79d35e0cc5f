// SPDX-License-Identifier: BSD-3-Clause
// An endpoint's queue of requests that wait for resources. It takes one word.
#pragma once

#include "abi/ucx.h"

#include <new>

namespace mlx4 {

class pending_queue {
public:
    bool empty() const noexcept { return last_ == nullptr; }

    // Whether the oldest request may be called from the asynchronous thread.
    bool front_is_async() const noexcept {
        return (hook_of(*hook_of(*last_).next).flags & UCT_CB_FLAG_ASYNC) != 0;
    }

    void push_back(uct_pending_req_t& request, unsigned flags) noexcept {
        push_front(request, flags);
        last_ = &request;
    }

    // Calls the oldest request, which stays the oldest unless it answers UCS_OK.
    //
    // The request is out of the queue meanwhile: its callback owns the memory of the hook, and may
    // free the request or queue it again.
    ucs_status_t dispatch_one() noexcept {
        const unsigned flags = hook_of(*hook_of(*last_).next).flags;
        uct_pending_req_t& request = pop_front();
        const ucs_status_t status = request.func(&request);
        if (status != UCS_OK) {
            push_front(request, flags);
        }
        return status;
    }

    // Calls each request once. Those that do not answer UCS_OK stay, in their order. A callback may
    // purge the rest.
    void dispatch_each() noexcept {
        for (size_t left = size(); left > 0 && !empty(); --left) {
            if (dispatch_one() != UCS_OK) {
                last_ = hook_of(*last_).next;
            }
        }
    }

    // Returns how many requests there were.
    unsigned purge(uct_pending_purge_callback_t callback, void* arg) noexcept {
        // A callback may queue its request again.
        pending_queue purged = *this;
        last_ = nullptr;
        unsigned count = 0;
        for (; !purged.empty(); ++count) {
            uct_pending_req_t& request = purged.pop_front();
            if (callback != nullptr) {
                callback(&request, arg);
            }
        }
        return count;
    }

private:
    struct hook {
        uct_pending_req_t* next; // the last request points to the first
        unsigned flags;
    };
    static_assert(sizeof(hook) <= UCT_PENDING_REQ_PRIV_LEN);

    static hook& hook_of(uct_pending_req_t& request) noexcept {
        return *std::launder(reinterpret_cast<hook*>(request.priv));
    }

    size_t size() const noexcept {
        size_t count = 0;
        for (uct_pending_req_t* request = last_; request != nullptr; ++count) {
            request = hook_of(*request).next != last_ ? hook_of(*request).next : nullptr;
        }
        return count;
    }

    void push_front(uct_pending_req_t& request, unsigned flags) noexcept {
        new (request.priv) hook{empty() ? &request : hook_of(*last_).next, flags};
        if (empty()) {
            last_ = &request;
        }
        hook_of(*last_).next = &request;
    }

    uct_pending_req_t& pop_front() noexcept {
        uct_pending_req_t& first = *hook_of(*last_).next;
        if (&first == last_) {
            last_ = nullptr;
        } else {
            hook_of(*last_).next = hook_of(first).next;
        }
        return first;
    }

    uct_pending_req_t* last_ = nullptr;
};

} // namespace mlx4
