// SPDX-License-Identifier: BSD-3-Clause
// An eventfd inside an epoll set.
#include "iface/attention.h"

#include "engine/error.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

namespace mlx4 {

file_descriptor::~file_descriptor() {
    if (fd_ >= 0) {
        close(fd_);
    }
}

attention::attention()
    : event_(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC)), poll_set_(epoll_create1(EPOLL_CLOEXEC)) {
    if (!event_ || !poll_set_) {
        fail(errno, "cannot create an event descriptor: %m; check 'ulimit -n'");
    }
    add_descriptor(event_.get());
}

void attention::add_descriptor(int fd) {
    epoll_event readable{.events = EPOLLIN, .data = {}};
    if (epoll_ctl(poll_set_.get(), EPOLL_CTL_ADD, fd, &readable) != 0) {
        fail_to("watch an event descriptor", errno);
    }
}

// Each side writes its own flag and then reads the other's, so one of them sees the other.
void attention::raise() noexcept {
    state_.fetch_or(work);
    if (sleeping_ && sleeping_.exchange(false)) {
        eventfd_write(event_.get(), 1);
    }
}

bool attention::prepare_to_sleep() noexcept {
    eventfd_t stale = 0;
    eventfd_read(event_.get(), &stale);
    sleeping_ = true;
    return (state_ & work) == 0;
}

void attention::keep_polling(bool enabled) noexcept {
    if (enabled != ((state_.load(std::memory_order_relaxed) & polling) != 0)) {
        state_.fetch_xor(polling);
    }
}

} // namespace mlx4
