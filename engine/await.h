// SPDX-License-Identifier: BSD-3-Clause
// Waits for one request without taking anything from the CQ, on either engine.
#pragma once

#include <cstdint>

namespace mlx4::engine {

// Whether the signalled request `index` is done, or the QP has failed, before `patience` runs out.
// Each of the QP's completions renews that.
template <typename Completion>
bool await_request(const auto& queue, uint32_t qpn, const auto& reader, uint16_t index,
                   auto patience) noexcept {
    const uint16_t distance = index - queue.tail();
    for (unsigned seen = 0; queue.is_outstanding(index);) {
        const auto found = reader.look_ahead(seen);
        if (!found) {
            if (!patience.nap()) {
                return false;
            }
            continue;
        }
        ++seen;
        if (const Completion entry = *found; entry.is_send() && entry.qpn() == qpn) {
            if (entry.is_error() ||
                static_cast<uint16_t>(entry.request_index() - queue.tail()) >= distance) {
                break;
            }
            patience.renew();
        }
    }
    return true;
}

} // namespace mlx4::engine
