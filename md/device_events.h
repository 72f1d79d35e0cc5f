// SPDX-License-Identifier: BSD-3-Clause
// Reads and acknowledges an adapter's asynchronous events, in UCX's thread.
#pragma once

#include "abi/async.h"

#include <infiniband/verbs.h>

#include <atomic>
#include <mutex>
#include <vector>

namespace mlx4 {

// Is called in UCX's thread under no worker's lock, so it may only raise a flag, or request an
// async_call. As the context of an SRQ, it hears that the SRQ's limit is reached.
class event_listener {
public:
    virtual void on_device_event() noexcept = 0;

protected:
    ~event_listener() = default;
};

// The context of a QP that takes from an SRQ. The event says that it holds none of its WQEs.
struct last_wqe_watch {
    event_listener* listener = nullptr;
    std::atomic<bool> reached{false};
};

class device_events {
public:
    explicit device_events(ibv_context* context);
    ~device_events();

    // After this the adapter does nothing any more, and no CQE says so.
    bool device_failed() const noexcept { return failed_.load(std::memory_order_relaxed); }
    unsigned pkey_table_changes() const noexcept { return pkey_table_changes_; }

    // A listener hears of the device's failure.
    void subscribe(event_listener& listener);
    void unsubscribe(event_listener& listener) noexcept;

private:
    void drain() noexcept;
    void dispatch(const ibv_async_event& event) noexcept;
    void declare_failed() noexcept;

    ibv_context* context_;
    std::atomic<bool> failed_{false};
    std::atomic<unsigned> pkey_table_changes_{0};
    std::mutex draining_;
    std::mutex lock_;
    std::vector<event_listener*> listeners_;
    abi::async_handler handler_;
};

} // namespace mlx4
