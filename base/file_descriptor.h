// SPDX-License-Identifier: BSD-3-Clause
// The owner of a file descriptor.
#pragma once

#include "engine/error.h"

#include <sys/eventfd.h>
#include <unistd.h>

#include <cerrno>
#include <utility>

namespace mlx4 {

class file_descriptor {
public:
    explicit file_descriptor(int fd = -1) noexcept : fd_(fd) {}
    file_descriptor(file_descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
    file_descriptor& operator=(file_descriptor other) noexcept {
        std::swap(fd_, other.fd_);
        return *this;
    }
    ~file_descriptor() {
        if (fd_ >= 0) {
            close(fd_);
        }
    }

    int get() const noexcept { return fd_; }
    explicit operator bool() const noexcept { return fd_ >= 0; }

private:
    int fd_;
};

// One that never blocks. Throws.
inline file_descriptor create_eventfd() {
    file_descriptor created(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC));
    if (!created) {
        fail(errno, "cannot create an event descriptor: %m; check 'ulimit -n'");
    }
    return created;
}

} // namespace mlx4
