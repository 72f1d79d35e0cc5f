// SPDX-License-Identifier: BSD-3-Clause
// The one test by which an operation learns that nothing is out of the ordinary on its endpoint.
#pragma once

#include "engine/compiler.h"

#include <atomic>
#include <cstdint>

namespace mlx4 {

class gate {
public:
    // Why it is closed. Each bit has one owner. The asynchronous thread changes the first two.
    enum reason : uint8_t {
        unconnected = 1 << 0,        // the transport has no usable queue
        peer_gone = 1 << 1,          // which is no failure until there is something to send
        has_pending = 1 << 2,        // requests that must not be overtaken
        has_replay = 1 << 3,         // XRC: WQEs that wait for a queue
        behind_cpu_atomics = 1 << 4, // see order.h
        fence_due = 1 << 5,          // the same; this one keeps only the fast path out
        ended = 1 << 6,              // see life_cycle.h
        awaits_answer = 1 << 7,      // XRC: see xrc_ep::await_answer; it too refuses nothing
    };

    MLX4_INLINE bool is_open() const noexcept {
        return reasons_.load(std::memory_order_relaxed) == 0;
    }
    uint8_t reasons() const noexcept { return reasons_.load(); }
    bool has(uint8_t any_of) const noexcept { return (reasons() & any_of) != 0; }

    void set(reason which, bool value) noexcept {
        if (has(which) != value) {
            value ? reasons_.fetch_or(which) : reasons_.fetch_and(~which);
        }
    }

private:
    std::atomic<uint8_t> reasons_{unconnected};
};

} // namespace mlx4
