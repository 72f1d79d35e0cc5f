// SPDX-License-Identifier: BSD-3-Clause
// How the operations put their bytes into a WQE, and check what the caller gave.
#pragma once

#include "ep/iov.h"
#include "ep/reliable/send_path.h"
#include "md/remote_key.h"

namespace mlx4::operation {

using engine::opcode;

inline constexpr unsigned after_control = engine::remote_offset;
inline constexpr unsigned after_remote = engine::atomic_offset;

// Posts `Written` bytes that are in place and `length` more inline, as one chunk or two.
template <unsigned Offset, unsigned Written>
MLX4_INLINE void post_inline(const auto& slot, const void* data, unsigned length,
                             const wqe_plan& plan) noexcept {
    // The same twice, since the compiler makes the first much shorter.
    if (engine::is_one_or_two_words(length)) [[likely]] { // NOLINT(bugprone-branch-clone)
        slot.post(engine::write_inline_one_chunk(slot.wqe, Offset, Written, data, length), 1, plan);
    } else if (length <= engine::inline_capacity(Offset, engine::wqe_chunk) - Written) {
        slot.post(engine::write_inline_one_chunk(slot.wqe, Offset, Written, data, length), 1, plan);
    } else {
        slot.post(engine::write_inline_two_chunks<Offset, Written>(slot.wqe, data, length), 2,
                  plan);
    }
}

// Posts bytes that lie in the next free send buffer: inline if they fit, which leaves the buffer
// free and saves the adapter a read.
template <unsigned Offset>
MLX4_INLINE void post_from_buffer(const auto& slot, const std::byte* data, unsigned length,
                                  wqe_plan plan) noexcept {
    using engine::inline_capacity;
    if (length <= inline_capacity(Offset, engine::wqe_chunk)) [[likely]] {
        slot.post(engine::write_inline_chunks<Offset, 1>(slot.wqe, data, length), 1, plan);
    } else if (length <= inline_capacity(Offset, 2 * engine::wqe_chunk)) {
        slot.post(engine::write_inline_chunks<Offset, 2>(slot.wqe, data, length), 2, plan);
    } else if (length <= inline_capacity(Offset, 3 * engine::wqe_chunk)) {
        slot.post(engine::write_inline_chunks<Offset, 3>(slot.wqe, data, length), 3, plan);
    } else if (length <= inline_capacity(Offset, wqe_stride)) {
        slot.post(engine::write_inline_chunks<Offset, 4>(slot.wqe, data, length), 4, plan);
    } else {
        plan.buffer = &slot.iface.tx().take_buffer();
        plan.buffer->begin(slot.ep, tx_op::role::plain, nullptr);
        engine::write_data(engine::segment_at<engine::data_seg>(slot.wqe, Offset), data, length,
                           plan.buffer->lkey);
        slot.post(Offset / engine::wqe_unit + 1, 1, plan);
    }
}

// Writes a segment for each piece that is not empty, from unit `first` on, and posts the WQE.
// Backwards, so that the word that opens the second chunk comes last.
MLX4_INLINE void post_pieces(const auto& slot, unsigned first, iov_list list,
                             const wqe_plan& plan) noexcept {
    auto* segments = reinterpret_cast<engine::data_seg*>(slot.wqe);
    const auto write = [&](unsigned unit, const uct_iov_t& piece) {
        engine::write_data(segments[unit], piece.buffer, length_of(piece),
                           local_key_of(piece.memh));
    };
    if (list.size() == 1 && length_of(list[0]) > 0) [[likely]] {
        write(first, list[0]);
        slot.post(first + 1, 1, plan);
        return;
    }
    unsigned end = first + std::ranges::count_if(
                               list, [](const uct_iov_t& piece) { return length_of(piece) > 0; });
    for (size_t i = list.size(), unit = end; i-- > 0;) {
        if (length_of(list[i]) > 0) {
            write(--unit, list[i]);
        }
    }
    if (end == 1) { // a WQE of one unit must not be pushed
        engine::write_data(segments[end++], nullptr, 0, be32(0));
    }
    slot.post(end, chunks_for(end), plan);
}

MLX4_INLINE tx_op& begin_zcopy(const auto& slot, uct_completion_t* completion) noexcept {
    tx_op& op = slot.iface.tx().records().take();
    op.begin(slot.ep, tx_op::role::plain, completion);
    return op;
}

MLX4_INLINE ucs_status_t check_length(const auto& verdict, size_t length, size_t limit) noexcept {
    return length <= limit ? UCS_OK : verdict.refuse("length", length, limit);
}

MLX4_INLINE ucs_status_t check_iov(const auto& verdict, iov_list list, size_t limit) noexcept {
    if (list.size() > reliable_iface::max_iov) {
        return verdict.refuse("iov count", list.size(), reliable_iface::max_iov);
    }
    return check_length(verdict, length_of(list), limit);
}

} // namespace mlx4::operation
