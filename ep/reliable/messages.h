// SPDX-License-Identifier: BSD-3-Clause
// Active messages, as operations for send_path.h. A message takes one of these paths:
//
//   the eager ring    if the endpoint has one with room, and the message is short and copied
//   a send            to the receiver's SRQ; on XRC a long one to that of large buffers
#pragma once

#include "ep/reliable/payloads.h"
#include "protocol/xrc_credits.h"

namespace mlx4::operation {

inline constexpr size_t last_am_id = UCT_AM_ID_MAX - 1;
static_assert(last_am_id == immediate::id_mask);
static_assert(max_short_message <= eager_ring::max_message);

MLX4_INLINE ucs_status_t check_am_id(const auto& verdict, uint8_t id) noexcept {
    return id <= last_am_id ? UCS_OK : verdict.refuse("active message id", id, last_am_id);
}

MLX4_INLINE ucs_status_t check_short(const auto& verdict, uint8_t id, size_t length) noexcept {
    const ucs_status_t status = check_length(verdict, length, max_short_message);
    return status != UCS_OK ? status : check_am_id(verdict, id);
}

MLX4_INLINE wqe_plan send_to(uint8_t id) noexcept {
    return {.opcode = opcode::send_immediate, .immediate = immediate::of_kind(id)};
}

// Aims the WQE at the ring. `post` writes the message's slot, behind the leading zero, and posts.
MLX4_INLINE void write_to_ring(const auto& slot, unsigned size, auto&& post) noexcept {
    ring_writer& ring = slot.ep.ring();
    engine::write_remote(slot.wqe, ring.claim(size), ring.rkey());
    post();
    if (!ring.has_room()) [[unlikely]] {
        slot.ep.leave_segment();
    }
}

// Sends the message that lies in the next free send buffer, by the best path there is.
template <typename Slot>
MLX4_INLINE void post_message(const Slot& slot, uint8_t id, unsigned length) noexcept {
    auto& ep = slot.ep;
    std::byte* const message = slot.iface.tx().next_buffer();
    if (ep.ring().has_room() && length <= eager_ring::max_message) {
        const unsigned size = eager_ring::slot_size(length);
        ep.ring().write_footer(message + size, id, length);
        write_to_ring(slot, size, [&]() MLX4_INLINE_LAMBDA {
            post_from_buffer<after_remote>(slot, message - eager_ring::lead,
                                           size + eager_ring::lead, {.opcode = opcode::write});
        });
        return;
    }
    wqe_plan plan = send_to(id);
    plan.immediate = plan.immediate | ep.spend_credit();
    plan.is_large = length > small_buffer_size;
    post_from_buffer<after_control>(slot, message, length, plan);
}

// The same, and what UCT returns for it. The slot is found again, which costs less than saving its
// registers around the call that packs.
template <typename Result, typename Slot>
MLX4_INLINE Result post_packed(const Slot& slot, uint8_t id, unsigned length) noexcept {
    post_message(slot.found_again(), id, length);
    return std::is_same_v<Result, ssize_t> ? static_cast<Result>(length) : Result{UCS_OK};
}

// For a message that is built in the WQE. am_short() has seen to its length.
struct short_message {
    using result = ucs_status_t;

    MLX4_INLINE static ucs_status_t check(const auto& verdict, reliable_ep&, uint8_t id,
                                          auto...) noexcept {
        return check_am_id(verdict, id);
    }
};

// A send, for what fits into two chunks.
struct am_inline : short_message {
    static constexpr wqe_class kind = wqe_class::message;
    static constexpr records needs = records::none;
    static constexpr unsigned longest =
        engine::inline_capacity(after_control, 2 * engine::wqe_chunk) - sizeof(uint64_t);

    MLX4_INLINE static bool is_common(uint8_t, uint64_t, const void*, unsigned length) noexcept {
        return length == sizeof(uint64_t);
    }

    MLX4_INLINE static result run(const auto& slot, uint8_t id, uint64_t header,
                                  const void* payload, unsigned length) noexcept {
        std::memcpy(slot.wqe + after_control + engine::inline_header, &header, sizeof header);
        post_inline<after_control, sizeof header>(slot, payload, length, send_to(id));
        return UCS_OK;
    }
};

// A write to the eager ring that is built in the WQE, of one chunk or two.
template <unsigned Chunks>
struct am_to_ring : short_message {
    static constexpr wqe_class kind = wqe_class::transfer;
    static constexpr records needs = records::none;
    static constexpr unsigned start = after_remote + engine::inline_header + eager_ring::lead;
    static constexpr unsigned in_first_chunk = engine::wqe_chunk - start; // of the slot
    static constexpr unsigned longest = Chunks == 1 ? 8 : 64;
    static_assert(eager_ring::lead + eager_ring::slot_size(sizeof(uint64_t) + longest) <=
                  engine::inline_capacity(after_remote, Chunks* engine::wqe_chunk));

    MLX4_INLINE static result run(const auto& slot, uint8_t id, uint64_t header,
                                  const void* payload, unsigned length) noexcept {
        // Whatever lies in the second chunk comes after that chunk's inline header.
        constexpr unsigned gap = (Chunks - 1) * engine::inline_header;
        constexpr unsigned first_part = in_first_chunk - sizeof header;
        const unsigned size = eager_ring::slot_size(sizeof header + length);
        const std::array opening{
            be32(engine::inline_flag | (eager_ring::lead + (Chunks == 1 ? size : in_first_chunk))),
            be32(0)};
        std::byte* const message = slot.wqe + start;
        std::memcpy(message - sizeof opening, &opening, sizeof opening);
        std::memcpy(message, &header, sizeof header);
        if (Chunks == 1 || length < first_part) {
            engine::copy_short(message + sizeof header, payload, length);
        } else {
            std::memcpy(message + sizeof header, payload, first_part);
            engine::copy_short(message + in_first_chunk + gap,
                               static_cast<const std::byte*>(payload) + first_part,
                               length - first_part);
        }
        slot.ep.ring().write_footer(message + gap + size, id, sizeof header + length);
        if constexpr (Chunks == 2) {
            engine::close_inline(slot.wqe + engine::wqe_chunk, size - in_first_chunk);
        }
        write_to_ring(slot, size, [&]() MLX4_INLINE_LAMBDA {
            slot.post(engine::units_for(start + gap + size), Chunks, {.opcode = opcode::write});
        });
        return UCS_OK;
    }
};

// Any other short message is copied to a send buffer.
struct am_copied {
    using result = ucs_status_t;
    static constexpr wqe_class kind = wqe_class::packed;
    static constexpr records needs = records::buffer;

    MLX4_INLINE static ucs_status_t check(const auto& verdict, reliable_ep&, uint8_t id,
                                          uint64_t header, const void*, unsigned length) noexcept {
        return check_short(verdict, id, sizeof header + size_t{length});
    }

    MLX4_INLINE static result run(const auto& slot, uint8_t id, uint64_t header,
                                  const void* payload, unsigned length) noexcept {
        std::byte* const message = slot.iface.tx().next_buffer();
        std::memcpy(message, &header, sizeof header);
        std::memcpy(message + sizeof header, payload, length);
        return post_packed<result>(slot, id, sizeof header + length);
    }
};

template <typename Ep>
ucs_status_t am_short(uct_ep_h handle, uint8_t id, uint64_t header, const void* payload,
                      unsigned length) noexcept {
    const auto out_of_line = [&]<typename Op>(Op) MLX4_INLINE_LAMBDA {
        return perform_any<Op, Ep>(handle, id, header, payload, length);
    };
    if (!Ep::from(handle).ring().has_room()) {
        return length == sizeof(uint64_t)
                   ? perform_inline<am_inline, Ep>(handle, id, header, payload, length)
               : length <= am_inline::longest ? out_of_line(am_inline{})
                                              : out_of_line(am_copied{});
    }
    return length == sizeof(uint64_t)
               ? perform_inline<am_to_ring<1>, Ep>(handle, id, header, payload, length)
           : length > am_to_ring<2>::longest ? out_of_line(am_copied{})
           : length > am_to_ring<1>::longest ? out_of_line(am_to_ring<2>{})
                                             : out_of_line(am_to_ring<1>{});
}

struct am_short_iov {
    using result = ucs_status_t;
    static constexpr wqe_class kind = wqe_class::packed;
    static constexpr records needs = records::buffer;

    MLX4_INLINE static ucs_status_t check(const auto& verdict, reliable_ep&, uint8_t id,
                                          const uct_iov_t* iov, size_t count) noexcept {
        return check_short(verdict, id, length_of({iov, count}));
    }

    MLX4_INLINE static result run(const auto& slot, uint8_t id, const uct_iov_t* iov,
                                  size_t count) noexcept {
        flatten(slot.iface.tx().next_buffer(), {iov, count});
        return post_packed<result>(slot, id, length_of({iov, count}));
    }
};

struct am_bcopy {
    using result = ssize_t;
    static constexpr wqe_class kind = wqe_class::packed;
    static constexpr records needs = records::buffer;

    // XRC takes note of a signalled message, so that never takes the fast path.
    template <typename Verdict, typename Ep>
    MLX4_INLINE static ucs_status_t check(const Verdict& verdict, Ep&, uint8_t id,
                                          uct_pack_callback_t, void*, unsigned flags) noexcept {
        if (Ep::shares_queue && std::is_same_v<Verdict, silent_verdict> && is_signalled(flags)) {
            return UCS_ERR_UNSUPPORTED;
        }
        return check_am_id(verdict, id);
    }

    template <typename Slot>
    MLX4_INLINE static result run(const Slot& slot, uint8_t id, uct_pack_callback_t pack, void* arg,
                                  [[maybe_unused]] unsigned flags) noexcept {
        const auto length = post_packed<result>(slot, id, pack(slot.iface.tx().next_buffer(), arg));
        using ep_type = std::remove_reference_t<decltype(slot.ep)>;
        if constexpr (ep_type::shares_queue && !std::is_same_v<Slot, queue_slot<ep_type>>) {
            if (is_signalled(flags)) {
                slot.ep.await_answer();
            }
        }
        return length;
    }

    MLX4_INLINE static bool is_signalled(unsigned flags) noexcept {
        return (flags & UCT_SEND_FLAG_SIGNALED) != 0;
    }
};

// The header is copied to registered memory: that an inline segment may precede a gathered one on
// a connected QP is confirmed by no driver.
struct am_gathered {
    using result = ucs_status_t;
    static constexpr wqe_class kind = wqe_class::message;
    static constexpr records needs = records::record;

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
        wqe_plan plan = send_to(id);
        plan.op = &begin_zcopy(slot, completion);
        plan.is_large = header_length + length_of({iov, count}) > small_buffer_size;
        unsigned first = after_control / engine::wqe_unit;
        if (header_length > 0) {
            std::memcpy(plan.op->payload(), header, header_length);
            engine::write_data(engine::segment_at<engine::data_seg>(slot.wqe, after_control),
                               plan.op->payload(), header_length, plan.op->lkey);
            ++first;
        }
        post_pieces(slot, first, {iov, count}, plan);
        return UCS_INPROGRESS;
    }
};

template <typename Ep>
ucs_status_t am_zcopy(uct_ep_h handle, uint8_t id, const void* header, unsigned header_length,
                      const uct_iov_t* iov, size_t count, unsigned flags,
                      uct_completion_t* completion) noexcept {
    return perform_inline<am_gathered, Ep>(handle, id, header, header_length, iov, count, flags,
                                           completion);
}

} // namespace mlx4::operation
