// SPDX-License-Identifier: BSD-3-Clause
// The posts that end a run, and the ordering between the endpoints of a queue.
#include "iface/reliable/send_queue.h"

#include "engine/error.h"
#include "iface/reliable/send_resources.h"

namespace mlx4 {

using engine::ctrl_seg;

send_queue::send_queue(send_resources& resources, queue_user& user, const queue_spec& spec)
    : user_(&user), resources_(resources) {
    constexpr unsigned segments = (wqe_stride - engine::atomic_offset) / sizeof(engine::data_seg);
    const bool is_shared = spec.type == IBV_QPT_XRC_SEND;
    interface& iface = resources.iface();
    drained_.listener = &iface.listener();
    drained_.reached = is_shared; // an initiator receives nothing
    qp_ = iface.adapter().create_qp(
        {.type = spec.type,
         .send_cq = resources.cq(),
         .receive_cq = is_shared ? nullptr : resources.cq(),
         .srq = spec.srq,
         .send_depth = resources.sizes().queue_slots - engine::headroom_for(wqe_stride),
         .send_segments = segments,
         .context = &drained_});
    iface.counters().qps_created.add();
    engine::bind_to_port(qp(), iface.local_port().number(), iface.local_port().pkey_index());
    ring_ = engine::send_ring(qp());
    if (ring_.stride() != wqe_stride) {
        fail(ENOTSUP, "libmlx4 chose a stride of %u, not %u", ring_.stride(), wqe_stride);
    }
    if (is_shared) {
        owners_ = std::make_unique<uct_ep_t*[]>(ring_.slots());
        const auto first_unbiased = reinterpret_cast<uintptr_t>(&owner_of(ring_.slot(0)));
        owners_origin_ = reinterpret_cast<uintptr_t>(owners_.get()) - first_unbiased;
    }
}

// A completion does not clear fetcher_, to save its time. Every post() looks instead, and so long
// before the 16-bit index comes round again.
void* send_queue::unfenced_fetcher() noexcept {
    if (!ring_.is_outstanding(last_fetch_)) {
        fetcher_ = nullptr;
    }
    return fetcher_;
}

bool send_queue::may_have_unfenced_fetch(const endpoint& ep) noexcept {
    const void* fetcher = unfenced_fetcher();
    return fetcher == &ep || fetcher == several();
}

void send_queue::fence_fetchers() noexcept {
    if (void* fetcher = unfenced_fetcher(); fetcher == several()) {
        for (uint16_t index = ring_.tail(); index != ring_.head(); ++index) {
            if (engine::fetches(ctrl_at(index).op())) {
                owner_at(index)->fence();
            }
        }
    } else if (fetcher != nullptr) {
        static_cast<endpoint*>(fetcher)->fence();
    }
}

// A write may overtake a read. If that read then fails, nobody could tell whether the write ran,
// so another endpoint's request waits for it, unless it is a read too and can be repeated without
// harm. An endpoint's own fences come in its WQEs.
MLX4_INLINE uint32_t send_queue::fence_flag_for(const ctrl_seg& model,
                                                const endpoint* owner) noexcept {
    const void* fetcher = unfenced_fetcher();
    if ((model.qpn_size.host() & ctrl_seg::fence) == 0 &&
        (fetcher == nullptr || fetcher == owner || model.op() == engine::opcode::nop ||
         model.op() == engine::opcode::read)) {
        return 0;
    }
    fetcher_ = nullptr;
    return ctrl_seg::fence;
}

// All but the control segment. Rule: the word that opens a later chunk is written last.
MLX4_INLINE void send_queue::copy_in(wqe_image& image, unsigned chunks) noexcept {
    std::byte* const wqe = ring_.next_slot();
    for (unsigned start = engine::wqe_chunk; start < chunks * engine::wqe_chunk;
         start += engine::wqe_chunk) {
        const unsigned body = start + sizeof(be32);
        std::memcpy(wqe + body, image.data() + body, engine::wqe_chunk - sizeof(be32));
        engine::order_dma_writes();
        engine::store_once(engine::segment_at<be32>(wqe, start),
                           engine::segment_at<be32>(image.data(), start));
        ring_.note_long_wqe(chunks);
    }
    std::memcpy(wqe + sizeof(ctrl_seg), image.data() + sizeof(ctrl_seg),
                engine::wqe_chunk - sizeof(ctrl_seg));
}

void send_queue::post(wqe_image& image, endpoint* owner, tx_op* op) noexcept {
    const ctrl_seg& model = image.ctrl();
    const engine::opcode opcode = model.op();
    const bool is_ours = is_housekeeping(model);
    // The user's flush must not have to wait for the peer to answer our own request.
    if (is_ours && opcode != engine::opcode::nop && user_head() == ring_.head() &&
        ring_.room() > 1 && !resources_.cq_room().is_low()) {
        request_signal();
    }
    MLX4_ASSERT(has_room() && user_ != nullptr);
    housekeeping_begin_ = is_ours ? user_head() : ring_.head();
    housekeeping_end_ = ring_.head() + (is_ours ? 1 : 0);

    ring_.prepare(1);
    copy_in(image, chunks_for(model.units()));
    std::byte* const wqe = ring_.next_slot();
    const bool signal = resources_.charge(*this) ||
                        (model.srqn_flags.host() & ctrl_seg::signal) != 0 ||
                        unsignalled() + 1 >= resources_.sizes().signal_period ||
                        (is_ours && resources_.iface().tested().nop_stalls);
    auto& ctrl = engine::segment_at<ctrl_seg>(wqe, 0);
    ctrl.qpn_size = ring_.qpn_and_size(model.units() | fence_flag_for(model, owner));
    ctrl.srqn_flags = model.srqn_flags | be32(signal ? ctrl_seg::signal : 0);
    ctrl.immediate = model.immediate;

    if (op != nullptr) {
        note_op(*op);
    }
    if (signal) {
        note_signal();
    }
    if (engine::fetches(opcode)) {
        const bool is_alone = fetcher_ == nullptr || fetcher_ == owner;
        note_fetch(*owner);
        fetcher_ = is_alone ? fetcher_ : several();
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
    announce(wqe, model.units());
    start_run();
}

// No driver pushes a WQE of a single unit by BlueFlame, so neither do we.
MLX4_INLINE void send_queue::announce(const std::byte* wqe, unsigned units) noexcept {
    if (units > 1) {
        ring_.announce(resources_.blueflame(), wqe, chunks_for(units));
    } else {
        ring_.ring_doorbell();
    }
}

void send_queue::ring_deferred() noexcept {
    if (std::exchange(deferred_, 0) == 1) {
        const uint16_t last = ring_.head() - 1;
        announce(ring_.slot(last), ctrl_at(last).units());
    } else {
        ring_.ring_doorbell();
    }
    start_run();
}

MLX4_INLINE void send_queue::start_run() noexcept {
    const unsigned until_signal = resources_.sizes().signal_period - 1 - unsignalled();
    run_ = static_cast<int>(std::min(until_signal, std::min(ring_.room(), ring_.left_in_lap())));
    ring_.prepare(run_);
}

// Stock UCX's way to flush: a packet that asks for an acknowledgement. Housekeeping is always
// signalled on such an adapter, so the last WQE is a user's, and this one shares its fate.
void send_queue::post_empty_write() noexcept {
    const uint16_t last = ring_.head() - 1;
    const be32 srqn(ctrl_at(last).srqn_flags.host() & ~uint32_t{UINT8_MAX});
    wqe_image write{};
    write.set_control(engine::opcode::write, engine::atomic_offset / engine::wqe_unit,
                      srqn | be32(ctrl_seg::signal), be32(0));
    post(write, owners_ ? owner_at(last) : nullptr, nullptr);
}

void send_queue::request_signal() noexcept {
    wants_signal_ = unsignalled() > 0;
    if (!wants_signal_) {
        return;
    }
    if (!has_room() || !resources_.cq_room().admits_nop()) {
        resources_.retry_signals();
        return;
    }
    wants_signal_ = false;
    if (resources_.iface().tested().nop_stalls) [[unlikely]] {
        post_empty_write();
        return;
    }
    wqe_image nop;
    std::fill_n(nop.data(), engine::wqe_chunk, std::byte{0});
    nop.set_control(engine::opcode::nop, 1, be32(ctrl_seg::signal), be32(0));
    post(nop, nullptr, nullptr);
}

// Its index may be that of a WQE that is retired already, if a completion's callback flushes.
void send_queue::append_flush(tx_op& flush) noexcept {
    flush.index = (owners_ ? ring_.head() : user_head()) - 1;
    ops_.push_back(flush);
    request_signal();
}

bool send_queue::is_flushed() const noexcept {
    return !ring_.is_outstanding(user_head() - 1) && ops_.empty();
}

bool send_queue::has_work_of(const endpoint& ep) const noexcept {
    if (!owners_) {
        return !is_flushed();
    }
    for (uint16_t index = ring_.head(); index != ring_.tail();) {
        if (owner_at(--index) == &ep) {
            return true;
        }
    }
    return ops_.find([&](const tx_op& op) { return op.owner == &ep; }) != nullptr;
}

bool send_queue::rest_if_unused() noexcept {
    const bool is_unused = std::exchange(head_at_flush_, ring_.head()) == ring_.head();
    run_ = is_unused ? 0 : run_;
    return is_unused;
}

void send_queue::stop() noexcept {
    MLX4_ASSERT(user_ != nullptr);
    user_ = nullptr;
    if (int err = engine::force_state(qp(), IBV_QPS_ERR)) {
        ucs_diag("%s: cannot stop QP 0x%x: %s", resources_.iface().name(), qp()->qp_num,
                 std::strerror(err));
    }
}

bool send_queue::is_drained(bool ticked) noexcept {
    ticks_stopped_ += ticked ? 1 : 0;
    return drained_.reached || ticks_stopped_ >= 2;
}

} // namespace mlx4
