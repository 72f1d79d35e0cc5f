// SPDX-License-Identifier: BSD-3-Clause
// Waits for the adapter to let go of a user's memory, where the caller cannot wait for progress.
#pragma once

#include "engine/cq.h"
#include "engine/send_ring.h"
#include "iface/clock.h"

namespace mlx4 {

// Whether the signalled WQE `index` is done, or its QP has failed, before that QP has had no CQE
// for `patience`. It only looks ahead: the completions stay in the CQ, and no callback runs.
inline bool await_wqe(const engine::cq_reader& reader, const engine::send_ring& ring,
                      uint16_t index, duration patience) noexcept {
    if (!ring.is_outstanding(index)) {
        return true;
    }
    const uint16_t distance = index - ring.tail();
    deadline limit(patience);
    unsigned seen = 0;
    do {
        for (const engine::cqe* entry; (entry = reader.look_ahead(seen)) != nullptr; ++seen) {
            if (!entry->is_send() || entry->qpn() != ring.qpn()) {
                continue;
            }
            if (entry->is_error() ||
                static_cast<uint16_t>(entry->wqe_index.host() - ring.tail()) >= distance) {
                return true;
            }
            limit = deadline(patience);
        }
    } while (limit.nap());
    return false;
}

} // namespace mlx4
