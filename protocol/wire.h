// SPDX-License-Identifier: BSD-3-Clause
// What addresses and packets have in common: a version in front, and no alignment.
#pragma once

#include <cstdint>
#include <cstring>
#include <optional>
#include <span>
#include <type_traits>

namespace mlx4 {

// The first byte of everything that goes to a peer. Its upper half marks it as ours.
inline constexpr uint8_t wire_version = 0xc5;

// With no padding there are no undefined bytes to leak, and every field is in network order.
template <typename T>
concept wire_format = std::has_unique_object_representations_v<T>;

// How much of an address is sent: all, unless it ends in padding.
template <wire_format T>
inline constexpr size_t wire_size = sizeof(T);

template <wire_format T>
std::optional<T> read_wire(std::span<const std::byte> bytes) noexcept {
    if (bytes.size() < sizeof(T)) {
        return std::nullopt;
    }
    T value;
    std::memcpy(static_cast<void*>(&value), bytes.data(), sizeof value);
    return value;
}

template <wire_format T>
std::span<const std::byte> bytes_of(const T& value) noexcept {
    return std::as_bytes(std::span(&value, 1));
}

template <wire_format T>
void store_at(std::byte* place, T value) noexcept {
    std::memcpy(place, &value, sizeof value);
}

// Null if what starts at `data` can be read as `needed` bytes of this version, else why not.
// Before 1.15 UCX does not tell an address's length: pass 0 then.
const char* why_unreadable(const void* data, size_t length, size_t needed) noexcept;

// Throws EPROTO for an address that cannot be read.
void check_readable(const void* data, size_t length, size_t needed);

template <wire_format T>
T read_address(const void* data, size_t length) {
    check_readable(data, length, wire_size<T>);
    T address{};
    std::memcpy(static_cast<void*>(&address), data, wire_size<T>);
    return address;
}

} // namespace mlx4
