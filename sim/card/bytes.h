// SPDX-License-Identifier: BSD-3-Clause
// Reads and writes the big-endian fields of queues and packets.
#pragma once

#include <cstddef>
#include <cstdint>

namespace mlx4sim {

template <class T>
T load_be(const uint8_t* at) {
    uint64_t value = 0;
    for (size_t byte = 0; byte < sizeof(T); ++byte) {
        value = value << 8U | at[byte];
    }
    return static_cast<T>(value);
}

inline uint16_t be16(const uint8_t* at) {
    return load_be<uint16_t>(at);
}
inline uint32_t be32(const uint8_t* at) {
    return load_be<uint32_t>(at);
}
inline uint64_t be64(const uint8_t* at) {
    return load_be<uint64_t>(at);
}

inline void put_be16(uint8_t* at, uint32_t value) {
    at[0] = static_cast<uint8_t>(value >> 8U);
    at[1] = static_cast<uint8_t>(value);
}

inline void put_be32(uint8_t* at, uint32_t value) {
    put_be16(at, value >> 16U);
    put_be16(at + 2, value);
}

inline void put_be64(uint8_t* at, uint64_t value) {
    put_be32(at, static_cast<uint32_t>(value >> 32U));
    put_be32(at + 4, static_cast<uint32_t>(value));
}

constexpr uint64_t round_up(uint64_t value, uint64_t unit) {
    return (value + unit - 1) / unit * unit;
}

} // namespace mlx4sim
