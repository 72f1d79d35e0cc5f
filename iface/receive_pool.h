// SPDX-License-Identifier: BSD-3-Clause
// Receive buffers, laid out so that a handler may keep one and release it later.
//
//   | receive_buffer | releaser, user's headroom | payload |
//                       | transport's prefix     |            the two overlap
#pragma once

#include "iface/buffer_pool.h"
#include "iface/interface.h"

namespace mlx4 {

struct receive_buffer : pool_element<receive_buffer> {
    // What is needed to deliver the message later.
    uint32_t sequence;
    uint32_t length;
    uint8_t kind;
};

struct receive_layout {
    // Throws if the user asked for an alignment that is not valid.
    receive_layout(const uct_iface_params_t& params, size_t prefix, size_t payload);
    // For buffers that no handler may keep, and that so need no headroom.
    static receive_layout never_kept(uct_iface_params_t params, size_t payload);

    bool may_be_kept = true;
    size_t headroom;
    size_t payload_offset;
    size_t payload_size;
    abi::rx_alignment alignment;
};

class receive_pool : uct_recv_desc_t, public buffer_pool<receive_buffer> {
public:
    // A release takes `lock`, if one is given, and raises the interface's signal if a buffer was
    // missed. An SRQ's pool gives `srq_stock`: how many buffers it would like from the start.
    receive_pool(interface& iface, const receive_layout& layout, unsigned first_count,
                 unsigned max_count, abi::async_context* lock,
                 std::optional<unsigned> srq_stock = std::nullopt);

    MLX4_INLINE std::byte* payload_of(receive_buffer& buffer) const noexcept {
        return reinterpret_cast<std::byte*>(&buffer) + payload_offset_;
    }
    MLX4_INLINE receive_buffer& buffer_of(void* payload) const noexcept {
        return *reinterpret_cast<receive_buffer*>(static_cast<std::byte*>(payload) -
                                                  payload_offset_);
    }

    // Null if the user holds all that the pool may have, or if it cannot grow just now.
    receive_buffer* get_or_wait() noexcept {
        receive_buffer* buffer = get();
        missed_ |= buffer == nullptr;
        return buffer;
    }

    // The flags for a handler. Without UCT_CB_PARAM_FLAG_DESC it has to copy what it wants to keep,
    // so that unexpected messages cannot take the buffers that later ones need.
    MLX4_INLINE unsigned am_flags() const noexcept { return am_flags_; }
    // Call it after taking buffers for posting: it sets one aside to replace the next that is kept.
    void update_am_flags() noexcept;

    // After a handler answered UCS_INPROGRESS.
    void leave_with_user(void* payload) noexcept {
        abi::set_releaser(payload, headroom_, *this);
        ++kept_;
    }

private:
    static void release(uct_recv_desc_t* self, void* descriptor) noexcept;

    size_t headroom_;
    size_t payload_offset_;
    unsigned am_flags_ = 0;
    unsigned kept_ = 0;
    unsigned most_kept_;
    abi::async_context* lock_;
    attention& attention_;
    bool missed_ = false; // somebody wanted a buffer and got none
};

} // namespace mlx4
