// SPDX-License-Identifier: BSD-3-Clause
// Posts any request that the adapter knows, on any type of QP, with every check.
//
// It is no part of the module, whose few kinds of request go through request_queue. The engine's
// tests use it to compare every kind of WQE with libmlx4's.
#pragma once

#include "engine/native/cqe.h"
#include "engine/native/send_wq.h"

#include <span>
#include <vector>

namespace mlx4::engine {

struct window_binding {
    uint32_t new_rkey = 0;
    uint32_t region_lkey = 0;
    uint64_t address = 0;
    uint64_t length = 0;
    unsigned access = 0; // IBV_ACCESS_REMOTE_* and IBV_ACCESS_ZERO_BASED
    bool type_2 = false;
};

struct send_request {
    uint64_t id = 0;
    opcode op = opcode::nop;
    std::span<const ibv_sge> data{};

    bool signal = false;
    bool inlined = false;
    bool fence = false;
    bool solicited = false;
    bool strong_order = false; // binds and local invalidates always have it
    bool checksums = false;

    be32 immediate{0};
    uint32_t invalidate_key = 0;

    uint64_t remote_address = 0;
    uint32_t rkey = 0;
    uint32_t srqn = 0;                         // XRC
    const datagram_seg* destination = nullptr; // UD

    uint64_t swap_add = 0;
    uint64_t compare = 0; // for a masked fetch-add: the bits whose carry is dropped
    uint64_t swap_mask = 0;
    uint64_t compare_mask = 0;

    window_binding binding{};
};

enum class refusal {
    none,
    queue_full,
    wrong_qp_type,
    too_many_segments,
    too_long_for_inline,
    cannot_be_inline,
    bad_atomic_buffer,
    stride_too_small,
    no_destination,
    no_checksum_offload,
    no_ethernet_header,
};

const char* describe(refusal reason) noexcept;

struct post_result {
    size_t posted; // and so the index of the request that was refused, if one was
    refusal reason;
};

class request_poster {
public:
    // The QP must have left RESET. Without a BlueFlame register it rings doorbells.
    request_poster(ibv_qp* qp, bool signal_all, blueflame* reg = nullptr);

    // Posts up to the first bad request, and tells the adapter once.
    post_result post(std::span<const send_request> chain) noexcept;

    // Takes a send CQE of this QP, good or bad, and returns its request's id.
    uint64_t complete(const cqe& entry) noexcept;

    // Starts over, after the QP went through RESET to INIT.
    void restart() noexcept { ring_.restart(); }

    const send_wq& ring() const noexcept { return ring_; }

private:
    bool takes(opcode op) const noexcept;
    unsigned payload_offset(opcode op) const noexcept;
    refusal check(const send_request& request) const noexcept;
    refusal check_payload(const send_request& request) const noexcept;
    void write_headers(std::byte* wqe, const send_request& request) const noexcept;
    void write_control(std::byte* wqe, const send_request& request, unsigned units) const noexcept;

    send_wq ring_;
    blueflame* blueflame_;
    std::vector<uint64_t> ids_;
    ibv_qp_type type_;
    bool signal_all_;
    bool offloads_checksums_;
};

} // namespace mlx4::engine
