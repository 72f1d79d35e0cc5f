// SPDX-License-Identifier: BSD-3-Clause
// Active messages, as operations for send_path.h. A message takes one of these paths:
//
//   the eager ring    if the endpoint has one with room, and the message is short and copied
//   a send            to one of the receiver's buffers
#pragma once

#include "ep/reliable/send_path.h"

namespace mlx4::operation {

inline constexpr size_t last_am_id = UCT_AM_ID_MAX - 1;
static_assert(last_am_id == immediate::id_mask);

MLX4_INLINE ucs_status_t check_am_id(const auto& verdict, uint8_t id) noexcept {
    return id <= last_am_id ? UCS_OK : verdict.refuse("active message id", id, last_am_id);
}

MLX4_INLINE ucs_status_t check_short(const auto& verdict, uint8_t id, size_t length) noexcept {
    const ucs_status_t status = check_length(verdict, length, max_short_message);
    return status != UCS_OK ? status : check_am_id(verdict, id);
}

// Aims the request at the eager ring. `post` writes the message and posts it.
MLX4_INLINE void write_to_ring(const auto& slot, unsigned size, auto&& post) noexcept {
    ring_writer& ring = slot.ep.ring();
    slot.request.set_remote({ring.claim(size), ring.rkey()});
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
    if (ep.ring().has_room() && length <= ep.ring().longest()) {
        const unsigned size = eager_ring::slot_size(length);
        ep.ring().write_footer(message + size, id, length);
        write_to_ring(slot, size, [&]() MLX4_INLINE_LAMBDA {
            post_from_buffer<engine::transfer::write>(slot, message - eager_ring::lead,
                                                      size + eager_ring::lead, {});
        });
        return;
    }
    post_from_buffer<engine::transfer::send>(
        slot, message, length,
        {.immediate = immediate::of_kind(id) | ep.qp().spend_credit(), .length = length});
}

// The same, and what UCT returns for it. The slot is found again, which costs less than saving its
// registers around the call that packs.
template <typename Result, typename Slot>
MLX4_INLINE Result post_packed(const Slot& slot, uint8_t id, unsigned length) noexcept {
    post_message(slot.found_again(), id, length);
    return std::is_same_v<Result, ssize_t> ? static_cast<Result>(length) : Result{UCS_OK};
}

// For a message that is written straight into its request. am_short() has checked its length.
struct short_message {
    using result = ucs_status_t;
    static constexpr records needs = records::none;

    MLX4_INLINE static ucs_status_t check(const auto& verdict, connected_ep&, uint8_t id,
                                          auto...) noexcept {
        return check_am_id(verdict, id);
    }
};

// A send.
struct am_inline : short_message {
    static constexpr op_class kind = op_class::message;
    static constexpr unsigned longest = engine::max_short_send - sizeof(uint64_t);

    MLX4_INLINE static bool is_common(uint8_t, uint64_t, const void*, unsigned length) noexcept {
        return length == sizeof(uint64_t);
    }

    MLX4_INLINE static result run(const auto& slot, uint8_t id, uint64_t header,
                                  const void* payload, unsigned length) noexcept {
        slot.request.send_short(header, payload, length,
                                poster(slot, {.immediate = immediate::of_kind(id)}));
        return UCS_OK;
    }
};

template <typename Ep>
ucs_status_t am_short(uct_ep_h handle, uint8_t id, uint64_t header, const void* payload,
                      unsigned length) noexcept;

// A write to the eager ring, of a payload of at most `Longest` bytes.
template <unsigned Longest>
struct am_to_ring : short_message {
    static constexpr op_class kind = op_class::transfer;

    template <typename Ep>
    static std::optional<result> detour(Ep& ep, auto... arguments) noexcept {
        return ep.keeps_ring() ? std::nullopt : std::optional(am_short<Ep>(&ep, arguments...));
    }

    MLX4_INLINE static result run(const auto& slot, uint8_t id, uint64_t header,
                                  const void* payload, unsigned length) noexcept {
        const auto write_footer = [&](std::byte* end) MLX4_INLINE_LAMBDA {
            slot.ep.ring().write_footer(end, id, sizeof header + length);
        };
        const auto post = [&](engine::request_shape shape) MLX4_INLINE_LAMBDA {
            write_to_ring(slot, eager_ring::slot_size(sizeof header + length),
                          [&]() MLX4_INLINE_LAMBDA { slot.post(shape, {}); });
        };
        slot.request.template write_framed<Longest>(header, payload, length, write_footer, post);
        return UCS_OK;
    }
};

// Any other short message is copied to a send buffer.
struct am_copied {
    using result = ucs_status_t;
    static constexpr op_class kind = op_class::packed;
    static constexpr records needs = records::buffer;

    MLX4_INLINE static ucs_status_t check(const auto& verdict, connected_ep&, uint8_t id,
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
    constexpr unsigned word = sizeof(uint64_t);
    constexpr unsigned longest = 64;
    return length == word
               ? perform_inline<am_to_ring<word>, Ep>(handle, id, header, payload, length)
           : length > longest ? out_of_line(am_copied{})
           : length > word    ? out_of_line(am_to_ring<longest>{})
                              : out_of_line(am_to_ring<word>{});
}

struct am_short_iov {
    using result = ucs_status_t;
    static constexpr op_class kind = op_class::packed;
    static constexpr records needs = records::buffer;

    MLX4_INLINE static ucs_status_t check(const auto& verdict, connected_ep&, uint8_t id,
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
    static constexpr op_class kind = op_class::packed;
    static constexpr records needs = records::buffer;

    // A flag that the QP path wants to hear of keeps the message off the fast path.
    template <typename Verdict>
    MLX4_INLINE static ucs_status_t check(const Verdict& verdict, auto& ep, uint8_t id,
                                          uct_pack_callback_t, void*, unsigned flags) noexcept {
        if (std::is_same_v<Verdict, silent_verdict> && !ep.qp().ignores(flags)) {
            return UCS_ERR_UNSUPPORTED;
        }
        return check_am_id(verdict, id);
    }

    static std::optional<result> detour(auto& ep, uint8_t id, auto...) noexcept {
        ep.fail_if_peer_gone();
        return ep.state().lose_software_atomic(ep.owner(), id);
    }

    MLX4_INLINE static result run(const auto& slot, uint8_t id, uct_pack_callback_t pack, void* arg,
                                  [[maybe_unused]] unsigned flags) noexcept {
        const auto length = post_packed<result>(slot, id, pack(slot.iface.tx().next_buffer(), arg));
        if constexpr (requires { slot.saved; }) {
            slot.ep.qp().on_sent(flags);
        }
        return length;
    }
};

// The header is copied to registered memory, since no driver confirms that one request on a
// connected QP may have both inline and gathered data.
struct am_zcopy {
    using result = ucs_status_t;
    static constexpr op_class kind = op_class::message;
    static constexpr records needs = records::record;

    MLX4_INLINE static ucs_status_t check(const auto& verdict, connected_ep& ep, uint8_t id,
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
        if (header_length > 0) {
            std::memcpy(op.payload(), header, header_length);
        }
        const unsigned length = header_length + length_of({iov, count});
        refer_to<engine::transfer::send>(
            slot.request, {op.payload(), header_length, op.lkey}, {iov, count},
            poster(slot, {.op = &op, .immediate = immediate::of_kind(id), .length = length}));
        return UCS_INPROGRESS;
    }
};

} // namespace mlx4::operation
