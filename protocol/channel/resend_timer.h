// SPDX-License-Identifier: BSD-3-Clause
// When a link resends, and for how long its peer has been silent.
//
// It is advanced by sweeps over all busy links, so that sending a packet reads no clock.
#pragma once

#include "engine/compiler.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <utility>

namespace mlx4 {

class resend_timer {
public:
    using duration = std::chrono::nanoseconds;

    struct policy {
        duration first_pause;
        duration longest_pause;
        double backoff;
    };

    MLX4_INLINE void on_heard() noexcept { was_heard_ = true; }
    // The peer has acknowledged something new.
    MLX4_INLINE void on_progress() noexcept {
        retries_ = 0;
        deadline_ = silence_ = {};
    }

    // A sweep while nothing is expected of the peer. True if it was heard since the last sweep.
    bool sweep_idle() noexcept {
        deadline_ = silence_ = {};
        return std::exchange(was_heard_, false);
    }

    // A sweep while something is. The first only sets the deadline.
    void sweep_waiting(duration now, duration elapsed, const policy& pauses) noexcept {
        const bool was_heard = std::exchange(was_heard_, false);
        if (deadline_ == duration{}) {
            deadline_ = now + pauses.first_pause;
        } else {
            silence_ = was_heard ? duration{} : silence_ + elapsed;
        }
    }

    // True if it is time to resend, and then the next pause is longer.
    bool expire(duration now, const policy& pauses) noexcept {
        constexpr uint8_t most_doublings = 32;
        if (now < deadline_) {
            return false;
        }
        retries_ = std::min<uint8_t>(retries_ + 1, most_doublings);
        using real = std::chrono::duration<double, std::nano>;
        const real pause = std::min<real>(pauses.first_pause * std::pow(pauses.backoff, retries_),
                                          pauses.longest_pause);
        deadline_ = now + std::max(std::chrono::round<duration>(pause), pauses.first_pause);
        return true;
    }

    // Shortens the pause that has just begun by up to a quarter. Links that timed out together
    // would otherwise resend in the same order for ever, and the last never find a receive buffer.
    void scatter(duration now, uint8_t random) noexcept {
        deadline_ -= (deadline_ - now) / 4 * random / UINT8_MAX;
    }

    unsigned retries() const noexcept { return retries_; }
    duration silence() const noexcept { return silence_; }
    void forgive_silence() noexcept { silence_ = {}; }

private:
    duration deadline_{0}; // zero until a sweep sets it
    duration silence_{0};
    uint8_t retries_ = 0;
    bool was_heard_ = false;
};

} // namespace mlx4
