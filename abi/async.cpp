// SPDX-License-Identifier: BSD-3-Clause
// Finds how the loaded libucs lays out its asynchronous context, and locks it accordingly.
#include "abi/async.h"

#include "abi/guard.h"

namespace mlx4::abi {
namespace {

using checked_context = raw::async_context<true>;
using plain_context = raw::async_context<false>;

enum class layout { unknown, plain, checked };

// A UCX built with assertions has a larger mutex, which moves the context's `mode`. No installed
// header tells which build is loaded, so have UCX fill a context, and see where the mode lands.
layout probe_layout() noexcept {
    constexpr size_t ample_size = 1024;
    constexpr ucs_async_mode_t mode = UCS_ASYNC_MODE_POLL;
    static_assert(mode != 0, "the mode must stand out from the zeroed buffer");

    union {
        char bytes[ample_size];
        plain_context plain;
        checked_context checked;
    } probe{};
    if (raw::async_context_init(&probe, mode) != UCS_OK) {
        return layout::unknown;
    }
    const layout found = probe.plain.mode == mode     ? layout::plain
                         : probe.checked.mode == mode ? layout::checked
                                                      : layout::unknown;
    raw::async_context_cleanup(&probe);
    return found;
}

layout loaded_layout() noexcept {
    static const layout found = probe_layout();
    return found;
}

} // namespace

bool async_layout_is_known() noexcept {
    return loaded_layout() != layout::unknown;
}

async_context::async_context(ucs_async_context_t* context)
    : context_(context), with_assertions_(loaded_layout() == layout::checked) {
    mode_ = with_assertions_ ? reinterpret_cast<const checked_context*>(context)->mode
                             : reinterpret_cast<const plain_context*>(context)->mode;
}

bool async_context::try_lock() noexcept {
    if (mode_ == UCS_ASYNC_MODE_THREAD_SPINLOCK) {
        return ucs_recursive_spin_trylock(spinlock()) != 0;
    }
    if (mode_ != UCS_ASYNC_MODE_THREAD_MUTEX) {
        lock_in_other_modes();
        return true;
    }
    pthread_mutex_t& mutex = reinterpret_cast<checked_context*>(context_)->mutex.lock;
    if (pthread_mutex_trylock(&mutex) != 0) {
        return false;
    }
    lock_in_other_modes(); // the mutex is recursive, and this call records its owner
    pthread_mutex_unlock(&mutex);
    return true;
}

void async_context::lock_in_other_modes() noexcept {
    auto& context = *reinterpret_cast<checked_context*>(context_);
    if (mode_ != UCS_ASYNC_MODE_THREAD_MUTEX) {
        ++context
              .poll_block; // in poll mode there is no other thread, and a count holds handlers off
        return;
    }
    pthread_mutex_lock(&context.mutex.lock);
    if (with_assertions_ && context.mutex.count++ == 0) {
        context.mutex.owner = pthread_self();
    }
}

void async_context::unlock_in_other_modes() noexcept {
    auto& context = *reinterpret_cast<checked_context*>(context_);
    if (mode_ != UCS_ASYNC_MODE_THREAD_MUTEX) {
        --context.poll_block;
        return;
    }
    if (with_assertions_ && --context.mutex.count == 0) {
        context.mutex.owner = UCS_ASYNC_PTHREAD_ID_NULL;
    }
    pthread_mutex_unlock(&context.mutex.lock);
}

async_handler::~async_handler() {
    if (id_ != none) {
        ucs_async_remove_handler(id_, /*sync=*/1);
    }
}

async_handler async_handler::timer(const async_context& context, std::chrono::nanoseconds period,
                                   ucs_async_event_cb_t callback, void* arg) {
    // UCX's thread rounds its sleep down to whole milliseconds, and would spin for a period that
    // conversion has left just below one. So add a microsecond.
    const std::chrono::duration<double> seconds = period + std::chrono::microseconds(1);
    const auto interval = static_cast<ucs_time_t>(seconds.count() * raw::clocks_per_second());
    int id = none;
    const ucs_status_t status =
        ucs_async_add_timer(context.mode(), interval, callback, arg, context.handle(), &id);
    if (status != UCS_OK) {
        throw status_error(status, "UCX refused a timer");
    }
    return async_handler(id);
}

async_handler async_handler::on_readable(const async_context* context, int fd,
                                         ucs_async_event_cb_t callback, void* arg) {
    const ucs_status_t status =
        context != nullptr
            ? ucs_async_set_event_handler(context->mode(), fd, UCS_EVENT_SET_EVREAD, callback, arg,
                                          context->handle())
            : ucs_async_set_event_handler(UCS_ASYNC_MODE_THREAD_MUTEX, fd,
                                          UCS_EVENT_SET_EVREAD | UCS_EVENT_SET_EDGE_TRIGGERED,
                                          callback, arg, nullptr);
    if (status != UCS_OK) {
        throw status_error(status, "UCX refused to watch a descriptor");
    }
    return async_handler(fd);
}

} // namespace mlx4::abi
