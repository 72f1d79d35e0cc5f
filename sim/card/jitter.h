// SPDX-License-Identifier: BSD-3-Clause
// The liberties that the adapter takes under --jitter. Without it, it takes none.
#pragma once

#include "sim/fabric/fabric.h"

namespace mlx4sim::jitter {

// With the ticker's period added, no WQE is late by more than 2 ms.
inline constexpr uint64_t max_total_delay = 1500 * microsecond;
inline constexpr uint64_t max_single_delay = 600 * microsecond;

inline bool on() {
    return shared().jitter;
}
inline bool decides(double probability) {
    return on() && shared().choices.chance(probability);
}

inline bool drops_blueflame_copy() {
    return decides(0.5);
}
inline bool loses_nak() {
    return decides(0.125);
}

// For a WQE that is fetched now.
inline uint64_t deadline() {
    return now() + max_total_delay;
}

// When the next stage of a WQE happens. Half of them happen at once, so that fast and slow mix.
inline uint64_t after_delay(const work& item) {
    if (!decides(0.5)) {
        return now();
    }
    return std::min(item.deadline, now() + 1 + shared().choices.next() % max_single_delay);
}

} // namespace mlx4sim::jitter
