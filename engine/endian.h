// SPDX-License-Identifier: BSD-3-Clause
// Byte order as a type: a field of the adapter's cannot be read or written without converting it.
#pragma once

#include <array>
#include <bit>
#include <concepts>
#include <cstdint>

namespace mlx4 {

template <std::unsigned_integral T>
constexpr T swap_if_little_endian(T value) noexcept {
    if constexpr (std::endian::native == std::endian::big || sizeof(T) == 1) {
        return value;
    } else if constexpr (sizeof(T) == 2) {
        return __builtin_bswap16(value);
    } else if constexpr (sizeof(T) == 4) {
        return __builtin_bswap32(value);
    } else {
        return __builtin_bswap64(value);
    }
}

template <std::unsigned_integral T>
class be {
public:
    be() = default;
    constexpr explicit be(T host) noexcept : raw_(swap_if_little_endian(host)) {}

    static constexpr be from_raw(T raw) noexcept { return std::bit_cast<be>(raw); }

    // The value whose first or last byte in memory is `byte`, and whose others are 0.
    static constexpr be from_first_byte(uint8_t byte) noexcept {
        return from_raw(std::endian::native == std::endian::little ? byte : T{byte} << top_shift);
    }
    static constexpr be from_last_byte(uint8_t byte) noexcept {
        return from_raw(std::endian::native == std::endian::little ? T{byte} << top_shift : byte);
    }

    constexpr T host() const noexcept { return swap_if_little_endian(raw_); }
    constexpr T raw() const noexcept { return raw_; }

    // Bitwise operations do not care about byte order, so they need no conversion.
    constexpr be operator|(be other) const noexcept { return from_raw(raw_ | other.raw_); }
    constexpr be operator&(be other) const noexcept { return from_raw(raw_ & other.raw_); }
    constexpr bool operator==(const be&) const noexcept = default;

private:
    static constexpr unsigned top_shift = 8 * (sizeof(T) - 1);

    T raw_;
};

using be16 = be<uint16_t>;
using be32 = be<uint32_t>;
using be64 = be<uint64_t>;

// QP numbers and PSNs, where an address has no room for a fourth byte.
class be24 {
public:
    be24() = default;
    constexpr explicit be24(uint32_t host) noexcept
        : bytes_{static_cast<uint8_t>(host >> 16), static_cast<uint8_t>(host >> 8),
                 static_cast<uint8_t>(host)} {}
    constexpr uint32_t host() const noexcept {
        return bytes_[0] << 16 | bytes_[1] << 8 | bytes_[2];
    }

private:
    std::array<uint8_t, 3> bytes_;
};

// The bytes of two neighbouring words, for one load, store or comparison of both.
constexpr uint64_t as_word(be32 first, be32 second) noexcept {
    constexpr bool is_little = std::endian::native == std::endian::little;
    return uint64_t{(is_little ? second : first).raw()} << 32 | (is_little ? first : second).raw();
}

} // namespace mlx4
