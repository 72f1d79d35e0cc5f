// SPDX-License-Identifier: BSD-3-Clause
// The operations that a send queue carries, and how each is written as an ibv_send_wr.
// native/request_writer.h describes them.
#pragma once

#include "engine/verbs/absent.h"
#include "engine/verbs/path_cache.h"

#include <algorithm>
#include <span>

namespace mlx4::engine {

// What has been written, as far as posting has to know.
class request_shape {
public:
    request_shape() = default;
    constexpr request_shape(ibv_wr_opcode op, unsigned pieces, bool is_inline = false) noexcept
        : op_(op), pieces_(pieces), is_inline_(is_inline) {}

    bool is_send() const noexcept { return op_ == IBV_WR_SEND_WITH_IMM; }
    bool is_read() const noexcept { return op_ == IBV_WR_RDMA_READ; }
    bool is_nop() const noexcept { return false; }
    // A read or an atomic: a later request may overtake it, unless that one is fenced.
    bool fetches() const noexcept { return is_read() || is_atomic(); }

private:
    friend class request_queue;

    bool is_atomic() const noexcept {
        return op_ == IBV_WR_ATOMIC_FETCH_AND_ADD || op_ == IBV_WR_ATOMIC_CMP_AND_SWP;
    }

    ibv_wr_opcode op_;
    uint8_t pieces_;
    bool is_inline_; // its one piece is the body's `bytes`
};

// What a request says besides its payload.
struct request_route {
    struct srq_name {
        srq_name() = default;
        explicit srq_name(uint32_t) noexcept { only_for_xrc(); }
        bool is_empty() const noexcept { return true; }
    };

    srq_name srq{};
    be32 immediate{0}; // of a send

    request_route with(be32 bits) const noexcept { return {srq, immediate | bits}; }
};

// All that a request_writer writes. It holds no pointer into itself, so it may be copied.
struct request_body {
    static constexpr unsigned most_pieces = 7;

    decltype(ibv_send_wr::wr) target;
    std::array<ibv_sge, most_pieces> pieces;
    std::array<std::byte, max_inline_datagram> bytes;
};

class request_writer {
public:
    explicit request_writer(request_body& body) noexcept : body_(&body) {}

    void set_remote(remote_buffer target) const noexcept {
        body_->target.rdma = {target.address, target.key.host()};
    }
    void set_destination(const datagram_address& to) const noexcept {
        body_->target.ud = {to.handle_, to.qpn_, to.qkey_};
    }

    request_shape empty_write() const noexcept { return {IBV_WR_RDMA_WRITE, 0}; }
    request_shape nop() const noexcept { return empty_write(); } // the nearest that verbs have

    template <transfer Kind>
    void copy(const void* data, unsigned length, auto&& post) const noexcept {
        post(copy_behind(opcode_of(Kind), 0, data, length));
    }
    template <transfer Kind, typename Bytes>
    request_shape copy_fixed(const Bytes& bytes) const noexcept {
        return copy_behind(opcode_of(Kind), 0, &bytes, std::is_empty_v<Bytes> ? 0 : sizeof bytes);
    }
    void send_short(uint64_t first, const void* rest, unsigned length, auto&& post) const noexcept {
        std::memcpy(body_->bytes.data(), &first, sizeof first);
        post(copy_behind(opcode_of(transfer::send), sizeof first, rest, length));
    }
    template <transfer Kind>
    void copy_or_refer(const std::byte* data, unsigned length, auto&& keep,
                       auto&& post) const noexcept {
        length <= body_->bytes.size() ? copy<Kind>(data, length, post)
                                      : refer<Kind>({data, length, keep()}, post);
    }

    template <unsigned Longest>
    void write_framed(uint64_t first, const void* rest, unsigned length, auto&& write_last,
                      auto&& post) const noexcept {
        constexpr unsigned lead = sizeof(uint32_t);
        static_assert(lead + Longest + 2 * sizeof first <= max_short_write);
        const unsigned end = lead + ((length + 2 * sizeof first + 7) & ~7U);
        std::byte* const bytes = body_->bytes.data();
        std::memset(bytes, 0, end);
        std::memcpy(bytes + lead, &first, sizeof first);
        std::copy_n(static_cast<const std::byte*>(rest), length, bytes + lead + sizeof first);
        write_last(bytes + end);
        post(copy_behind(IBV_WR_RDMA_WRITE, end, nullptr, 0));
    }

    template <transfer Kind>
    void refer(local_buffer head, size_t count, auto&& length_of, auto&& piece,
               auto&& post) const noexcept {
        unsigned pieces = add(0, head);
        for (size_t i = 0; i < count; ++i) {
            pieces = length_of(i) > 0 ? add(pieces, piece(i)) : pieces;
        }
        post(request_shape(opcode_of(Kind), pieces));
    }
    template <transfer Kind>
    void refer(local_buffer only, auto&& post) const noexcept {
        post(request_shape(opcode_of(Kind), add(0, only)));
    }

    // It must not need masks.
    void atomic(atomic_operation wanted, remote_buffer target, void* result, be32 result_key,
                auto&& post) const noexcept {
        const bool adds = wanted.what == atomic_operation::add;
        body_->target.atomic = {.remote_addr = target.address,
                                .compare_add = adds ? wanted.value : wanted.compare,
                                .swap = wanted.value,
                                .rkey = target.key.host()};
        post(request_shape(adds ? IBV_WR_ATOMIC_FETCH_AND_ADD : IBV_WR_ATOMIC_CMP_AND_SWP,
                           add(0, {result, sizeof(uint64_t), result_key})));
    }

    template <unsigned Head>
    request_shape short_datagram(auto&& write_head, const void* rest,
                                 unsigned length) const noexcept {
        write_head(body_->bytes.data());
        return copy_behind(IBV_WR_SEND, Head, rest, length);
    }
    request_shape inline_datagram(const std::byte* data, unsigned length) const noexcept {
        return copy_behind(IBV_WR_SEND, 0, data, length);
    }
    request_shape gathered_datagram(local_buffer head,
                                    std::span<const local_buffer> rest) const noexcept {
        unsigned pieces = add(0, head);
        for (const local_buffer& piece : rest) {
            pieces = add(pieces, piece);
        }
        return {IBV_WR_SEND, pieces};
    }

private:
    static constexpr ibv_wr_opcode opcode_of(transfer kind) noexcept {
        return kind == transfer::send    ? IBV_WR_SEND_WITH_IMM
               : kind == transfer::write ? IBV_WR_RDMA_WRITE
                                         : IBV_WR_RDMA_READ;
    }

    // Returns how many pieces there are now. An adapter may take a length of 0 for 2 GiB.
    unsigned add(unsigned pieces, local_buffer next) const noexcept {
        if (next.length > 0) {
            body_->pieces[pieces++] = {reinterpret_cast<uintptr_t>(next.address), next.length,
                                       next.key.host()};
        }
        return pieces;
    }

    // Inline data, of which `written` bytes are in place already.
    request_shape copy_behind(ibv_wr_opcode op, unsigned written, const void* data,
                              unsigned length) const noexcept {
        std::copy_n(static_cast<const std::byte*>(data), length, body_->bytes.data() + written);
        return {op, add(0, {nullptr, written + length, be32(0)}), true};
    }

    request_body* body_;
};

// A request that is not in a send queue yet.
class saved_request {
public:
    request_writer writer() noexcept { return request_writer(body_); }
    bool writes_to(uint64_t) const noexcept { only_for_xrc(); }

    request_shape shape;
    request_route route;
    request_flags flags;

private:
    friend class request_queue;

    request_body body_{};
};

} // namespace mlx4::engine
