// SPDX-License-Identifier: BSD-3-Clause
// A remote key, on the wire and as UCX hands it back to each operation. Both have the form that
// UCX's "ib" component gives them, so that one key serves our transports and stock's.
#pragma once

#include "abi/raw_ib.h"
#include "engine/endian.h"

namespace mlx4 {

constexpr uct_rkey_t rkey_of(be32 key) noexcept {
    return abi::raw::ib_no_atomic_key | key.host();
}

constexpr be32 key_of(uct_rkey_t rkey) noexcept {
    return be32(static_cast<uint32_t>(rkey));
}

} // namespace mlx4
