// SPDX-License-Identifier: BSD-3-Clause
// The one clock and the one source of random numbers behind all protocol decisions. A test may
// replace them, and then a run replays exactly.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <limits>

namespace mlx4 {

using duration = std::chrono::nanoseconds;

extern std::atomic<duration (*)()> protocol_clock;
extern std::atomic<uint64_t (*)()> protocol_random;

inline duration protocol_now() noexcept {
    return protocol_clock.load(std::memory_order_relaxed)();
}

inline uint64_t random_number() noexcept {
    return protocol_random.load(std::memory_order_relaxed)();
}

inline constexpr double forever = std::numeric_limits<double>::infinity();

// Saturates at about a year, which stands for "never".
duration from_seconds(double seconds) noexcept;

inline double to_seconds(duration time) noexcept {
    return std::chrono::duration<double>(time).count();
}

// Bounds a wait that cannot make progress meanwhile.
class deadline {
public:
    static constexpr duration nap_length = std::chrono::microseconds(50);

    explicit deadline(duration patience) noexcept
        : patience_(patience), end_(protocol_now() + patience), naps_left_(patience / nap_length) {}

    void renew() noexcept { *this = deadline(patience_); }
    // Sleeps briefly. False, at once, if the time is up.
    bool nap() noexcept;

private:
    duration patience_;
    duration end_;
    int64_t naps_left_; // ends the wait under a test's clock, which stands still
};

} // namespace mlx4
