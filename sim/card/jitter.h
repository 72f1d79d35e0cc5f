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

// How many of an RDMA write's bytes are in place after its next piece. A single word lands whole.
// Half of the cuts fall within the last bytes, where a reader looks for the end of a message.
inline uint32_t end_of_next_piece(const work& item) {
    constexpr uint32_t word = sizeof(uint64_t);
    const uint32_t left = item.length - item.landed;
    if (item.length <= word || left <= 1 || now() >= item.deadline || !decides(0.5)) {
        return item.length;
    }
    const uint32_t most_withheld = decides(0.5) ? left - 1 : std::min(left - 1, 2 * word);
    return item.length - 1 - static_cast<uint32_t>(shared().choices.next() % most_withheld);
}

// Always later than now, so that the target's CPU gets to see the write half landed.
inline uint64_t time_of_next_piece(const work& item) {
    return std::min(item.deadline, now() + 1 + shared().choices.next() % (max_single_delay / 2));
}

} // namespace mlx4sim::jitter
