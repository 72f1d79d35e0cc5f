// SPDX-License-Identifier: BSD-3-Clause
// Tells an interface's progress that there is more to do than polling its CQ, from any thread,
// and wakes a user who sleeps on the interface's descriptor.
#pragma once

#include "engine/compiler.h"

#include <atomic>
#include <cstdint>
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
    ~file_descriptor();

    int get() const noexcept { return fd_; }
    explicit operator bool() const noexcept { return fd_ >= 0; }

private:
    int fd_;
};

class attention {
public:
    attention();

    // The one load that an idle progress spends on everything rare.
    MLX4_INLINE bool wanted() const noexcept { return state_.load(std::memory_order_relaxed) != 0; }

    void raise() noexcept;
    bool is_raised() const noexcept { return (state_.load(std::memory_order_relaxed) & work) != 0; }
    void lower() noexcept { state_.fetch_and(~work); }

    // Keeps wanted() true without keeping the user from sleeping.
    void keep_polling(bool enabled) noexcept;

    // Readable after raise(), if the user said that it would sleep, and whenever a descriptor
    // that was added is.
    int descriptor() const noexcept { return poll_set_.get(); }
    void add_descriptor(int fd);

    // False if there is work, and the user must not sleep.
    bool prepare_to_sleep() noexcept;
    bool user_sleeps() const noexcept { return sleeping_.load(std::memory_order_relaxed); }

private:
    static constexpr uint8_t work = 1;
    static constexpr uint8_t polling = 2;

    std::atomic<uint8_t> state_{0};
    std::atomic<bool> sleeping_{false};
    file_descriptor event_;
    file_descriptor poll_set_;
};

} // namespace mlx4
