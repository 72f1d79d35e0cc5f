// SPDX-License-Identifier: BSD-3-Clause
// Hands requests to ibv_post_send().
#include "engine/verbs/request_queue.h"

#include "engine/error.h"

#include <cinttypes>

namespace mlx4::engine {
namespace {

const char* name_of(ibv_wr_opcode op) noexcept {
    return op == IBV_WR_RDMA_WRITE             ? "RDMA write"
           : op == IBV_WR_RDMA_READ            ? "RDMA read"
           : op == IBV_WR_ATOMIC_FETCH_AND_ADD ? "fetch-add"
           : op == IBV_WR_ATOMIC_CMP_AND_SWP   ? "compare-swap"
                                               : "send";
}

} // namespace

// Every QP asks for the most, so that an adapter which offers less fails the start-up test.
qp_spec request_queue::sized(qp_spec spec, unsigned slots) noexcept {
    spec.send_depth = slots - send_headroom;
    spec.send_segments = request_body::most_pieces;
    spec.inline_bytes = sizeof(request_body::bytes);
    return spec;
}

request_queue::request_queue(ibv_qp* qp, unsigned slots, unsigned signal_period, unsigned reserve)
    : qp_(qp), capacity_(slots - send_headroom),
      signal_period_(std::min(signal_period, capacity_ / 2)), reserve_(reserve), posted_(slots) {}

void request_queue::post_next(request_shape shape, request_route route,
                              request_flags flags) noexcept {
    if (shape.pieces_ == 0 && !shape.is_send()) {
        next().set_remote(scratch_);
        shape = next().copy_fixed<transfer::write>(uint32_t{0});
    }
    if (shape.is_inline_) {
        next_.pieces[0].addr = reinterpret_cast<uintptr_t>(next_.bytes.data());
    }
    const bool signal = flags.signal || (flags.before_flush && expects_flush_) ||
                        unsignalled() + 1 >= signal_period_;
    ibv_send_wr request{};
    request.wr_id = completion::send_side | head_;
    request.sg_list = next_.pieces.data();
    request.num_sge = shape.pieces_;
    request.opcode = shape.op_;
    request.send_flags = (signal ? IBV_SEND_SIGNALED : 0) | (flags.fence ? IBV_SEND_FENCE : 0) |
                         (flags.solicited ? IBV_SEND_SOLICITED : 0) |
                         (shape.is_inline_ ? IBV_SEND_INLINE : 0);
    request.imm_data = route.immediate.raw();
    request.wr = next_.target;

    summary& record = posted_[head_ & (posted_.size() - 1)];
    const uint32_t key = shape.is_atomic() ? request.wr.atomic.rkey : request.wr.rdma.rkey;
    record = {{request.wr.rdma.remote_addr, be32(key)}, shape.op_, 0};
    std::for_each_n(request.sg_list, request.num_sge,
                    [&](const ibv_sge& piece) { record.length += piece.length; });
    last_signal_ = signal ? head_ : last_signal_;
    ++head_;

    ibv_send_wr* refused = nullptr;
    if (const int refusal = ibv_post_send(qp_, &request, &refused)) [[unlikely]] {
        fail_after_refusal(request, refusal);
    }
}

// The transports hear of failures only from the CQ. So the QP is failed, and an empty request takes
// the place of the refused one: it is flushed in its turn. If even that is refused, the adapter is
// gone, which raises an event of its own.
void request_queue::fail_after_refusal(ibv_send_wr& request, int refusal) noexcept {
    if (refusal_ == 0) {
        refusal_ = refusal;
        force_state(qp_, IBV_QPS_ERR);
    }
    request.opcode = IBV_WR_SEND;
    request.num_sge = 0;
    request.send_flags = IBV_SEND_SIGNALED;
    ibv_send_wr* refused = nullptr;
    ibv_post_send(qp_, &request, &refused);
}

std::string request_queue::describe_error(completion entry, ibv_qp_type) const {
    std::string text = describe(entry);
    if (entry.is_send()) {
        const summary& record = posted_[entry.request_index() & (posted_.size() - 1)];
        text += format(", in %s", name_of(record.op));
        if (record.op != IBV_WR_SEND && record.op != IBV_WR_SEND_WITH_IMM) {
            text += format(" at 0x%" PRIx64 " rkey 0x%x", record.target.address,
                           record.target.key.host());
        }
        text += format(", %u bytes", record.length);
    }
    if (refusal_ != 0) {
        return text +
               format("; ibv_post_send() said \"%s\"; please report this", std::strerror(refusal_));
    }
    return with_advice(text, entry.cause());
}

} // namespace mlx4::engine
