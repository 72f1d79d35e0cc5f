// SPDX-License-Identifier: BSD-3-Clause
// The posts that end a run, and the ordering between the endpoints of a queue.
#include "iface/send_queue.h"

#include "engine/error.h"
#include "iface/send_resources.h"

namespace mlx4 {
namespace {

using engine::ctrl_seg;

unsigned chunks_of(const ctrl_seg& ctrl) noexcept {
    return ctrl.units() * engine::wqe_unit > engine::wqe_chunk ? 2 : 1;
}

} // namespace

send_queue::send_queue(send_resources& resources, queue_user& user, ibv_srq* srq)
    : user_(&user), resources_(resources) {
    constexpr unsigned segments =
        (wqe_stride - sizeof(ctrl_seg) - sizeof(engine::remote_seg)) / sizeof(engine::data_seg);
    interface& iface = resources.iface();
    drained_.listener = &iface.listener();
    drained_.reached = srq == nullptr;
    qp_ = iface.adapter().create_qp(
        {.type = srq != nullptr ? IBV_QPT_RC : IBV_QPT_XRC_SEND,
         .send_cq = resources.cq(),
         .receive_cq = srq != nullptr ? resources.cq() : nullptr,
         .srq = srq,
         .send_depth = resources.sizes().queue_slots - engine::headroom_for(wqe_stride),
         .send_segments = segments,
         .context = &drained_});
    engine::bind_to_port(qp(), iface.local_port().number(), iface.local_port().pkey_index());
    ring_ = engine::send_ring(qp());
    if (ring_.stride() != wqe_stride) {
        fail(ENOTSUP, "libmlx4 chose a stride of %u, not %u", ring_.stride(), wqe_stride);
    }
    if (srq == nullptr) {
        owners_ = std::make_unique<uct_ep_t*[]>(ring_.slots());
        const auto first_unbiased = reinterpret_cast<uintptr_t>(&owner_of(ring_.slot(0)));
        owners_origin_ = reinterpret_cast<uintptr_t>(owners_.get()) - first_unbiased;
    }
}

// Completions do not bother. If the index has wrapped meanwhile, the cost is one needless fence.
void send_queue::forget_finished_reader() noexcept {
    if (!ring_.is_outstanding(last_fetch_)) {
        reader_ = nullptr;
    }
}

// A write may overtake a read. If that read then fails, nobody could tell whether the write ran,
// so another endpoint's request always waits for it.
uint32_t send_queue::fence_flag_for(const endpoint* owner) noexcept {
    forget_finished_reader();
    if (!fence_next_ && (reader_ == nullptr || reader_ == static_cast<const uct_ep_t*>(owner) ||
                         owner == nullptr)) {
        return 0;
    }
    fence_next_ = false;
    reader_ = nullptr;
    return ctrl_seg::fence;
}

void send_queue::post(wqe_image& image, endpoint* owner, tx_op* op) noexcept {
    const ctrl_seg& model = image.ctrl();
    const engine::opcode opcode = model.op();
    const unsigned chunks = chunks_of(model);
    ring_.prepare(1);
    std::byte* const wqe = ring_.next_slot();
    if (chunks > 1) {
        constexpr unsigned body = engine::wqe_chunk + sizeof(be32);
        std::memcpy(wqe + body, image.data() + body, wqe_stride - body);
        engine::order_dma_writes();
        engine::store_once(engine::segment_at<be32>(wqe, engine::wqe_chunk),
                           engine::segment_at<be32>(image.data(), engine::wqe_chunk));
        ring_.note_long_wqe(chunks);
    }
    std::memcpy(wqe + sizeof model, image.data() + sizeof model, engine::wqe_chunk - sizeof model);

    // A NOP orders nothing, so a fence that is due stays due.
    const bool is_nop = opcode == engine::opcode::nop;
    const uint32_t fence =
        is_nop ? 0 : fence_flag_for(owner) | (model.qpn_size.host() & ctrl_seg::fence);
    const bool signal = resources_.charge(*this) || op != nullptr || is_nop ||
                        unsignalled() + 1 >= resources_.sizes().signal_period;
    auto& ctrl = engine::segment_at<ctrl_seg>(wqe, 0);
    ctrl.qpn_size = ring_.qpn_and_size(model.units() | fence);
    ctrl.srqn_flags =
        (model.srqn_flags & be32(~ctrl_seg::signal)) | be32(signal ? ctrl_seg::signal : 0);
    ctrl.immediate = model.immediate;

    if (op != nullptr) {
        note_signal(*op);
    } else if (signal) {
        last_signal_ = ring_.head();
    }
    if (engine::fetches(opcode) && owner != nullptr) {
        note_fetch(*owner);
        resources_.note_fetch();
    }
    if (owners_) {
        owner_of(wqe) = owner;
    }
    ring_.hand_over(opcode);
    if (resources_.defers_doorbell(*this)) {
        ++deferred_;
        run_ = 0;
        return;
    }
    ring_.announce(resources_.blueflame(), wqe, chunks);
    start_run();
}

void send_queue::ring_deferred() noexcept {
    if (std::exchange(deferred_, 0) == 1) {
        std::byte* wqe = ring_.slot(ring_.head() - 1);
        ring_.announce(resources_.blueflame(), wqe,
                       chunks_of(engine::segment_at<ctrl_seg>(wqe, 0)));
    } else {
        ring_.ring_doorbell();
    }
    start_run();
}

void send_queue::start_run() noexcept {
    run_ = fence_next_ ? 0
                       : std::min({resources_.sizes().signal_period - 1 - unsignalled(),
                                   ring_.room(), ring_.left_in_lap()});
    ring_.prepare(run_);
}

void send_queue::fence() noexcept {
    forget_finished_reader();
    if (reader_ != nullptr) {
        fence_next_ = true;
        run_ = 0;
    }
}

void send_queue::request_signal() noexcept {
    wants_signal_ = unsignalled() > 0;
    if (!wants_signal_) {
        return;
    }
    if (!has_room() || !resources_.has_room_for_nop()) {
        resources_.retry_signals();
        return;
    }
    wants_signal_ = false;
    wqe_image nop{};
    nop.ctrl().qpn_size = be32(1);
    post(nop, nullptr, nullptr);
}

void send_queue::append_flush(tx_op& flush) noexcept {
    flush.index = ring_.head() - 1;
    ops_.push_back(flush);
    request_signal();
}

bool send_queue::has_work_of(const endpoint& ep) const noexcept {
    if (!owners_) {
        return !is_idle();
    }
    for (uint16_t index = ring_.head(); index != ring_.tail();) {
        if (owner_at(--index) == &ep) {
            return true;
        }
    }
    return ops_.find([&](const tx_op& op) { return op.owner == &ep; }) != nullptr;
}

} // namespace mlx4
