// SPDX-License-Identifier: BSD-3-Clause
// Writes the segments of a send WQE in the order that the adapter's prefetch demands.
//
// Rule: the adapter takes a chunk for valid as soon as its first word is no stamp, so in every
// chunk after the first that word, always a length, is written last.
#pragma once

#include "engine/barrier.h"
#include "engine/copy.h"
#include "engine/native/wqe.h"

#include <algorithm>
#include <cstring>

namespace mlx4::engine {

template <typename Segment>
MLX4_INLINE Segment& segment_at(std::byte* wqe, size_t offset) noexcept {
    return *reinterpret_cast<Segment*>(wqe + offset);
}

MLX4_INLINE void close_inline(std::byte* segment, unsigned length) noexcept {
    order_dma_writes();
    store_once(segment_at<be32>(segment, 0), be32(inline_flag | length));
}

MLX4_INLINE void write_data(data_seg& segment, const void* address, uint32_t length,
                            be32 lkey) noexcept {
    segment.lkey = lkey;
    segment.address = be64(reinterpret_cast<uintptr_t>(address));
    order_dma_writes();
    // The adapter may read a length of 0 as 2 GiB; an empty inline segment is safe.
    store_once(segment.length, be32(length != 0 ? length : inline_flag));
}

// A put, get or atomic has these segments at fixed offsets, all within its first chunk.
inline constexpr unsigned remote_offset = sizeof(ctrl_seg);
inline constexpr unsigned atomic_offset = remote_offset + sizeof(remote_seg);
inline constexpr unsigned atomic_masks_offset = atomic_offset + sizeof(atomic_seg);
// A datagram's payload begins its second chunk.
inline constexpr unsigned datagram_offset = sizeof(ctrl_seg) + sizeof(datagram_seg);
static_assert(atomic_masks_offset + sizeof(atomic_mask_seg) <= wqe_chunk);

MLX4_INLINE void write_remote(std::byte* wqe, uint64_t address, be32 rkey) noexcept {
    segment_at<remote_seg>(wqe, remote_offset) = {be64(address), rkey, be32(0)};
}

MLX4_INLINE void write_atomic(std::byte* wqe, uint64_t swap_add, uint64_t compare) noexcept {
    segment_at<atomic_seg>(wqe, atomic_offset) = {be64(swap_add), be64(compare)};
}

// Only a masked compare-swap has this segment.
MLX4_INLINE void write_atomic_masks(std::byte* wqe, uint64_t swap_mask,
                                    uint64_t compare_mask) noexcept {
    segment_at<atomic_mask_seg>(wqe, atomic_masks_offset) = {be64(swap_mask), be64(compare_mask)};
}

// Inline data that ends in the chunk in which it starts. The caller has written the first
// `written` bytes. Returns the WQE's length in units.
MLX4_INLINE unsigned write_inline_one_chunk(std::byte* wqe, unsigned offset, unsigned written,
                                            const void* data, unsigned length) noexcept {
    copy_short(wqe + offset + inline_header + written, data, length);
    if (offset < wqe_chunk) {
        // The first chunk is covered by the owner bit, so two cheaper stores will do.
        segment_at<be32>(wqe, offset) = be32(inline_flag);
        wqe[offset + inline_header - 1] = static_cast<std::byte>(written + length);
    } else {
        close_inline(wqe + offset, written + length);
    }
    return (offset + inline_header + written + length + wqe_unit - 1) / wqe_unit;
}

// The same for data that is known to fill the first chunk and to end in the second.
template <unsigned Offset, unsigned Written>
MLX4_INLINE unsigned write_inline_two_chunks(std::byte* wqe, const void* data,
                                             unsigned length) noexcept {
    constexpr unsigned first = inline_capacity(Offset, wqe_chunk);
    constexpr unsigned taken = first - Written;
    const auto* from = static_cast<const std::byte*>(data);
    std::memcpy(wqe + Offset + inline_header + Written, from, taken);
    segment_at<be32>(wqe, Offset) = be32(inline_flag | first);
    return write_inline_one_chunk(wqe, wqe_chunk, 0, from + taken, length - taken);
}

// Inline data that is known to end in chunk number `Chunks`. Whole chunks are read from `data`.
template <unsigned Offset, unsigned Chunks>
MLX4_INLINE unsigned write_inline_chunks(std::byte* wqe, const std::byte* data,
                                         unsigned length) noexcept {
    constexpr unsigned room = wqe_chunk - Offset % wqe_chunk - inline_header;
    std::memcpy(wqe + Offset + inline_header, data, room);
    if constexpr (Offset / wqe_chunk + 1 == Chunks) {
        close_inline(wqe + Offset, length);
        return units_for(Offset + inline_header + length);
    } else {
        close_inline(wqe + Offset, room);
        return write_inline_chunks<Offset + inline_header + room, Chunks>(wqe, data + room,
                                                                          length - room);
    }
}

// Inline data of any length, from any number of pieces.
class inline_writer {
public:
    inline_writer(std::byte* wqe, unsigned offset) noexcept : wqe_(wqe), segment_(offset) {}

    void append(const void* data, size_t length) noexcept {
        const auto* from = static_cast<const std::byte*>(data);
        while (length > 0) {
            const unsigned end = segment_ + inline_header + filled_;
            const unsigned room = wqe_chunk - segment_ % wqe_chunk - inline_header - filled_;
            const unsigned step = std::min<size_t>(length, room);
            copy_short(wqe_ + end, from, step);
            from += step;
            length -= step;
            filled_ += step;
            if (step == room) {
                close_inline(wqe_ + segment_, filled_);
                segment_ = end + step;
                filled_ = 0;
            }
        }
    }

    // Returns the WQE's length in units.
    unsigned finish() noexcept {
        if (filled_ == 0) {
            return units_for(segment_);
        }
        close_inline(wqe_ + segment_, filled_);
        return units_for(segment_ + inline_header + filled_);
    }

private:
    std::byte* wqe_;
    unsigned segment_; // the offset of the open segment's header
    unsigned filled_ = 0;
};

} // namespace mlx4::engine
