// SPDX-License-Identifier: BSD-3-Clause
// A numbered packet, from when it is sent until it is acknowledged.
#pragma once

#include "engine/engine.h"
#include "iface/buffer_pool.h"
#include "protocol/channel/wire.h"

namespace mlx4 {

class link_user;

struct alignas(16) packet : pool_element<packet> {
    static constexpr unsigned max_pieces = 4;

    // A packet with no flag is inline, and nobody hears of its end.
    enum flag : uint8_t {
        large = 1,        // from the pool of registered packets that hold a whole MTU
        zero_copy = 2,    // from the pool of registered packets that hold a header and `pieces`
        gathered = 4,     // the adapter fetches it, since it does not fit into a WQE
        only_flushes = 8, // its loss is no loss of data
        completes = 16,   // it may have a `completion`
        posted = 32,      // it is gathered, and has been given to the adapter
        reposted = 64, // more than once, so its acknowledgement may come before the adapter is done
    };

    bool is(flag which) const noexcept { return (flags & which) != 0; }

    uint32_t sequence;
    link_user* owner; // null if nobody waits for it
    uct_completion_t* completion;
    uint32_t last_post; // if it is gathered: the adapter may read it until this post is done
    uint16_t length;    // of `payload`
    uint8_t kind;       // with packet_kind::wants_ack
    uint8_t pieces;     // of the user's own memory, sent after `payload`
    uint8_t flags;
    ucs_status_t status; // for `completion`

    alignas(16) packet_header header;

    std::byte* payload() noexcept { return reinterpret_cast<std::byte*>(this + 1); }

    // They lie behind the payload.
    engine::local_buffer* user_pieces() noexcept {
        constexpr size_t word = alignof(engine::local_buffer);
        return reinterpret_cast<engine::local_buffer*>(payload() +
                                                       (length + word - 1) / word * word);
    }
};

} // namespace mlx4
