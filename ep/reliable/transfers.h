// SPDX-License-Identifier: BSD-3-Clause
// Puts and gets, as operations for send_path.h.
#pragma once

#include "ep/reliable/send_path.h"
#include "md/remote_key.h"

namespace mlx4::operation {

using engine::transfer;
using range = std::pair<uint64_t, uint64_t>;

struct put_short {
    using result = ucs_status_t;
    static constexpr op_class kind = op_class::transfer;
    static constexpr records needs = records::none;

    MLX4_INLINE static bool is_common(const void*, unsigned length, uint64_t, uct_rkey_t) noexcept {
        return engine::is_one_or_two_words(length);
    }

    MLX4_INLINE static ucs_status_t check(const auto& verdict, connected_ep&, const void*,
                                          unsigned length, uint64_t, uct_rkey_t) noexcept {
        return check_length(verdict, length, engine::max_short_write);
    }
    static range writes(connected_ep&, const void*, unsigned length, uint64_t address,
                        uct_rkey_t) noexcept {
        return {address, address + length};
    }

    MLX4_INLINE static result run(const auto& slot, const void* data, unsigned length,
                                  uint64_t address, uct_rkey_t rkey) noexcept {
        slot.request.set_remote({address, key_of(rkey)});
        slot.request.template copy<transfer::write>(data, length,
                                                    poster(slot, {.before_flush = true}));
        return UCS_OK;
    }
};

struct put_bcopy {
    using result = ssize_t;
    static constexpr op_class kind = op_class::transfer;
    static constexpr records needs = records::buffer;

    MLX4_INLINE static ucs_status_t check(const auto&, connected_ep&, auto...) noexcept {
        return UCS_OK;
    }
    // Only packing tells its length.
    static range writes(connected_ep& ep, uct_pack_callback_t, void*, uint64_t address,
                        uct_rkey_t) noexcept {
        return {address, address + ep.owner().options().send.segment_size};
    }

    MLX4_INLINE static result run(const auto& slot, uct_pack_callback_t pack, void* arg,
                                  uint64_t address, uct_rkey_t rkey) noexcept {
        slot.request.set_remote({address, key_of(rkey)});
        std::byte* const data = slot.iface.tx().next_buffer();
        const size_t length = pack(data, arg);
        post_from_buffer<transfer::write>(slot, data, length, {.before_flush = true});
        return static_cast<ssize_t>(length);
    }
};

template <transfer Kind>
struct zcopy {
    using result = ucs_status_t;
    static constexpr op_class kind = op_class::transfer;
    static constexpr records needs = records::record;

    MLX4_INLINE static bool is_common(const uct_iov_t*, size_t count, auto...) noexcept {
        return count == 1;
    }

    MLX4_INLINE static ucs_status_t check(const auto& verdict, connected_ep& ep,
                                          const uct_iov_t* iov, size_t count, uint64_t, uct_rkey_t,
                                          uct_completion_t*) noexcept {
        return check_iov(verdict, {iov, count}, ep.owner().max_message());
    }
    static range writes(connected_ep&, const uct_iov_t* iov, size_t count, uint64_t address,
                        auto...) noexcept requires(Kind == transfer::write) {
        return {address, address + length_of({iov, count})};
    }

    MLX4_INLINE static result run(const auto& slot, const uct_iov_t* iov, size_t count,
                                  uint64_t address, uct_rkey_t rkey,
                                  uct_completion_t* completion) noexcept {
        slot.request.set_remote({address, key_of(rkey)});
        refer_to<Kind>(slot.request, {}, {iov, count},
                       poster(slot, {.op = &begin_zcopy(slot, completion)}));
        return UCS_INPROGRESS;
    }
};

using put_zcopy = zcopy<transfer::write>;
using get_zcopy = zcopy<transfer::read>;

struct get_bcopy {
    using result = ucs_status_t;
    static constexpr op_class kind = op_class::transfer;
    static constexpr records needs = records::buffer;

    MLX4_INLINE static ucs_status_t check(const auto& verdict, connected_ep& ep,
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
        slot.request.set_remote({address, key_of(rkey)});
        slot.request.template refer<transfer::read>({op.payload(), op.value, op.lkey},
                                                    poster(slot, {.op = &op}));
        return UCS_INPROGRESS;
    }
};

} // namespace mlx4::operation
