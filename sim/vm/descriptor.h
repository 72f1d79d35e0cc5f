// SPDX-License-Identifier: BSD-3-Clause
// An owned file descriptor, and whole reads and writes.
#pragma once

#include <cerrno>
#include <string>
#include <string_view>
#include <system_error>
#include <unistd.h>
#include <utility>

namespace mlx4sim {

// Throws std::system_error, which says `what`, if a system call's result is negative.
template <class T>
T checked(T result, const std::string& what) {
    if (result < 0) {
        throw std::system_error(errno, std::generic_category(), "cannot " + what);
    }
    return result;
}

class descriptor {
public:
    explicit descriptor(int fd = -1) : fd_(fd) {}
    descriptor(descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
    descriptor& operator=(descriptor&& other) noexcept {
        std::swap(fd_, other.fd_);
        return *this;
    }
    ~descriptor() {
        if (fd_ >= 0) {
            close(fd_);
        }
    }

    int get() const { return fd_; }

private:
    int fd_;
};

// These return false if the other end has gone.
inline bool read_all(int fd, void* data, size_t size) {
    for (size_t done = 0; done < size;) {
        const ssize_t got = read(fd, static_cast<char*>(data) + done, size - done);
        if (got == 0 || (got < 0 && errno != EINTR)) {
            return false;
        }
        done += got > 0 ? static_cast<size_t>(got) : 0;
    }
    return true;
}

inline bool write_all(int fd, std::string_view data) {
    while (!data.empty()) {
        const ssize_t put = write(fd, data.data(), data.size());
        if (put < 0 && errno != EINTR && errno != EAGAIN) {
            return false;
        }
        data.remove_prefix(put > 0 ? static_cast<size_t>(put) : 0);
    }
    return true;
}

template <class T>
std::string_view bytes_of(const T& value) {
    return {reinterpret_cast<const char*>(&value), sizeof value};
}

// What one read gives; empty at the end of the file, or if a descriptor that does not block has
// nothing.
inline std::string read_some(int fd, size_t most) {
    std::string data(most, '\0');
    const ssize_t got = read(fd, data.data(), most);
    data.resize(got > 0 ? static_cast<size_t>(got) : 0);
    return data;
}

} // namespace mlx4sim
