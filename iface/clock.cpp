// SPDX-License-Identifier: BSD-3-Clause
// The real clock and the kernel's random numbers.
#include "iface/clock.h"

#include <sys/random.h>
#include <unistd.h>

#include <algorithm>
#include <thread>

namespace mlx4 {
namespace {

duration steady_time() {
    return std::chrono::steady_clock::now().time_since_epoch();
}

uint64_t kernel_random() {
    uint64_t value = 0;
    if (getrandom(&value, sizeof value, GRND_NONBLOCK) != sizeof value) {
        // The numbers tell instances apart and keep no secret, so this will do.
        value = steady_time().count() * 0x9e3779b97f4a7c15 + getpid();
    }
    return value;
}

} // namespace

std::atomic<duration (*)()> protocol_clock{steady_time};
std::atomic<uint64_t (*)()> protocol_random{kernel_random};

bool deadline::nap() noexcept {
    if (naps_left_ <= 0 || protocol_now() >= end_) {
        return false;
    }
    --naps_left_;
    std::this_thread::sleep_for(nap_length);
    return true;
}

duration from_seconds(double seconds) noexcept {
    constexpr double year = 365 * 24 * 3600.0;
    return std::chrono::round<duration>(std::chrono::duration<double>(std::min(seconds, year)));
}

} // namespace mlx4
