// SPDX-License-Identifier: BSD-3-Clause
// Wakes a sleeping user.
#include "iface/attention.h"

namespace mlx4 {

attention::attention(event_dispatcher& dispatcher, const abi::async_context& worker,
                     const abi::iface_params& params) {
    if (params.async_event_cb != nullptr) {
        callback_.emplace(dispatcher, worker, [params](lock_proof) {
            params.async_event_cb(params.async_event_arg, 0);
        });
    }
}

int attention::descriptor() {
    if (!has_descriptor_) {
        descriptor_ = create_eventfd();
        has_descriptor_ = true;
        if ((state_ & work) != 0) {
            eventfd_write(descriptor_.get(), 1); // the user may have armed the interface already
        }
    }
    return descriptor_.get();
}

// Each side writes its own flag and then reads the other's, so one of them sees the other.
void attention::raise() noexcept {
    state_.fetch_or(work);
    if (sleeping_ && sleeping_.exchange(false)) {
        if (has_descriptor_) {
            eventfd_write(descriptor_.get(), 1);
        }
        if (callback_) {
            callback_->request();
        }
    }
}

bool attention::prepare_to_sleep() noexcept {
    if (eventfd_t stale = 0; has_descriptor_) {
        eventfd_read(descriptor_.get(), &stale);
    }
    sleeping_ = true;
    return (state_ & work) == 0;
}

void attention::set(uint8_t bit, bool enabled) noexcept {
    if (enabled != ((state() & bit) != 0)) {
        enabled ? state_.fetch_or(bit) : state_.fetch_and(~bit);
    }
}

} // namespace mlx4
