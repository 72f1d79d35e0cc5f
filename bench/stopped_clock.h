// SPDX-License-Identifier: BSD-3-Clause
// Stops the clock of our transports. On a slow or loaded machine they would otherwise resend a
// datagram or ask for credit again, and that would be counted.
#pragma once

#include <chrono>
#include <ctime>
#include <optional>

namespace bench {

struct stopped_clock {
    stopped_clock() { at = std::chrono::steady_clock::now(); }
    ~stopped_clock() { at.reset(); }

    stopped_clock(const stopped_clock&) = delete;
    stopped_clock& operator=(const stopped_clock&) = delete;

    static inline std::optional<std::chrono::steady_clock::time_point> at;
};

} // namespace bench

// Comes before the C++ library's. A reading costs as much while the clock is stopped.
[[gnu::used, gnu::noinline, gnu::visibility("default")]] inline auto
std::chrono::steady_clock::now() noexcept -> time_point {
    timespec real{};
    clock_gettime(CLOCK_MONOTONIC, &real);
    return bench::stopped_clock::at.value_or(
        time_point(seconds(real.tv_sec) + nanoseconds(real.tv_nsec)));
}
