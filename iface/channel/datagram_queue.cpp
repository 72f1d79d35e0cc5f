// SPDX-License-Identifier: BSD-3-Clause
// Creates, stocks and restarts a UD QP.
#include "iface/channel/datagram_queue.h"

#include "engine/error.h"
#include "iface/await.h"

namespace mlx4 {
namespace {

constexpr unsigned idle_buffers = 16;
constexpr unsigned signal_period = 32;

} // namespace

datagram_queue::datagram_queue(interface& iface, engine::blueflame& reg,
                               const receive_layout& layout, const sizes& wanted,
                               std::function<void(lock_proof)> on_event)
    : blueflame_(reg), wanted_posted_(std::min(idle_buffers, wanted.max_posted)),
      max_posted_(wanted.max_posted), buffer_bytes_(prefix + layout.payload_size),
      qkey_(wanted.qkey), iface_(iface),
      buffers_(iface, layout, wanted_posted_, wanted.max_buffers, &iface.lock()),
      cq_(iface, wanted.send_slots * 2 + max_posted_, std::move(on_event)), reader_(cq_.queue()),
      qp_(iface.adapter().create_qp({.type = IBV_QPT_UD,
                                     .send_cq = cq_.queue().get(),
                                     .receive_cq = cq_.queue().get(),
                                     .send_depth = wanted.send_slots - engine::headroom_for(stride),
                                     .send_segments = 1 + packet::max_pieces,
                                     .receive_depth = max_posted_})) {
    iface.counters().qps_created.add();
    receives_ = engine::receive_ring(qp_.get());
    start_qp();
    if (sends_.stride() != stride) {
        fail(ENOTSUP, "libmlx4 chose a stride of %u for a UD QP, not %u", sends_.stride(), stride);
    }
}

void datagram_queue::start_qp() {
    const port& local = iface_.local_port();
    engine::bind_to_port(qp_.get(), local.number(), local.pkey_index(), qkey_);
    sends_ = engine::send_ring(qp_.get());
    last_signalled_ = 0;
    publish();
    engine::make_ready(qp_.get());
}

void datagram_queue::restart() {
    run_ = 0;
    if (int err = engine::force_state(qp_.get(), IBV_QPS_RESET)) {
        fail_to("reset a UD QP", err);
    }
    retired_ += sends_.outstanding();
    reader_.clean([](const engine::cqe&) { return true; });
    while (receives_.posted() > 0) {
        buffers_.put(buffers_.buffer_of(payload_in(take_received())));
    }
    receives_.restart();
    start_qp();
}

uint32_t datagram_queue::start_run() noexcept {
    const unsigned period = std::min(signal_period, sends_.capacity() / 2);
    unsigned since_signal = static_cast<uint16_t>(sends_.head() - last_signalled_);
    const bool signal = since_signal >= period;
    if (signal) {
        last_signalled_ = sends_.head();
        since_signal = 0;
    }
    run_ = std::min({period - since_signal, sends_.room(), std::max(sends_.left_in_lap(), 1U)});
    sends_.prepare(run_);
    return signal ? engine::ctrl_seg::signal : 0;
}

std::byte* datagram_queue::begin(const engine::datagram_seg& to, uint32_t& flags) noexcept {
    if (run_ == 0) {
        flags |= start_run();
    }
    --run_;
    std::byte* wqe = sends_.next_slot();
    engine::segment_at<engine::datagram_seg>(wqe, sizeof(engine::ctrl_seg)) = to;
    return wqe;
}

void datagram_queue::finish(std::byte* wqe, unsigned units, uint32_t flags) noexcept {
    const unsigned chunks = (units * engine::wqe_unit + engine::wqe_chunk - 1) / engine::wqe_chunk;
    engine::segment_at<engine::ctrl_seg>(wqe, 0).srqn_flags = be32(flags);
    sends_.write_size(wqe, units);
    sends_.note_long_wqe(chunks);
    sends_.hand_over(engine::opcode::send);
    sends_.announce(blueflame_, wqe, chunks);
}

void datagram_queue::send_inline(const engine::datagram_seg& to, const void* bytes, unsigned length,
                                 uint32_t flags) noexcept {
    constexpr unsigned per_chunk = engine::wqe_chunk - engine::inline_header;
    std::byte* const wqe = begin(to, flags);
    const auto* from = static_cast<const std::byte*>(bytes);
    for (std::byte* chunk = wqe + payload_offset;; chunk += engine::wqe_chunk) {
        std::memcpy(chunk + engine::inline_header, from, per_chunk);
        engine::close_inline(chunk, std::min(length, per_chunk));
        if (length <= per_chunk) {
            finish(wqe, engine::units_for(chunk - wqe + engine::inline_header + length), flags);
            return;
        }
        length -= per_chunk;
        from += per_chunk;
    }
}

void datagram_queue::send_copy(const engine::datagram_seg& to, std::span<const std::byte> bytes,
                               uint32_t flags) noexcept {
    if ((flags & engine::ctrl_seg::signal) != 0) {
        last_signalled_copy_ = retired_ + sends_.outstanding();
    }
    std::array<std::byte, max_inline> padded{};
    std::copy_n(bytes.data(), bytes.size(), padded.data());
    send_inline(to, padded.data(), bytes.size(), flags);
}

uint32_t datagram_queue::send_gathered(const engine::datagram_seg& to, packet& item,
                                       uint32_t flags) noexcept {
    const uint32_t post = retired_ + sends_.outstanding();
    std::byte* const wqe = begin(to, flags);
    auto* segments = &engine::segment_at<engine::data_seg>(wqe, payload_offset);
    for (unsigned i = item.pieces; i > 0; --i) {
        const engine::data_seg& piece = item.user_pieces()[i - 1];
        engine::write_data(segments[i], reinterpret_cast<const void*>(piece.address.host()),
                           piece.length.host(), piece.lkey);
    }
    engine::write_data(segments[0], &item.header, sizeof item.header + item.length, item.lkey);
    finish(wqe, payload_offset / engine::wqe_unit + 1 + item.pieces,
           flags | engine::ctrl_seg::signal);
    return post;
}

bool datagram_queue::await(uint32_t post) const noexcept {
    // A datagram needs nothing from its receiver, so this takes microseconds.
    constexpr std::chrono::milliseconds patience(200);
    return is_done(post) || iface_.adapter().events().device_failed() ||
           await_wqe(reader_, sends_, sends_.tail() + (post - retired_), patience);
}

void datagram_queue::retire_ahead() noexcept {
    reader_.clean([this](const engine::cqe& entry) {
        if (entry.is_good_send() && sends_.is_outstanding(entry.wqe_index.host())) {
            retire(entry);
        }
        return entry.is_good_send();
    });
}

void datagram_queue::drain() const noexcept {
    if (last_signalled_copy_ && *last_signalled_copy_ - retired_ < sends_.outstanding()) {
        await(*last_signalled_copy_);
    }
}

void datagram_queue::expect_burst(unsigned packets) noexcept {
    constexpr unsigned margin = 4;
    wanted_posted_ = std::clamp(std::bit_ceil(packets * margin), wanted_posted_, max_posted_);
}

void datagram_queue::expect_peers(unsigned peers) noexcept {
    wanted_posted_ = std::clamp(idle_buffers + peers, wanted_posted_, max_posted_);
}

void datagram_queue::top_up(unsigned wanted) noexcept {
    while (receives_.posted() < wanted) {
        receive_buffer* buffer = buffers_.get_or_wait();
        if (buffer == nullptr) {
            break;
        }
        const auto start = reinterpret_cast<uintptr_t>(buffers_.payload_of(*buffer) - prefix);
        receives_.post_single({be32(buffer_bytes_), buffer->lkey, be64(start)});
    }
    buffers_.update_am_flags();
}

} // namespace mlx4
