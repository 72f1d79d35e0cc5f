// SPDX-License-Identifier: BSD-3-Clause
// Holds UCX's asynchronous thread still. On a loaded machine it would receive some of the UD
// channel's packets in the measured thread's place. The locks that it shares are taken as always.
#pragma once

#include <sys/eventfd.h>
#include <ucs/async/async_fwd.h>
#include <unistd.h>

#include <future>
#include <stdexcept>

namespace bench {

class async_pause {
public:
    async_pause() {
        if (ucs_async_set_event_handler(UCS_ASYNC_MODE_THREAD_MUTEX, fd_, UCS_EVENT_SET_EVREAD,
                                        hold, this, nullptr) != UCS_OK) {
            throw std::runtime_error("cannot reach UCX's asynchronous thread");
        }
        held_.get_future().wait();
    }

    ~async_pause() {
        released_.set_value();
        ucs_async_remove_handler(fd_, /*sync=*/1);
        close(fd_);
    }

    async_pause(const async_pause&) = delete;
    async_pause& operator=(const async_pause&) = delete;

private:
    static void hold(int fd, ucs_event_set_types_t, void* arg) {
        auto& self = *static_cast<async_pause*>(arg);
        eventfd_t count = 0;
        if (eventfd_read(fd, &count) == 0) {
            self.held_.set_value();
            self.released_.get_future().wait();
        }
    }

    int fd_ = eventfd(1, EFD_NONBLOCK);
    std::promise<void> held_, released_;
};

} // namespace bench
