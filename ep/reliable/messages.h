// SPDX-License-Identifier: BSD-3-Clause
// Active messages, as operations for send_path.h. A message takes one of these paths:
//
//   the eager ring    if the endpoint has one with room, and the message is short and copied
//   a send            to the receiver's SRQ; on XRC a long one needs a large credit
//   an announcement   on XRC, if there is no large credit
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
MLX4_INLINE void post_message(const Slot& slot, uint8_t id, std::byte* message,
                              unsigned length) noexcept {
    auto& ep = slot.ep;
    if (ep.ring().has_room() && length <= eager_ring::max_message) {
        const unsigned size = eager_ring::slot_size(length);
        const eager_ring::footer footer = ep.ring().footer_for(id, length);
        std::memcpy(message + size - sizeof footer, &footer, sizeof footer);
        write_to_ring(slot, size, [&]() MLX4_INLINE_LAMBDA {
            post_from_buffer<after_remote>(slot, message - eager_ring::lead,
                                           size + eager_ring::lead, {.opcode = opcode::write});
        });
        return;
    }
    wqe_plan plan = send_to(id);
    plan.immediate = plan.immediate | ep.spend_credit();
    if constexpr (std::remove_reference_t<decltype(ep)>::shares_queue) {
        plan.is_large = length > small_buffer_size && ep.has_large_credit();
        if (length > small_buffer_size && !plan.is_large) [[unlikely]] {
            ep.send_pieces({message, length});
            plan.immediate = plan.immediate | immediate::of_kind(immediate::announces);
            length = 0;
        }
    }
    post_from_buffer<after_control>(slot, message, length, plan);
}

struct short_message {
    using result = ucs_status_t;

    MLX4_INLINE static ucs_status_t check(const auto& verdict, reliable_ep&, uint8_t id,
                                          uint64_t header, const void*, unsigned length) noexcept {
        return check_short(verdict, id, sizeof header + size_t{length});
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

// A write to the eager ring, for a payload of one word. It just fills one chunk.
struct am_word_to_ring : short_message {
    static constexpr wqe_class kind = wqe_class::transfer;
    static constexpr records needs = records::none;

    MLX4_INLINE static result run(const auto& slot, uint8_t id, uint64_t header,
                                  const void* payload, unsigned) noexcept {
        constexpr unsigned length = 2 * sizeof(uint64_t);
        constexpr unsigned size = eager_ring::slot_size(length);
        constexpr std::array start{be32(engine::inline_flag | (eager_ring::lead + size)), be32(0)};
        static_assert(after_remote + sizeof start + size == engine::wqe_chunk);
        std::byte* const message = slot.wqe + after_remote + sizeof start;
        const eager_ring::footer footer = slot.ep.ring().footer_for(id, length);
        std::memcpy(message - sizeof start, &start, sizeof start);
        std::memcpy(message, &header, sizeof header);
        std::memcpy(message + sizeof header, payload, sizeof(uint64_t));
        std::memcpy(message + length, &footer, sizeof footer);
        write_to_ring(slot, size, [&]() MLX4_INLINE_LAMBDA {
            slot.post(units_per_chunk, 1, {.opcode = opcode::write});
        });
        return UCS_OK;
    }
};

// Any other short message is copied to a send buffer.
struct am_copied : short_message {
    static constexpr wqe_class kind = wqe_class::packed;
    static constexpr records needs = records::buffer;

    MLX4_INLINE static result run(const auto& slot, uint8_t id, uint64_t header,
                                  const void* payload, unsigned length) noexcept {
        std::byte* const message = slot.iface.tx().next_buffer();
        std::memcpy(message, &header, sizeof header);
        if (length <= engine::wqe_chunk) {
            engine::copy_short(message + sizeof header, payload, length);
        } else {
            std::memcpy(message + sizeof header, payload, length);
        }
        post_message(slot, id, message, sizeof header + length);
        return UCS_OK;
    }
};

template <typename Ep>
ucs_status_t am_short(uct_ep_h handle, uint8_t id, uint64_t header, const void* payload,
                      unsigned length) noexcept {
    if (Ep::from(handle).ring().has_room()) {
        if (length == sizeof(uint64_t)) [[likely]] {
            return perform_inline<am_word_to_ring, Ep>(handle, id, header, payload, length);
        }
    } else if (length <= am_inline::longest) {
        return perform<am_inline, Ep>(handle, id, header, payload, length);
    }
    return perform_any<am_copied, Ep>(handle, id, header, payload, length);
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
        std::byte* const message = slot.iface.tx().next_buffer();
        flatten(message, {iov, count});
        post_message(slot, id, message, length_of({iov, count}));
        return UCS_OK;
    }
};

struct am_bcopy {
    using result = ssize_t;
    static constexpr wqe_class kind = wqe_class::packed;
    static constexpr records needs = records::buffer;

    MLX4_INLINE static ucs_status_t check(const auto& verdict, reliable_ep&, uint8_t id,
                                          uct_pack_callback_t, void*, unsigned) noexcept {
        return check_am_id(verdict, id);
    }

    MLX4_INLINE static result run(const auto& slot, uint8_t id, uct_pack_callback_t pack, void* arg,
                                  unsigned) noexcept {
        std::byte* const message = slot.iface.tx().next_buffer();
        const size_t length = pack(message, arg);
        post_message(slot, id, message, length);
        return static_cast<ssize_t>(length);
    }
};

struct gathered_message {
    using result = ucs_status_t;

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
};

// The header is copied to registered memory: that an inline segment may precede a gathered one on
// a connected QP is confirmed by no driver.
struct am_gathered : gathered_message {
    static constexpr wqe_class kind = wqe_class::message;
    static constexpr records needs = records::record;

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

// For a zero-copy message that has to be announced. It is complete at once.
struct am_flattened : gathered_message {
    static constexpr wqe_class kind = wqe_class::packed;
    static constexpr records needs = records::buffer;

    static result run(const auto& slot, uint8_t id, const void* header, unsigned header_length,
                      const uct_iov_t* iov, size_t count, unsigned, uct_completion_t*) noexcept {
        std::byte* const message = slot.iface.tx().next_buffer();
        flatten(std::copy_n(static_cast<const std::byte*>(header), header_length, message),
                {iov, count});
        post_message(slot, id, message, header_length + length_of({iov, count}));
        return UCS_OK;
    }
};

template <typename Ep>
ucs_status_t am_zcopy(uct_ep_h handle, uint8_t id, const void* header, unsigned header_length,
                      const uct_iov_t* iov, size_t count, unsigned flags,
                      uct_completion_t* completion) noexcept {
    if constexpr (Ep::shares_queue) {
        if (header_length + length_of({iov, count}) > small_buffer_size &&
            !Ep::from(handle).has_large_credit()) [[unlikely]] {
            return perform_carefully<am_flattened, Ep>(handle, id, header, header_length, iov,
                                                       count, flags, completion);
        }
    }
    return perform_inline<am_gathered, Ep>(handle, id, header, header_length, iov, count, flags,
                                           completion);
}

} // namespace mlx4::operation
