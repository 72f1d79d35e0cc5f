// SPDX-License-Identifier: BSD-3-Clause
// Wakes a sleeping user.
#include "iface/attention.h"

#include <sys/epoll.h>

namespace mlx4 {
namespace {

file_descriptor create_poll_set(std::initializer_list<int> members) {
    file_descriptor set(epoll_create1(EPOLL_CLOEXEC));
    for (const int member : members) {
        epoll_event readable{.events = EPOLLIN, .data = {}};
        if (!set || epoll_ctl(set.get(), EPOLL_CTL_ADD, member, &readable) != 0) {
            fail_to("watch an event descriptor", errno);
        }
    }
    return set;
}

} // namespace

attention::attention(event_dispatcher& dispatcher, const abi::async_context& worker,
                     const abi::iface_params& params)
    : dispatcher_(dispatcher), is_in_poll_mode_(worker.mode() == UCS_ASYNC_MODE_POLL) {
    if (params.async_event_cb != nullptr) {
        callback_.emplace(dispatcher, worker, [params](lock_proof) {
            params.async_event_cb(params.async_event_arg, 0);
        });
    }
}

int attention::descriptor() {
    if (!has_descriptor_) {
        descriptor_ = create_eventfd();
        if (is_in_poll_mode_) {
            poll_set_ = create_poll_set({descriptor_.get(), dispatcher_.channel()->fd});
        }
        has_descriptor_ = true;
        if ((state_ & work) != 0) {
            eventfd_write(descriptor_.get(), 1); // the user may have armed the interface already
        }
    }
    return (poll_set_ ? poll_set_ : descriptor_).get();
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
    if (poll_set_) {
        dispatcher_.dispatch();
    }
    if (eventfd_t stale = 0; has_descriptor_) {
        eventfd_read(descriptor_.get(), &stale);
    }
    sleeping_ = true;
    return (state_ & work) == 0;
}

} // namespace mlx4
