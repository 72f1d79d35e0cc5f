// SPDX-License-Identifier: BSD-3-Clause
// Creates, stocks and restarts a UD QP.
#include "iface/channel/datagram_queue.h"

#include "engine/error.h"

namespace mlx4 {
namespace {

constexpr unsigned signal_period = 64; // as stock's

} // namespace

datagram_queue::datagram_queue(interface& iface, engine::blueflame& reg,
                               const receive_layout& layout, const sizes& wanted,
                               std::function<void(lock_proof)> on_event)
    : blueflame_(reg), send_slots_(wanted.send_slots),
      wanted_posted_(std::min(idle_buffers, wanted.max_posted)), max_posted_(wanted.max_posted),
      buffer_bytes_(prefix + layout.payload_size), qkey_(wanted.qkey), iface_(iface),
      buffers_(iface, layout, wanted_posted_, wanted.max_buffers, &iface.lock()),
      cq_(iface, wanted.send_slots * 2 + max_posted_, std::move(on_event)), reader_(cq_.queue()),
      qp_(iface.adapter().create_qp(engine::request_queue::sized({.type = IBV_QPT_UD,
                                                                  .send_cq = cq_.queue().get(),
                                                                  .receive_cq = cq_.queue().get(),
                                                                  .receive_depth = max_posted_},
                                                                 wanted.send_slots))) {
    iface.counters().qps_created.add();
    receives_ = engine::receive_wq(qp_.get(), max_posted_);
    start_qp();
}

void datagram_queue::start_qp() {
    const port& local = iface_.local_port();
    engine::bind_to_port(qp_.get(), local.number(), local.pkey_index(), qkey_);
    sends_ = engine::request_queue(qp_.get(), send_slots_, signal_period, reserve);
    publish();
    engine::make_ready(qp_.get());
}

void datagram_queue::restart() {
    sends_.end_run();
    if (int err = engine::force_state(qp_.get(), IBV_QPS_RESET)) {
        fail_to("reset a UD QP", err);
    }
    retired_ += sends_.outstanding();
    reader_.clean([](engine::completion) { return true; });
    while (receives_.posted() > 0) {
        buffers_.put(buffers_.buffer_of(payload_in(take_received())));
    }
    receives_.restart();
    start_qp();
}

void datagram_queue::send_copy(const engine::datagram_address& to, std::span<const std::byte> bytes,
                               engine::request_flags flags) noexcept {
    if (flags.signal) {
        last_signalled_copy_ = retired_ + sends_.outstanding();
    }
    std::array<std::byte, max_inline> padded{};
    std::copy_n(bytes.data(), bytes.size(), padded.data());
    send_padded(to, padded.data(), bytes.size(), flags);
}

void datagram_queue::send_gathered(const engine::datagram_address& to, packet& item,
                                   bool is_urgent) noexcept {
    item.last_post = retired_ + sends_.outstanding();
    item.flags |= item.is(packet::posted) ? packet::reposted : packet::posted;
    const uint32_t length = sizeof item.header + item.length;
    sends_.post_now({.signal = item.is(packet::reposted), .solicited = is_urgent}, blueflame_,
                    [&](engine::request_writer request) MLX4_INLINE_LAMBDA {
                        request.set_destination(to);
                        return request.gathered_datagram({&item.header, length, item.lkey},
                                                         {item.user_pieces(), item.pieces});
                    });
}

// The receiver ignores a datagram that is too short for a header. The queue's last slot is kept
// for this one.
void datagram_queue::request_signal(const engine::datagram_address& to) noexcept {
    if (!sends_.is_covered()) {
        send_copy(to, bytes_of(uint64_t{0}), {.signal = true});
    }
}

bool datagram_queue::await(uint32_t post) const noexcept {
    // A datagram needs nothing from its receiver, so this takes microseconds.
    constexpr std::chrono::milliseconds patience(200);
    return is_done(post) || iface_.adapter().events().device_failed() ||
           sends_.await(reader_, sends_.tail() + (post - retired_), deadline(patience));
}

void datagram_queue::retire_ahead() noexcept {
    reader_.clean([this](engine::completion entry) {
        if (entry.is_good_send() && sends_.is_outstanding(entry.request_index())) {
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
        receives_.post(datagram_queue::buffer(
            {buffers_.payload_of(*buffer) - prefix, buffer_bytes_, buffer->lkey}));
    }
    buffers_.update_am_flags();
}

} // namespace mlx4
