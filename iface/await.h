// SPDX-License-Identifier: BSD-3-Clause
// Waits for the adapter to let go of a user's memory, where the caller cannot wait for progress.
#pragma once

#include "engine/cq.h"
#include "engine/send_ring.h"

#include <chrono>
#include <thread>

namespace mlx4 {

// Whether the signalled WQE `index` is done, or its QP has failed, within `patience`. It only
// looks ahead: the completions stay in the CQ, and no callback runs.
inline bool await_wqe(const engine::cq_reader& reader, const engine::send_ring& ring,
                      uint16_t index, std::chrono::nanoseconds patience) noexcept {
    constexpr std::chrono::microseconds nap(50);
    if (!ring.is_outstanding(index)) {
        return true;
    }
    const uint16_t distance = index - ring.tail();
    for (unsigned seen = 0; patience.count() > 0; patience -= nap) {
        for (const engine::cqe* entry; (entry = reader.look_ahead(seen)) != nullptr; ++seen) {
            if (entry->is_send() && entry->qpn() == ring.qpn() &&
                (entry->is_error() ||
                 static_cast<uint16_t>(entry->wqe_index.host() - ring.tail()) >= distance)) {
                return true;
            }
        }
        std::this_thread::sleep_for(nap);
    }
    return false;
}

} // namespace mlx4
