// SPDX-License-Identifier: BSD-3-Clause
// The record of an operation that has something to do when its request completes.
#pragma once

#include "iface/buffer_pool.h"

namespace mlx4 {

// Its payload lies behind it.
struct alignas(64) tx_op : pool_element<tx_op> {
    enum class role : uint8_t {
        plain,
        flush, // has no request of its own, but waits for the one before it
        // These hand a result over.
        unpack,
        fetch64,
        fetch32,
    };

    uint16_t index; // of its request
    role then;
    bool is_buffer;        // from the pool of send buffers, not that of small records
    const uct_ep_t* owner; // null once the endpoint is destroyed
    uct_completion_t* completion;
    uct_unpack_callback_t unpack;
    void* target;   // the callback's argument, or where a fetched value goes
    uint32_t value; // the length to unpack, or the shift of a 32-bit value in its word
    std::array<uint32_t, 3> zeros; // a write to an eager ring starts with the last of them

    MLX4_INLINE void begin(const uct_ep_t& sender, role what, uct_completion_t* done) noexcept {
        then = what;
        owner = &sender;
        completion = done;
    }

    std::byte* payload() noexcept { return reinterpret_cast<std::byte*>(this + 1); }
};

static_assert(sizeof(tx_op) == 64);

} // namespace mlx4
