// SPDX-License-Identifier: BSD-3-Clause
// The causes of a failed request, by the numbers that Mellanox's adapters give them.
#pragma once

#include <cstdint>
#include <string>

namespace mlx4::engine {

enum class syndrome : uint8_t {
    local_length = 0x01,
    local_operation = 0x02,
    local_protection = 0x04,
    flushed = 0x05,
    window_bind = 0x06,
    bad_response = 0x10,
    local_access = 0x11,
    remote_invalid_request = 0x12,
    remote_access = 0x13,
    remote_operation = 0x14,
    retries_exhausted = 0x15,
    rnr_retries_exhausted = 0x16,
    remote_abort = 0x22,
};

const char* name_of(syndrome cause) noexcept;

// Adds to a description what to check, where the syndrome points at something.
std::string with_advice(const std::string& description, syndrome cause);

} // namespace mlx4::engine
