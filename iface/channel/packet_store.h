// SPDX-License-Identifier: BSD-3-Clause
// Where a channel's packets come from, and where they go once they are acknowledged or lost.
//
// A packet that goes inline needs no registered memory, so the protocol never waits for any.
#pragma once

#include "iface/channel/channel_client.h"

namespace mlx4 {

class packet_store {
public:
    // What a small or a zero-copy packet holds: an inline payload, or a header and the pieces.
    static constexpr unsigned small_room = 192;

    // `max_payload` is that of a large packet. Throws.
    packet_store(interface& iface, const datagram_queue& queue, channel_client& client,
                 unsigned max_payload, const channel_options& options);

    MLX4_INLINE buffer_pool<packet>& small() noexcept { return small_; }
    // For a message that cannot wait: this asks for memory even just after a refusal.
    packet* get_small_urgently() noexcept;
    // `pool` is packet::large or packet::zero_copy. Null if there is none just now.
    MLX4_INLINE packet* get_registered(packet::flag pool) noexcept {
        packet* item = registered(pool).get();
        if (item != nullptr) [[likely]] {
            item->flags = pool;
        }
        return item;
    }
    // Whether there is one of every kind. If not, the client hears when one is freed.
    bool has_packets() noexcept;

    // These call the packet's completion and free it, once the adapter has let go of it.
    MLX4_INLINE void on_acknowledged(packet& item) noexcept {
        if (item.flags == 0) [[likely]] {
            small_.put(item);
            return;
        }
        item.flags &= item.is(packet::reposted) ? UINT8_MAX : ~packet::gathered;
        finish(item, UCS_OK);
    }
    void finish(packet& item, ucs_status_t status) noexcept;
    // For a packet that was never sent.
    void release(packet& item) noexcept;

    // Finished packets that the adapter may still read, and those whose completions must wait for
    // one of them.
    const fifo<packet>& draining() const noexcept { return draining_; }
    // Call it after a send's CQE.
    void release_drained() noexcept;
    // The adapter has failed, or its QP is about to be destroyed.
    void stop_waiting_for_adapter() noexcept { waits_for_adapter_ = false; }

private:
    MLX4_INLINE buffer_pool<packet>& registered(packet::flag pool) noexcept {
        return pool == packet::large ? *large_ : *zero_copy_;
    }
    bool is_with_adapter(const packet& item) const noexcept;
    void complete(packet& item) noexcept;

    buffer_pool<packet> small_;
    std::optional<buffer_pool<packet>> large_;
    std::optional<buffer_pool<packet>> zero_copy_;
    fifo<packet> draining_;
    const datagram_queue& queue_;
    channel_client& client_;
    bool waits_for_adapter_ = true;
    bool client_awaits_packet_ = false;
};

} // namespace mlx4
