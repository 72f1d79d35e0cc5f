// SPDX-License-Identifier: BSD-3-Clause
// A worker's asynchronous context: its lock, and the timers and descriptors that it serves.
#pragma once

#include "abi/raw_async.h"

#include <chrono>
#include <utility>

namespace mlx4::abi {

// UCX's own recursive lock, which holds off the worker's asynchronous handlers. UCX holds it while
// it calls them. It suits std::lock_guard, and copies name the same lock. A context in signal mode
// must not be locked.
class async_context {
public:
    explicit async_context(ucs_async_context_t* context);

    void lock() noexcept {
        if (mode_ == UCS_ASYNC_MODE_THREAD_SPINLOCK) [[likely]] {
            ucs_recursive_spin_lock(spinlock());
        } else {
            lock_in_other_modes();
        }
    }

    // Returns false if another thread holds the lock.
    bool try_lock() noexcept;

    void unlock() noexcept {
        if (mode_ == UCS_ASYNC_MODE_THREAD_SPINLOCK) [[likely]] {
            ucs_recursive_spin_unlock(spinlock());
        } else {
            unlock_in_other_modes();
        }
    }

    ucs_async_mode_t mode() const noexcept { return mode_; }
    ucs_async_context_t* handle() const noexcept { return context_; }

private:
    ucs_recursive_spinlock_t* spinlock() const noexcept {
        return reinterpret_cast<ucs_recursive_spinlock_t*>(context_);
    }
    void lock_in_other_modes() noexcept;
    void unlock_in_other_modes() noexcept;

    ucs_async_context_t* context_;
    ucs_async_mode_t mode_;
    bool with_assertions_;
};

// An argument of this type says that the caller holds the worker's lock. It is empty, and costs
// nothing. Only an async_guard can make one.
class lock_proof {
private:
    friend class async_guard;
    explicit lock_proof() = default;
};

// Holds the lock while it lives.
class async_guard : public lock_proof {
public:
    explicit async_guard(async_context& context) noexcept : context_(context) { context_.lock(); }
    ~async_guard() { context_.unlock(); }
    async_guard(const async_guard&) = delete;
    async_guard& operator=(const async_guard&) = delete;

private:
    async_context& context_;
};

// Owns one timer or watched descriptor. Destroying it waits for a running callback to return.
class async_handler {
public:
    async_handler() = default;
    async_handler(async_handler&& other) noexcept : id_(std::exchange(other.id_, none)) {}
    async_handler& operator=(async_handler other) noexcept {
        std::swap(id_, other.id_);
        return *this;
    }
    ~async_handler();

    // Both throw status_error. With a null context, `callback` runs in UCX's thread under no lock.
    // The descriptor is then edge-triggered, so the callback must read it empty: a removed device's
    // descriptor stays ready for ever, and would otherwise make that thread spin.
    static async_handler timer(const async_context& context, std::chrono::nanoseconds period,
                               ucs_async_event_cb_t callback, void* arg);
    static async_handler on_readable(const async_context* context, int fd,
                                     ucs_async_event_cb_t callback, void* arg);

    explicit operator bool() const noexcept { return id_ != none; }

private:
    static constexpr int none = -1;

    explicit async_handler(int id) : id_(id) {}

    int id_ = none;
};

// Whether the loaded libucs lays its context out in one of the ways that we know.
bool async_layout_is_known() noexcept;

} // namespace mlx4::abi
