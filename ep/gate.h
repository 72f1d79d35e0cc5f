// SPDX-License-Identifier: BSD-3-Clause
// The one test by which an operation learns that nothing is out of the ordinary on its endpoint.
#pragma once

#include "engine/compiler.h"

#include <atomic>
#include <cstdint>

namespace mlx4 {

class gate {
public:
    // Why it is closed. UCX's asynchronous thread may change those that say so.
    enum reason : uint8_t {
        unconnected = 1 << 0, // there is no usable QP; in any thread
        peer_gone = 1 << 1,   // which is no failure until there is something to send; in any thread
        has_pending = 1 << 2, // requests that must not be overtaken
        ended = 1 << 3,       // by failure, cancellation or destruction
        // One of the endpoint's paths has to see the next operation, and may then let it pass.
        qp_path = 1 << 4,
        ring_path = 1 << 5, // in any thread
        channel_path = 1 << 6,
    };

    MLX4_INLINE bool is_open() const noexcept {
        return reasons_.load(std::memory_order_relaxed) == 0;
    }
    bool has(uint8_t any_of) const noexcept { return (reasons_.load() & any_of) != 0; }

    void set(reason which, bool value) noexcept {
        if (has(which) != value) {
            value ? reasons_.fetch_or(which) : reasons_.fetch_and(~which);
        }
    }

private:
    std::atomic<uint8_t> reasons_{0};
};

} // namespace mlx4
