// SPDX-License-Identifier: BSD-3-Clause
// A remote key on the wire, and as UCX hands it back to each operation.
#pragma once

#include "abi/ucx.h"
#include "engine/endian.h"
#include "protocol/wire.h"

#include <array>

namespace mlx4 {

struct packed_key {
    uint8_t version = wire_version;
    std::array<uint8_t, 3> reserved{};
    be32 key{0};
};

// A uct_rkey_t holds the key in the adapter's byte order, ready to be stored in a WQE.
constexpr be32 key_of(uct_rkey_t rkey) noexcept {
    return be32::from_raw(static_cast<uint32_t>(rkey));
}

inline ucs_status_t unpack_key(const void* packed, uct_rkey_t& rkey) noexcept {
    if (const char* why = why_unreadable(packed, 0, sizeof(packed_key))) {
        ucs_error("mlx4: cannot use a remote key: %s", why);
        return UCS_ERR_INVALID_PARAM;
    }
    const std::span bytes(static_cast<const std::byte*>(packed), sizeof(packed_key));
    rkey = read_wire<packed_key>(bytes)->key.raw();
    return UCS_OK;
}

} // namespace mlx4
