// SPDX-License-Identifier: BSD-3-Clause
// Receive buffers, laid out so that a handler may keep one and release it later.
//
//   | receive_buffer | releaser, user's headroom | payload |
//                       | transport's prefix     |            the two overlap
#pragma once

#include "abi/iface.h"
#include "iface/attention.h"
#include "iface/buffer_pool.h"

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

    size_t headroom;
    size_t payload_offset;
    size_t payload_size;
    abi::rx_alignment alignment;
};

class receive_pool : uct_recv_desc_t, public buffer_pool<receive_buffer> {
public:
    // A release takes `lock`, if one is given, and raises `signal` if a buffer was missed.
    receive_pool(const device& adapter, const receive_layout& layout, unsigned first_count,
                 unsigned max_count, abi::async_context* lock, attention& signal);

    MLX4_INLINE std::byte* payload_of(receive_buffer& buffer) const noexcept {
        return reinterpret_cast<std::byte*>(&buffer) + payload_offset_;
    }
    MLX4_INLINE receive_buffer& buffer_of(void* payload) const noexcept {
        return *reinterpret_cast<receive_buffer*>(static_cast<std::byte*>(payload) -
                                                  payload_offset_);
    }

    // Null if the user holds all that the pool may have.
    receive_buffer* get_or_wait() noexcept {
        receive_buffer* buffer = get();
        missed_ |= buffer == nullptr;
        return buffer;
    }

    // After a handler answered UCS_INPROGRESS.
    void leave_with_user(void* payload) noexcept { abi::set_releaser(payload, headroom_, *this); }

private:
    static void release(uct_recv_desc_t* self, void* descriptor) noexcept;

    size_t headroom_;
    size_t payload_offset_;
    abi::async_context* lock_;
    attention& attention_;
    bool missed_ = false;
};

} // namespace mlx4
