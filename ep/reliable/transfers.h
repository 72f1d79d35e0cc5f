// SPDX-License-Identifier: BSD-3-Clause
// Puts and gets, as operations for send_path.h.
#pragma once

#include "ep/reliable/payloads.h"

namespace mlx4::operation {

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
        engine::write_remote(slot.wqe, address, key_of(rkey));
        post_inline<after_remote, 0>(slot, data, length, {.opcode = opcode::write});
        return UCS_OK;
    }
};

struct put_bcopy {
    using result = ssize_t;
    static constexpr wqe_class kind = wqe_class::transfer;
    static constexpr records needs = records::buffer;

    MLX4_INLINE static ucs_status_t check(const auto&, reliable_ep&, auto...) noexcept {
        return UCS_OK;
    }

    MLX4_INLINE static result run(const auto& slot, uct_pack_callback_t pack, void* arg,
                                  uint64_t address, uct_rkey_t rkey) noexcept {
        engine::write_remote(slot.wqe, address, key_of(rkey));
        std::byte* const data = slot.iface.tx().next_buffer();
        const size_t length = pack(data, arg);
        post_from_buffer<after_remote>(slot, data, length, {.opcode = opcode::write});
        return static_cast<ssize_t>(length);
    }
};

template <opcode Opcode>
struct zcopy {
    using result = ucs_status_t;
    static constexpr wqe_class kind = wqe_class::transfer;
    static constexpr records needs = records::record;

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
        engine::write_remote(slot.wqe, address, key_of(rkey));
        post_pieces(slot, after_remote / engine::wqe_unit, {iov, count},
                    {.opcode = Opcode, .op = &begin_zcopy(slot, completion)});
        return UCS_INPROGRESS;
    }
};

using put_zcopy = zcopy<opcode::write>;
using get_zcopy = zcopy<opcode::read>;

struct get_bcopy {
    using result = ucs_status_t;
    static constexpr wqe_class kind = wqe_class::transfer;
    static constexpr records needs = records::buffer;

    MLX4_INLINE static ucs_status_t check(const auto& verdict, reliable_ep& ep,
                                          uct_unpack_callback_t, void*, size_t length, uint64_t,
                                          uct_rkey_t, uct_completion_t*) noexcept {
        return check_length(verdict, length, ep.owner().options().send.segment_size);
    }

    MLX4_INLINE static result run(const auto& slot, uct_unpack_callback_t unpack, void* arg,
                                  size_t length, uint64_t address, uct_rkey_t rkey,
                                  uct_completion_t* completion) noexcept {
        tx_op& op = slot.iface.tx().take_buffer();
        op.begin(slot.ep, tx_op::role::unpack, completion);
        op.unpack = unpack;
        op.target = arg;
        op.value = length;
        engine::write_remote(slot.wqe, address, key_of(rkey));
        engine::write_data(engine::segment_at<engine::data_seg>(slot.wqe, after_remote),
                           op.payload(), length, op.lkey);
        slot.post(after_remote / engine::wqe_unit + (length > 0 ? 1 : 0), 1,
                  {.opcode = opcode::read, .op = &op});
        return UCS_INPROGRESS;
    }
};

} // namespace mlx4::operation
