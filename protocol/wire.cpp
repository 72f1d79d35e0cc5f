// SPDX-License-Identifier: BSD-3-Clause
// Tells another version, a foreign address and a truncated one apart.
#include "protocol/wire.h"

#include "engine/error.h"

#include <cstdio>

namespace mlx4 {

const char* why_unreadable(const void* data, size_t length, size_t needed) noexcept {
    constexpr uint8_t number_bits = 0x0f;
    if (data == nullptr) {
        return "it is missing";
    }
    const uint8_t version = *static_cast<const uint8_t*>(data);
    if ((version & ~number_bits) != (wire_version & ~number_bits)) {
        return "it was not made by uct-mlx4";
    }
    if (version != wire_version) {
        thread_local char text[128];
        std::snprintf(text, sizeof text,
                      "it has protocol version %d and this uct-mlx4 has %d; use the same release "
                      "on every node",
                      version & number_bits, wire_version & number_bits);
        return text;
    }
    return length != 0 && length < needed ? "it is truncated" : nullptr;
}

void check_readable(const void* data, size_t length, size_t needed) {
    if (const char* why = why_unreadable(data, length, needed)) {
        fail(EPROTO, "cannot use the peer's address: %s", why);
    }
}

} // namespace mlx4
