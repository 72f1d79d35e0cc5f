// SPDX-License-Identifier: BSD-3-Clause
// Reads and acknowledges an adapter's asynchronous events, in UCX's thread.
#pragma once

#include "abi/async.h"
#include "abi/stock_ib.h"

#include <infiniband/verbs.h>

#include <atomic>
#include <mutex>
#include <optional>
#include <vector>

namespace mlx4 {

// Its functions are called in UCX's thread under no worker's lock, so they may only set a flag or
// request an async_call. A listener that is an SRQ's srq_context hears that SRQ's limit event.
class event_listener {
public:
    virtual void on_device_event() noexcept = 0;
    // For subscribers: a port went down or up, or got a new LID, GID, P_Key or subnet manager.
    virtual void on_port_event(uint8_t /*port*/) noexcept {}

protected:
    ~event_listener() = default;
};

// The qp_context of a QP that receives from an SRQ. After the QP has failed, the event "last WQE
// reached" says that it holds no more of the SRQ's WQEs, and can be destroyed.
struct last_wqe_watch {
    event_listener* listener = nullptr;
    std::atomic<bool> reached{false};
};

class device_events {
public:
    // If the context belongs to `stock`, events that are not about our objects are forwarded to it.
    device_events(ibv_context* context, const abi::stock_domain* stock);
    ~device_events();

    // Whether the adapter has failed or was removed. It then completes nothing, not even with
    // errors.
    bool device_failed() const noexcept { return failed_.load(std::memory_order_relaxed); }
    unsigned port_events() const noexcept { return port_events_; }
    unsigned pkey_table_changes() const noexcept { return pkey_table_changes_; }

    // From now on, a warning is logged when this port goes down or comes back.
    void mark_port_used(uint8_t port) noexcept { used_ports_ |= 1U << port; }

    // Call it after creating a QP or SRQ, so that the thread which reads the events sees that
    // object. The kernel orders the two anyway, but neither C++ nor a race detector knows that.
    void publish_creation() const noexcept { creations_.fetch_add(1, std::memory_order_release); }

    // A subscriber hears of port events, and of the adapter's failure.
    void subscribe(event_listener& listener);
    void unsubscribe(event_listener& listener) noexcept;

private:
    void drain() noexcept;
    void dispatch(const ibv_async_event& event) noexcept;
    void report_port_event(const ibv_async_event& event) noexcept;
    void declare_failed() noexcept;

    ibv_context* context_;
    std::optional<abi::stock_domain> stock_;
    std::atomic<bool> failed_{false};
    std::atomic<unsigned> port_events_{0};
    std::atomic<unsigned> pkey_table_changes_{0};
    std::atomic<unsigned> used_ports_{0}; // a bit for each
    unsigned ports_said_down_ = 0;
    mutable std::atomic<unsigned> creations_{0};
    std::mutex draining_;
    std::mutex lock_;
    std::vector<event_listener*> listeners_;
    abi::async_handler handler_;
};

} // namespace mlx4
