// SPDX-License-Identifier: BSD-3-Clause
// Active messages, puts and gets, as operations for send_path.h.
#pragma once

#include "ep/iov.h"
#include "ep/send_path.h"
#include "md/remote_key.h"

namespace mlx4::operation {

using engine::opcode;

inline constexpr unsigned after_control = sizeof(engine::ctrl_seg);
inline constexpr unsigned after_remote = after_control + sizeof(engine::remote_seg);
inline constexpr size_t last_am_id = UCT_AM_ID_MAX - 1;
static_assert(last_am_id == immediate::id_mask);

MLX4_INLINE void write_remote(std::byte* wqe, uint64_t address, uct_rkey_t rkey) noexcept {
    engine::segment_at<engine::remote_seg>(wqe, after_control) = {be64(address), key_of(rkey),
                                                                  be32(0)};
}

// Posts `Written` bytes that are in place and `length` more inline, as one chunk or two.
template <unsigned Offset, unsigned Written>
MLX4_INLINE void post_inline(const auto& slot, const void* data, unsigned length,
                             const wqe_plan& plan) noexcept {
    // The same twice, since the compiler makes the first much shorter.
    if (engine::is_one_or_two_words(length)) [[likely]] { // NOLINT(bugprone-branch-clone)
        slot.template post<1>(
            engine::write_inline_one_chunk(slot.wqe, Offset, Written, data, length), plan);
    } else if (length <= engine::inline_capacity(Offset, engine::wqe_chunk) - Written) {
        slot.template post<1>(
            engine::write_inline_one_chunk(slot.wqe, Offset, Written, data, length), plan);
    } else {
        slot.template post<2>(
            engine::write_inline_two_chunks<Offset, Written>(slot.wqe, data, length), plan);
    }
}

// Posts what the user packs into a send buffer: inline if it fits, which frees the buffer at once
// and saves the adapter a read.
template <unsigned Offset>
MLX4_INLINE ssize_t post_packed(const auto& slot, uct_pack_callback_t pack, void* arg,
                                wqe_plan plan) noexcept {
    buffer_pool<tx_op>& pool = slot.iface.tx().large_ops;
    const size_t length = pack(pool.peek().payload(), arg);
    if (length <= engine::inline_capacity(Offset, wqe_stride)) [[likely]] {
        post_inline<Offset, 0>(slot, pool.peek().payload(), length, plan);
        return length;
    }
    plan.op = &pool.take();
    plan.op->begin(slot.ep, tx_op::role::plain, nullptr, true);
    engine::write_data(engine::segment_at<engine::data_seg>(slot.wqe, Offset), plan.op->payload(),
                       length, plan.op->lkey);
    slot.template post<1>(Offset / engine::wqe_unit + 1, plan);
    return length;
}

// Writes a segment for each piece that is not empty, from unit `first` on, and returns the unit
// after the last. Backwards, so that the word that opens the second chunk comes last.
MLX4_INLINE unsigned write_pieces(std::byte* wqe, unsigned first, iov_list list) noexcept {
    auto* segments = reinterpret_cast<engine::data_seg*>(wqe);
    const auto write = [&](unsigned unit, const uct_iov_t& piece) {
        engine::write_data(segments[unit], piece.buffer, length_of(piece),
                           local_key_of(piece.memh));
    };
    if (list.size() == 1 && length_of(list[0]) > 0) [[likely]] {
        write(first, list[0]);
        return first + 1;
    }
    const unsigned end = first + std::ranges::count_if(list, [](const uct_iov_t& piece) {
                             return length_of(piece) > 0;
                         });
    for (size_t i = list.size(), unit = end; i-- > 0;) {
        if (length_of(list[i]) > 0) {
            write(--unit, list[i]);
        }
    }
    return end;
}

MLX4_INLINE tx_op& begin_zcopy(const auto& slot, uct_completion_t* completion) noexcept {
    tx_op& op = slot.iface.tx().small_ops.take();
    op.begin(slot.ep, tx_op::role::plain, completion);
    return op;
}

MLX4_INLINE ucs_status_t check_am_id(const auto& verdict, uint8_t id) noexcept {
    return id <= last_am_id ? UCS_OK : verdict.refuse("active message id", id, last_am_id);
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

struct am_short {
    using result = ucs_status_t;
    static constexpr wqe_class kind = wqe_class::message;
    static constexpr records needs = records::none;

    MLX4_INLINE static ucs_status_t check(const auto& verdict, reliable_ep&, uint8_t id,
                                          uint64_t header, const void*, unsigned length) noexcept {
        constexpr unsigned limit = reliable_iface::max_short_message;
        if (length > limit - sizeof header) {
            return verdict.refuse("length", length + sizeof header, limit);
        }
        return check_am_id(verdict, id);
    }

    MLX4_INLINE static result run(const auto& slot, uint8_t id, uint64_t header,
                                  const void* payload, unsigned length) noexcept {
        std::memcpy(slot.wqe + after_control + engine::inline_header, &header, sizeof header);
        post_inline<after_control, sizeof header>(slot, payload, length,
                                                  {.opcode = opcode::send_immediate, .am_id = id});
        return UCS_OK;
    }
};

struct am_short_iov {
    using result = ucs_status_t;
    static constexpr wqe_class kind = wqe_class::message;
    static constexpr records needs = records::none;

    MLX4_INLINE static ucs_status_t check(const auto& verdict, reliable_ep&, uint8_t id,
                                          const uct_iov_t* iov, size_t count) noexcept {
        const ucs_status_t status =
            check_length(verdict, length_of({iov, count}), reliable_iface::max_short_message);
        return status != UCS_OK ? status : check_am_id(verdict, id);
    }

    MLX4_INLINE static result run(const auto& slot, uint8_t id, const uct_iov_t* iov,
                                  size_t count) noexcept {
        engine::inline_writer writer(slot.wqe, after_control);
        for (const uct_iov_t& piece : iov_list(iov, count)) {
            writer.append(piece.buffer, length_of(piece));
        }
        post_any_length(slot, writer.finish(), {.opcode = opcode::send_immediate, .am_id = id});
        return UCS_OK;
    }
};

struct am_bcopy {
    using result = ssize_t;
    static constexpr wqe_class kind = wqe_class::message;
    static constexpr records needs = records::large;

    MLX4_INLINE static ucs_status_t check(const auto& verdict, reliable_ep&, uint8_t id,
                                          uct_pack_callback_t, void*, unsigned) noexcept {
        return check_am_id(verdict, id);
    }

    MLX4_INLINE static result run(const auto& slot, uint8_t id, uct_pack_callback_t pack, void* arg,
                                  unsigned) noexcept {
        return post_packed<after_control>(slot, pack, arg,
                                          {.opcode = opcode::send_immediate, .am_id = id});
    }
};

// The header is copied to registered memory: that an inline segment may precede a gathered one on
// a connected QP is confirmed by no driver.
struct am_zcopy {
    using result = ucs_status_t;
    static constexpr wqe_class kind = wqe_class::message;
    static constexpr records needs = records::small;

    MLX4_INLINE static ucs_status_t check(const auto& verdict, reliable_ep& ep, uint8_t id,
                                          const void*, unsigned header_length, const uct_iov_t* iov,
                                          size_t count, unsigned, uct_completion_t*) noexcept {
        if (header_length > send_resources::small_payload) {
            return verdict.refuse("header length", header_length, send_resources::small_payload);
        }
        const ucs_status_t status = check_iov(
            verdict, {iov, count}, ep.owner().options().send.segment_size - header_length);
        return status != UCS_OK ? status : check_am_id(verdict, id);
    }

    MLX4_INLINE static result run(const auto& slot, uint8_t id, const void* header,
                                  unsigned header_length, const uct_iov_t* iov, size_t count,
                                  unsigned, uct_completion_t* completion) noexcept {
        tx_op& op = begin_zcopy(slot, completion);
        unsigned first = after_control / engine::wqe_unit;
        if (header_length > 0) {
            std::memcpy(op.payload(), header, header_length);
            engine::write_data(engine::segment_at<engine::data_seg>(slot.wqe, after_control),
                               op.payload(), header_length, op.lkey);
            ++first;
        }
        post_any_length(slot, write_pieces(slot.wqe, first, {iov, count}),
                        {.opcode = opcode::send_immediate, .op = &op, .am_id = id});
        return UCS_INPROGRESS;
    }
};

struct put_short {
    using result = ucs_status_t;
    static constexpr wqe_class kind = wqe_class::transfer;
    static constexpr records needs = records::none;

    MLX4_INLINE static bool is_common(const void*, unsigned length, uint64_t, uct_rkey_t) noexcept {
        return engine::is_one_or_two_words(length);
    }

    MLX4_INLINE static ucs_status_t check(const auto& verdict, reliable_ep&, const void*,
                                          unsigned length, uint64_t, uct_rkey_t) noexcept {
        return check_length(verdict, length, reliable_iface::max_short_put);
    }

    MLX4_INLINE static result run(const auto& slot, const void* data, unsigned length,
                                  uint64_t address, uct_rkey_t rkey) noexcept {
        write_remote(slot.wqe, address, rkey);
        post_inline<after_remote, 0>(slot, data, length, {.opcode = opcode::write});
        return UCS_OK;
    }
};

struct put_bcopy {
    using result = ssize_t;
    static constexpr wqe_class kind = wqe_class::transfer;
    static constexpr records needs = records::large;

    MLX4_INLINE static ucs_status_t check(const auto&, reliable_ep&, auto...) noexcept {
        return UCS_OK;
    }

    MLX4_INLINE static result run(const auto& slot, uct_pack_callback_t pack, void* arg,
                                  uint64_t address, uct_rkey_t rkey) noexcept {
        write_remote(slot.wqe, address, rkey);
        return post_packed<after_remote>(slot, pack, arg, {.opcode = opcode::write});
    }
};

template <opcode Opcode>
struct zcopy {
    using result = ucs_status_t;
    static constexpr wqe_class kind = wqe_class::transfer;
    static constexpr records needs = records::small;

    MLX4_INLINE static bool is_common(const uct_iov_t*, size_t count, auto...) noexcept {
        return count == 1;
    }

    MLX4_INLINE static ucs_status_t check(const auto& verdict, reliable_ep& ep,
                                          const uct_iov_t* iov, size_t count, uint64_t, uct_rkey_t,
                                          uct_completion_t*) noexcept {
        return check_iov(verdict, {iov, count}, ep.owner().max_message());
    }

    MLX4_INLINE static result run(const auto& slot, const uct_iov_t* iov, size_t count,
                                  uint64_t address, uct_rkey_t rkey,
                                  uct_completion_t* completion) noexcept {
        write_remote(slot.wqe, address, rkey);
        const unsigned units =
            write_pieces(slot.wqe, after_remote / engine::wqe_unit, {iov, count});
        post_any_length(slot, units, {.opcode = Opcode, .op = &begin_zcopy(slot, completion)});
        return UCS_INPROGRESS;
    }
};

using put_zcopy = zcopy<opcode::write>;
using get_zcopy = zcopy<opcode::read>;

struct get_bcopy {
    using result = ucs_status_t;
    static constexpr wqe_class kind = wqe_class::transfer;
    static constexpr records needs = records::large;

    MLX4_INLINE static ucs_status_t check(const auto& verdict, reliable_ep& ep,
                                          uct_unpack_callback_t, void*, size_t length, uint64_t,
                                          uct_rkey_t, uct_completion_t*) noexcept {
        return check_length(verdict, length, ep.owner().options().send.segment_size);
    }

    MLX4_INLINE static result run(const auto& slot, uct_unpack_callback_t unpack, void* arg,
                                  size_t length, uint64_t address, uct_rkey_t rkey,
                                  uct_completion_t* completion) noexcept {
        tx_op& op = slot.iface.tx().large_ops.take();
        op.begin(slot.ep, tx_op::role::unpack, completion, true);
        op.unpack = unpack;
        op.target = arg;
        op.value = length;
        write_remote(slot.wqe, address, rkey);
        engine::write_data(engine::segment_at<engine::data_seg>(slot.wqe, after_remote),
                           op.payload(), length, op.lkey);
        slot.template post<1>(after_remote / engine::wqe_unit + (length > 0 ? 1 : 0),
                              {.opcode = opcode::read, .op = &op});
        return UCS_INPROGRESS;
    }
};

} // namespace mlx4::operation
