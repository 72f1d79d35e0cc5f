// SPDX-License-Identifier: BSD-3-Clause
// A thread that repeats a task every few seconds while the process is active, and sleeps without a
// time-out while it is not.
//
// UCX's asynchronous thread is not used, because the task writes a file. A slow file server would
// then hold up the acknowledgements that this thread sends.
#pragma once

#include <atomic>
#include <functional>

namespace mlx4::report {

class refresher {
public:
    // Starts the thread, which lasts as long as the process, and so must this object. `refresh`
    // returns whether it found anything new. Throws std::system_error.
    void start(std::function<bool()> refresh);

    // Says that there may be something new. Only the first call after a pause does more than load
    // a flag, and only one that finds the thread asleep makes a system call.
    void wake() noexcept {
        if (!is_due_.load(std::memory_order_relaxed)) [[unlikely]] {
            is_due_ = true;
            is_due_.notify_one();
        }
    }

private:
    [[noreturn]] void run(const std::function<bool()>& refresh);

    std::atomic<int> is_due_{false}; // an int, which the kernel can wait on directly
};

} // namespace mlx4::report
