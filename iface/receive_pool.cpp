// SPDX-License-Identifier: BSD-3-Clause
// Places a receive buffer's payload, and takes kept buffers back.
#include "iface/receive_pool.h"

#include <algorithm>
#include <mutex>

namespace mlx4 {
namespace {

constexpr size_t word = alignof(receive_buffer);

// How many buffers handlers may keep pinned, unless the user has set a limit.
unsigned most_kept_of(const receive_layout& layout, unsigned max_count) noexcept {
    constexpr size_t most_bytes = 1 << 20;
    if (!layout.may_be_kept) {
        return 0;
    }
    return max_count != UINT_MAX ? max_count
                                 : std::clamp<size_t>(most_bytes / layout.payload_size, 1, 256);
}

pool_geometry geometry_of(const receive_layout& layout, unsigned first_count,
                          std::optional<unsigned> srq_stock, unsigned max_count, interface& iface) {
    constexpr size_t bytes_at_a_time = 256 << 10; // to replace buffers that handlers keep
    return {.name = "receive buffers",
            .element_size = layout.payload_offset + layout.payload_size,
            .alignment = std::max(layout.alignment.alignment, word),
            .align_offset = layout.alignment.offset,
            .first_count = first_count,
            .first_wish = srq_stock.value_or(0) + 1,
            .max_growth = static_cast<unsigned>(
                std::clamp<size_t>(bytes_at_a_time / layout.payload_size, 1, 256)),
            // An SRQ's pool grows by itself only to replace kept buffers, which are few.
            .rounds_up_growth = !srq_stock,
            .max_count = max_count,
            .refusals = &iface.counters().refused_registrations,
            .methods = iface.alloc_methods()};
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

receive_layout receive_layout::never_kept(uct_iface_params_t params, size_t payload) {
    params.rx_headroom = 0;
    receive_layout layout(params, 0, payload);
    layout.may_be_kept = false;
    return layout;
}

receive_pool::receive_pool(interface& iface, const receive_layout& layout, unsigned first_count,
                           unsigned max_count, abi::async_context* lock,
                           std::optional<unsigned> srq_stock)
    : uct_recv_desc_t{release},
      buffer_pool(iface.adapter(),
                  geometry_of(layout, first_count + 1, srq_stock, max_count, iface)),
      headroom_(layout.headroom), payload_offset_(layout.payload_offset),
      most_kept_(most_kept_of(layout, max_count)), lock_(lock), attention_(iface.signal()) {}

// At the user's own limit a kept buffer is not replaced, which stops the senders, as with stock.
void receive_pool::update_am_flags() noexcept {
    const bool may_keep = kept_ < most_kept_ && (ensure_free() || is_at_limit());
    am_flags_ = may_keep ? UCT_CB_PARAM_FLAG_DESC : 0;
}

void receive_pool::release(uct_recv_desc_t* self, void* descriptor) noexcept {
    auto& pool = *static_cast<receive_pool*>(self);
    std::unique_lock<abi::async_context> guard;
    if (pool.lock_ != nullptr) {
        guard = std::unique_lock(*pool.lock_);
    }
    pool.put(pool.buffer_of(static_cast<std::byte*>(descriptor) + pool.headroom_));
    --pool.kept_;
    pool.am_flags_ = UCT_CB_PARAM_FLAG_DESC;
    if (pool.missed_) [[unlikely]] {
        pool.missed_ = false;
        pool.attention_.raise();
    }
}

} // namespace mlx4
