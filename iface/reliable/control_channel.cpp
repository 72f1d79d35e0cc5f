// SPDX-License-Identifier: BSD-3-Clause
// Routes control messages, and decides which thread hears them first.
#include "iface/reliable/control_channel.h"

#include "iface/target_atomics.h"

namespace mlx4 {
namespace {

// Not ud_mlx4's, so that the adapter drops its long packets before they meet our short buffers.
constexpr uint32_t control_qkey = 0x1ee7c0de;

// A goodbye says all that the other messages would.
bool is_user_data(uint8_t kind) noexcept {
    return kind == static_cast<uint8_t>(control::kind::atomic_request) ||
           kind == static_cast<uint8_t>(control::kind::atomic_reply);
}

} // namespace

control_channel::control_channel(interface& iface, endpoint_table& endpoints,
                                 const control_options& options)
    : iface_(iface), endpoints_(endpoints), options_(options),
      is_possible_(can_address_datagrams(iface.adapter(), iface.local_port().number(),
                                         iface.domain().settings().ib.gid_index)),
      atomics_(iface), checker_(iface, [this](lock_proof held) { check(held); }) {}

void control_channel::open(lock_proof held, request_handler* requests) {
    if (channel_ || !is_possible_) {
        return;
    }
    uct_iface_params_t plain{};
    plain.field_mask = UCT_IFACE_PARAM_FIELD_OPEN_MODE;
    plain.open_mode = UCT_IFACE_OPEN_MODE_DEVICE;
    requests_ = requests;
    channel_.emplace(iface_, static_cast<channel_client&>(*this), no_blueflame_,
                     receive_layout(plain, datagram_queue::prefix, channel::max_inline_payload),
                     channel_options{.queue = {.qkey = control_qkey,
                                               .send_slots = 64,
                                               .max_posted = requests != nullptr ? 768U : 256U,
                                               .max_buffers = UINT_MAX},
                                     .max_window = 64,
                                     .peer_timeout = options_.peer_timeout,
                                     .close_timeout = options_.close_timeout});
    channel_->listen(held);
}

void control_channel::close(lock_proof held) noexcept {
    if (channel_) {
        leave_atomics_to_events(held);
        checker_.stop(held);
        channel_->close(held, is_user_data);
    }
}

MLX4_INLINE void control_channel::pass_to_endpoint(lock_proof held, link& from, control::kind kind,
                                                   std::span<const std::byte> bytes) noexcept {
    const auto id = read_wire<be64>(bytes);
    if (reliable_endpoint* receiver = id ? endpoints_.find(held, id->host()) : nullptr) {
        receiver->on_control(held, from.peer_id, kind, bytes);
    }
}

MLX4_INLINE void control_channel::dispatch(lock_proof held, link& from,
                                           const message& item) noexcept {
    const auto kind = static_cast<control::kind>(item.kind);
    if (control::goes_to_endpoint(kind)) {
        pass_to_endpoint(held, from, kind, item.bytes());
    } else if (kind == control::kind::atomic_request) {
        serve_atomic(held, from, item.bytes());
    } else if (requests_ != nullptr) {
        requests_->on_request(held, from, kind, item.bytes());
    }
}

unsigned control_channel::receive(poller who) noexcept {
    const async_guard held(iface_.lock());
    if (who == poller::progress && iface_.signal().has(attention::serves_atomics)) {
        serve_atomics_by_polling(held);
    }
    poller_ = who;
    const unsigned packets = channel_->poll(held, [&](link& from, const message& item) {
        dispatch(held, from, item);
        return disposition::done;
    });
    poller_ = poller::any_thread;
    return packets;
}

void control_channel::serve_atomics_by_polling(lock_proof held) noexcept {
    progress_has_polled_ = true;
    if (!channel_->is_polled()) {
        start_checks(held) ? channel_->set_polled(held, true) : leave_atomics_to_events(held);
    }
    release_atomics(held);
}

bool control_channel::prepare_to_sleep(lock_proof held) noexcept {
    leave_atomics_to_events(held);
    return expected_replies_ == 0 || channel_->poll_and_arm(held, true);
}

// The first atomic wakes the asynchronous thread. It asks progress to take the next ones.
void control_channel::serve_atomic(lock_proof held, link& from,
                                   std::span<const std::byte> bytes) noexcept {
    if (const auto request = read_wire<control::atomic_request>(bytes)) {
        release_atomics(held);
        atomics_.on_request(held, *channel_, from, *request);
    }
    checks_without_atomic_ = 0;
    iface_.signal().set(attention::serves_atomics, !iface_.signal().user_sleeps());
    if (atomics_.is_holding(held)) {
        start_checks(held);
    }
}

void control_channel::release_atomics(lock_proof held) noexcept {
    if (atomics_.is_holding(held) && atomics_.release(held, *channel_)) {
        checks_without_atomic_ = 0;
        start_checks(held);
    }
}

bool control_channel::start_checks(lock_proof held) noexcept {
    try {
        checker_.run_every(held, std::chrono::milliseconds(1));
        return true;
    } catch (const std::exception&) {
        return false;
    }
}

// Takes the atomics back from a progress that has stopped, or that has had none for a while. After
// half a second a held atomic is left to tick(), since its sender may be dead.
void control_channel::check(lock_proof held) noexcept {
    constexpr unsigned most_while_polled = 50;
    constexpr unsigned most_while_holding = 500;
    release_atomics(held);
    ++checks_without_atomic_;
    if (channel_->is_polled() && (!std::exchange(progress_has_polled_, false) ||
                                  checks_without_atomic_ > most_while_polled)) {
        leave_atomics_to_events(held);
        on_channel_event(held);
    }
    if (!channel_->is_polled() &&
        (!atomics_.is_holding(held) || checks_without_atomic_ > most_while_holding)) {
        checker_.stop(held);
    }
}

void control_channel::leave_atomics_to_events(lock_proof held) noexcept {
    iface_.signal().set(attention::serves_atomics, false);
    if (channel_) {
        channel_->set_polled(held, false);
    }
}

disposition control_channel::on_message(link& from, const message& item, bool) noexcept {
    dispatch(async_guard(iface_.lock()), from, item);
    return disposition::done;
}

void control_channel::on_unreliable(lock_proof held, link& from, uint8_t kind, uint64_t a,
                                    uint64_t b) noexcept {
    if (static_cast<control::kind>(kind) <= control::kind::ring_room) {
        pass_to_endpoint(held, from, static_cast<control::kind>(kind),
                         bytes_of(control::word{be64(a), be64(b)}));
    }
}

void control_channel::on_channel_event(lock_proof held) noexcept {
    const attention& signal = iface_.signal();
    channel_->poll_and_arm(held, signal.has(attention::expects_replies) && signal.user_sleeps());
    channel_->resume();
}

} // namespace mlx4
