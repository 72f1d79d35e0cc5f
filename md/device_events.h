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

// Is called in UCX's thread under no worker's lock, so it may only raise a flag, or request an
// async_call. As the context of an SRQ, it hears that the SRQ's limit is reached.
class event_listener {
public:
    virtual void on_device_event() noexcept = 0;
    // For subscribers: a port went down or up, or got a new LID, GID, P_Key or subnet manager.
    virtual void on_port_event(uint8_t /*port*/) noexcept {}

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
    // With `stock`, whose context this is, it gets the events that are not about an object of ours.
    device_events(ibv_context* context, const abi::stock_domain* stock);
    ~device_events();

    // After this the adapter does nothing any more, and no CQE says so.
    bool device_failed() const noexcept { return failed_.load(std::memory_order_relaxed); }
    unsigned pkey_table_changes() const noexcept { return pkey_table_changes_; }

    // From now on it is said when this port goes down or comes back.
    void note_use_of(uint8_t port) noexcept { used_ports_ |= 1U << port; }

    // Call it after creating a QP or SRQ. Its events come later, but that order passes through the
    // kernel, where neither the language's rules nor a race detector can see it.
    void note_creation() const noexcept { creations_.fetch_add(1, std::memory_order_release); }

    // A listener hears of the device's failure.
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
