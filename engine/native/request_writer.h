// SPDX-License-Identifier: BSD-3-Clause
// The operations that a send queue carries, and how each is written as a WQE.
//
// A request is written in two steps. A request_writer writes what the operation says, and then
// calls `post` with the request's shape; `post` hands that to a request_queue. It is a callback so
// that each length of WQE gets a copy of the posting code, with that length as a constant.
#pragma once

#include "engine/native/request_parts.h"

#include <span>

namespace mlx4::engine {

class request_writer {
public:
    MLX4_INLINE explicit request_writer(std::byte* wqe) noexcept : wqe_(wqe) {}

    // A write or a read begins with this, and a datagram with the next.
    MLX4_INLINE void set_remote(remote_buffer target) const noexcept {
        write_remote(wqe_, target.address, target.key);
    }
    MLX4_INLINE void set_destination(const datagram_address& to) const noexcept {
        segment_at<datagram_seg>(wqe_, sizeof(ctrl_seg)) = to.segment_;
    }

    // Completes after all before it, and sends nothing.
    request_shape nop() const noexcept {
        std::fill_n(wqe_ + remote_offset, wqe_chunk - remote_offset, std::byte{0});
        return {opcode::nop, 1, 1};
    }
    // Needs no key, but does need the peer's acknowledgement.
    request_shape empty_write() const noexcept {
        nop();
        return {opcode::write, atomic_offset / wqe_unit, 1};
    }

    // Inline, up to max_short_send or max_short_write.
    template <transfer Kind>
    MLX4_INLINE void copy(const void* data, unsigned length, auto&& post) const noexcept {
        copy_behind<Kind, 0>(data, length, post);
    }
    // The same for a few bytes whose number is known at compile time.
    template <transfer Kind>
    MLX4_INLINE request_shape copy_fixed(const auto& bytes) const noexcept {
        constexpr unsigned offset = payload_offset(Kind);
        constexpr unsigned length =
            std::is_empty_v<std::remove_cvref_t<decltype(bytes)>> ? 0 : sizeof bytes;
        static_assert(length <= inline_capacity(offset, wqe_chunk));
        segment_at<be32>(wqe_, offset) = be32(inline_flag | length);
        std::memcpy(wqe_ + offset + inline_header, &bytes, length);
        return {opcode_of(Kind), units_for(offset + inline_header + length), 1};
    }
    // A send of one word and such bytes.
    MLX4_INLINE void send_short(uint64_t first, const void* rest, unsigned length,
                                auto&& post) const noexcept {
        std::memcpy(wqe_ + remote_offset + inline_header, &first, sizeof first);
        copy_behind<transfer::send, sizeof first>(rest, length, post);
    }

    // Padded data goes inline if it fits, which saves the adapter a read. Otherwise it must lie in
    // registered memory: `keep` is called, and returns the key of that.
    template <transfer Kind>
    MLX4_INLINE void copy_or_refer(const std::byte* data, unsigned length, auto&& keep,
                                   auto&& post) const noexcept {
        constexpr unsigned offset = payload_offset(Kind);
        constexpr auto op = opcode_of(Kind);
        if (length <= inline_capacity(offset, wqe_chunk)) [[likely]] {
            post(request_shape(op, write_inline_chunks<offset, 1>(wqe_, data, length), 1));
        } else if (length <= inline_capacity(offset, 2 * wqe_chunk)) {
            post(request_shape(op, write_inline_chunks<offset, 2>(wqe_, data, length), 2));
        } else if (length <= inline_capacity(offset, 3 * wqe_chunk)) {
            post(request_shape(op, write_inline_chunks<offset, 3>(wqe_, data, length), 3));
        } else if (length <= inline_capacity(offset, request_stride)) {
            post(request_shape(op, write_inline_chunks<offset, 4>(wqe_, data, length), 4));
        } else {
            write_data(segment_at<data_seg>(wqe_, offset), data, length, keep());
            post(request_shape(op, offset / wqe_unit + 1, 1));
        }
    }

    // An inline write of four zeros, one word, at most `Longest` bytes padded to whole words, and a
    // last word. `write_last` gets the end of that word's place. It is the eager ring's format.
    template <unsigned Longest>
    MLX4_INLINE void write_framed(uint64_t first, const void* rest, unsigned length,
                                  auto&& write_last, auto&& post) const noexcept;

    // Gathers from registered memory, or for a read scatters. `head` comes first, and may be empty.
    // `piece(i)` returns each of the `count` local_buffers that follow; they may be empty too.
    template <transfer Kind>
    MLX4_INLINE void refer(local_buffer head, size_t count, auto&& length_of, auto&& piece,
                           auto&& post) const noexcept;
    template <transfer Kind>
    MLX4_INLINE void refer(local_buffer only, auto&& post) const noexcept {
        constexpr unsigned offset = payload_offset(Kind);
        write_data(segment_at<data_seg>(wqe_, offset), only.address, only.length, only.key);
        post(request_shape(opcode_of(Kind), offset / wqe_unit + (only.length > 0), 1));
    }

    // The previous value of the aligned word arrives in the 8 bytes at `result`.
    MLX4_INLINE void atomic(atomic_operation wanted, remote_buffer target, void* result,
                            be32 result_key, auto&& post) const noexcept;

    // A datagram of at most max_short_datagram bytes: `write_head` gets the place of the first
    // `Head`, and `rest` follows.
    template <unsigned Head>
    MLX4_INLINE request_shape short_datagram(auto&& write_head, const void* rest,
                                             unsigned length) const noexcept {
        write_head(wqe_ + datagram_offset + inline_header);
        return {opcode::send, write_inline_one_chunk(wqe_, datagram_offset, Head, rest, length), 2};
    }
    // One of at most max_inline_datagram bytes of padded data.
    MLX4_INLINE request_shape inline_datagram(const std::byte* data,
                                              unsigned length) const noexcept;
    // One that is gathered from pieces, none of them empty.
    MLX4_INLINE request_shape gathered_datagram(local_buffer head,
                                                std::span<const local_buffer> rest) const noexcept;

private:
    friend class request_queue;
    template <typename>
    friend class request_labels;

    static constexpr unsigned payload_offset(transfer kind) noexcept {
        return kind == transfer::send ? remote_offset : atomic_offset;
    }

    // `Written` bytes are in place already.
    template <transfer Kind, unsigned Written>
    MLX4_INLINE void copy_behind(const void* data, unsigned length, auto&& post) const noexcept {
        constexpr unsigned offset = payload_offset(Kind);
        constexpr auto op = opcode_of(Kind);
        // The same twice, since the compiler makes the first much shorter.
        if (is_one_or_two_words(length)) [[likely]] { // NOLINT(bugprone-branch-clone)
            post(request_shape(op, write_inline_one_chunk(wqe_, offset, Written, data, length), 1));
        } else if (length <= inline_capacity(offset, wqe_chunk) - Written) {
            post(request_shape(op, write_inline_one_chunk(wqe_, offset, Written, data, length), 1));
        } else {
            post(
                request_shape(op, write_inline_two_chunks<offset, Written>(wqe_, data, length), 2));
        }
    }

    std::byte* wqe_;
};

// A request that is not in a send queue yet, or no longer.
class saved_request {
public:
    request_writer writer() noexcept { return request_writer(wqe_.data()); }
    // Whether it is an RDMA write that begins at `address`.
    bool writes_to(uint64_t address) const noexcept;

    request_shape shape;
    request_route route;
    request_flags flags;

private:
    friend class request_queue;

    alignas(wqe_unit) std::array<std::byte, request_stride> wqe_; // but for its control segment
};

template <unsigned Longest>
MLX4_INLINE void request_writer::write_framed(uint64_t first, const void* rest, unsigned length,
                                              auto&& write_last, auto&& post) const noexcept {
    constexpr unsigned lead = sizeof(uint32_t);
    constexpr unsigned start = atomic_offset + inline_header + lead;
    constexpr unsigned in_first_chunk = wqe_chunk - start;
    constexpr unsigned first_part = in_first_chunk - sizeof first; // of `rest`
    constexpr unsigned chunks = Longest + 2 * sizeof first <= in_first_chunk ? 1 : 2;
    static_assert(lead + Longest + 2 * sizeof first <= max_short_write);
    // Whatever lies in the second chunk comes after that chunk's inline header.
    constexpr unsigned gap = (chunks - 1) * inline_header;

    const unsigned size = (length + 2 * sizeof first + 7) & ~7U;
    const std::array opening{be32(inline_flag | (lead + (chunks == 1 ? size : in_first_chunk))),
                             be32(0)};
    std::byte* const frame = wqe_ + start;
    std::memcpy(frame - sizeof opening, &opening, sizeof opening);
    std::memcpy(frame, &first, sizeof first);
    if (chunks == 1 || length < first_part) {
        copy_short(frame + sizeof first, rest, length);
    } else {
        std::memcpy(frame + sizeof first, rest, first_part);
        copy_short(frame + in_first_chunk + gap, static_cast<const std::byte*>(rest) + first_part,
                   length - first_part);
    }
    write_last(frame + gap + size);
    if constexpr (chunks == 2) {
        close_inline(wqe_ + wqe_chunk, size - in_first_chunk);
    }
    post(request_shape(opcode::write, units_for(start + gap + size), chunks));
}

// The pieces are written backwards, so that the word that opens the second chunk comes last.
template <transfer Kind>
MLX4_INLINE void request_writer::refer(local_buffer head, size_t count, auto&& length_of,
                                       auto&& piece, auto&& post) const noexcept {
    constexpr auto op = opcode_of(Kind);
    auto* const segments = reinterpret_cast<data_seg*>(wqe_);
    const auto write = [&](unsigned unit, const local_buffer& buffer) MLX4_INLINE_LAMBDA {
        write_data(segments[unit], buffer.address, buffer.length, buffer.key);
    };
    unsigned end = payload_offset(Kind) / wqe_unit;
    if (head.length > 0) {
        write(end++, head);
    }
    if (count == 1 && length_of(0) > 0) [[likely]] {
        write(end, piece(0));
        post(request_shape(op, end + 1, 1));
        return;
    }
    for (size_t i = 0; i < count; ++i) {
        end += length_of(i) > 0 ? 1 : 0;
    }
    for (size_t i = count, unit = end; i-- > 0;) {
        if (length_of(i) > 0) {
            write(--unit, piece(i));
        }
    }
    if (end == 1) { // a WQE of one unit must not be pushed
        write(end++, {nullptr, 0, be32(0)});
    }
    post(request_shape(op, end, chunks_for(end)));
}

// The adapter has four atomics: fetch-add and compare-swap, plain and masked. A masked addition
// drops the carry out of the bits that its second operand marks.
MLX4_INLINE void request_writer::atomic(atomic_operation wanted, remote_buffer target, void* result,
                                        be32 result_key, auto&& post) const noexcept {
    using enum atomic_operation::kind;
    const bool is_whole = wanted.bytes == sizeof(uint64_t);
    const bool is_masked = wanted.needs_masks();
    const unsigned shift = wanted.shift_at(target.address);
    const uint64_t field = is_whole ? UINT64_MAX : uint64_t{UINT32_MAX} << shift;
    const uint64_t value = wanted.value << shift & field;
    const uint64_t compare = wanted.what == compare_swap ? wanted.compare << shift & field : 0;
    const auto write_result = [&](unsigned offset) MLX4_INLINE_LAMBDA {
        write_data(segment_at<data_seg>(wqe_, offset), result, sizeof(uint64_t), result_key);
    };
    write_remote(wqe_, is_whole ? target.address : target.address & ~uint64_t{7}, target.key);

    if (wanted.what == add || wanted.what == bit_xor || !is_masked) {
        constexpr uint64_t both_halves = 0x80000000'80000000;
        write_atomic(wqe_, value,
                     wanted.what == bit_xor ? UINT64_MAX
                     : is_whole             ? compare
                                            : both_halves);
        write_result(atomic_masks_offset);
        post(request_shape(is_masked            ? opcode::masked_fetch_add
                           : wanted.what == add ? opcode::fetch_add
                                                : opcode::compare_swap,
                           wqe_chunk / wqe_unit, 1));
        return;
    }
    // And, or and swap are masked compare-swaps that compare nothing.
    const uint64_t changed = wanted.what == bit_and  ? ~value & field
                             : wanted.what == bit_or ? value
                                                     : field;
    write_atomic(wqe_, value, compare);
    write_atomic_masks(wqe_, changed, wanted.what == compare_swap ? field : 0);
    write_result(wqe_chunk);
    post(request_shape(opcode::masked_compare_swap, wqe_chunk / wqe_unit + 1, 2));
}

MLX4_INLINE request_shape request_writer::inline_datagram(const std::byte* data,
                                                          unsigned length) const noexcept {
    constexpr unsigned per_chunk = wqe_chunk - inline_header;
    for (unsigned chunk = datagram_offset / wqe_chunk;; ++chunk) {
        const unsigned offset = chunk * wqe_chunk;
        std::memcpy(wqe_ + offset + inline_header, data, per_chunk);
        close_inline(wqe_ + offset, std::min(length, per_chunk));
        if (length <= per_chunk) {
            return {opcode::send, units_for(offset + inline_header + length), chunk + 1};
        }
        length -= per_chunk;
        data += per_chunk;
    }
}

MLX4_INLINE request_shape request_writer::gathered_datagram(
    local_buffer head, std::span<const local_buffer> rest) const noexcept {
    auto* const segments = &segment_at<data_seg>(wqe_, datagram_offset);
    for (size_t i = rest.size(); i > 0; --i) {
        write_data(segments[i], rest[i - 1].address, rest[i - 1].length, rest[i - 1].key);
    }
    write_data(segments[0], head.address, head.length, head.key);
    const unsigned units = datagram_offset / wqe_unit + 1 + rest.size();
    return {opcode::send, units, chunks_for(units)};
}

} // namespace mlx4::engine
