// SPDX-License-Identifier: BSD-3-Clause
// Places a receive buffer's payload, and takes kept buffers back.
#include "iface/receive_pool.h"

#include <algorithm>
#include <mutex>

namespace mlx4 {
namespace {

constexpr size_t word = alignof(receive_buffer);

pool_geometry geometry_of(const receive_layout& layout, unsigned first_count, unsigned max_count) {
    return {.name = "receive buffers",
            .element_size = layout.payload_offset + layout.payload_size,
            .alignment = std::max(layout.alignment.alignment, word),
            .align_offset = layout.alignment.offset,
            .first_count = first_count,
            .max_count = max_count};
}

} // namespace

receive_layout::receive_layout(const uct_iface_params_t& params, size_t prefix, size_t payload)
    : headroom(abi::iface_params(params).rx_headroom),
      payload_offset(sizeof(receive_buffer) + std::max(prefix, abi::recv_desc_size + headroom)),
      payload_size(payload), alignment(abi::am_alignment(params, payload_offset + payload,
                                                         payload_offset, payload_offset)) {
    // Whatever offset the user wants aligned, our own header must stay on a word.
    const size_t padding = (word - alignment.offset % word) % word;
    payload_offset += padding;
    alignment.offset += padding;
}

receive_pool::receive_pool(const device& adapter, const receive_layout& layout,
                           unsigned first_count, unsigned max_count, abi::async_context* lock,
                           attention& signal)
    : uct_recv_desc_t{release}, buffer_pool(adapter, geometry_of(layout, first_count, max_count)),
      headroom_(layout.headroom), payload_offset_(layout.payload_offset), lock_(lock),
      attention_(signal) {}

void receive_pool::release(uct_recv_desc_t* self, void* descriptor) noexcept {
    auto& pool = *static_cast<receive_pool*>(self);
    std::unique_lock<abi::async_context> guard;
    if (pool.lock_ != nullptr) {
        guard = std::unique_lock(*pool.lock_);
    }
    pool.put(pool.buffer_of(static_cast<std::byte*>(descriptor) + pool.headroom_));
    if (pool.missed_) [[unlikely]] {
        pool.missed_ = false;
        pool.attention_.raise();
    }
}

} // namespace mlx4
