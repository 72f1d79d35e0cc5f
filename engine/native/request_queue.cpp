// SPDX-License-Identifier: BSD-3-Clause
// The posts that end a run, and the copies of requests.
#include "engine/native/request_queue.h"

#include "engine/error.h"
#include "engine/native/describe.h"

#include <utility>

namespace mlx4::engine {

bool saved_request::writes_to(uint64_t address) const noexcept {
    remote_seg remote;
    std::memcpy(static_cast<void*>(&remote), wqe_.data() + remote_offset, sizeof remote);
    return !shape.is_send() && !shape.is_nop() && !shape.fetches() &&
           remote.address.host() == address;
}

// libmlx4 derives the stride from the longest gather list.
qp_spec request_queue::sized(qp_spec spec, unsigned slots) noexcept {
    const unsigned header = spec.type == IBV_QPT_UD ? datagram_offset : atomic_offset;
    static_assert(send_headroom == headroom_for(request_stride));
    spec.send_depth = slots - send_headroom;
    spec.send_segments = (request_stride - header) / sizeof(data_seg);
    return spec;
}

request_queue::request_queue(ibv_qp* qp, unsigned slots, unsigned signal_period, unsigned reserve)
    : wq_(qp), signal_period_(std::min(signal_period, wq_.capacity() / 2)), reserve_(reserve) {
    if (wq_.stride() != request_stride || wq_.slots() < slots) {
        fail(ENOTSUP, "libmlx4 chose %u slots of %u bytes, not %u of %u", wq_.slots(), wq_.stride(),
             slots, request_stride);
    }
}

// The fast path does not record the signals that expect_flush() adds, so the WQE is asked.
bool request_queue::is_covered() noexcept {
    const ctrl_seg& last = segment_at<ctrl_seg>(wq_.slot(head() - 1), 0);
    if (unsignalled() > 0 && (last.srqn_flags.host() & ctrl_seg::signal) != 0) {
        last_signal_ = head() - 1;
    }
    return unsignalled() == 0;
}

// Rule: the word that opens a later chunk is written last.
void request_queue::post(const saved_request& request) noexcept {
    wq_.prepare(1);
    std::byte* const wqe = wq_.next_slot();
    const std::byte* const from = request.wqe_.data();
    for (unsigned start = wqe_chunk; start < request.shape.chunks_ * wqe_chunk;
         start += wqe_chunk) {
        be32 first;
        std::memcpy(static_cast<void*>(&first), from + start, sizeof first);
        std::memcpy(wqe + start + sizeof first, from + start + sizeof first,
                    wqe_chunk - sizeof first);
        order_dma_writes();
        store_once(segment_at<be32>(wqe, start), first);
    }
    std::memcpy(wqe + sizeof(ctrl_seg), from + sizeof(ctrl_seg), wqe_chunk - sizeof(ctrl_seg));
    post_written(request.shape, request.route, request.flags);
}

// No driver pushes a WQE of a single unit by BlueFlame, so neither do we.
void request_queue::announce(blueflame& reg) noexcept {
    std::byte* const last = wq_.slot(head() - 1);
    const unsigned units = segment_at<ctrl_seg>(last, 0).units();
    if (std::exchange(unannounced_, 0) == 1 && units > 1) {
        wq_.announce(reg, last, chunks_for(units));
    } else {
        wq_.ring_doorbell();
    }
    const unsigned usable = std::max<unsigned>(room(), reserve_) - reserve_;
    run_ =
        static_cast<int>(std::min({signal_period_ - 1 - unsignalled(), usable, wq_.left_in_lap()}));
    wq_.prepare(run_);
}

saved_request request_queue::copy_of(uint16_t index) const noexcept {
    const ctrl_seg& control = segment_at<ctrl_seg>(wq_.slot(index), 0);
    saved_request copy;
    std::memcpy(copy.wqe_.data(), &control, request_stride);
    copy.shape = {control.op(), control.units(), chunks_for(control.units())};
    copy.route = {request_route::srq_name(control.srqn_flags.host() >> ctrl_seg::srqn_shift),
                  control.immediate};
    copy.flags = {.signal = (control.srqn_flags.host() & ctrl_seg::signal) != 0,
                  .fence = (control.qpn_size.host() & ctrl_seg::fence) != 0,
                  .solicited = (control.srqn_flags.host() & ctrl_seg::solicited) != 0};
    return copy;
}

std::string request_queue::describe_error(completion entry, ibv_qp_type type) const {
    std::string text = describe(entry.entry());
    if (entry.is_send()) {
        text += ", in " + describe_wqe(wq_.slot(entry.request_index()), type);
    }
    return with_advice(text, entry.cause());
}

} // namespace mlx4::engine
