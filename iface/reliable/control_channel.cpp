// SPDX-License-Identifier: BSD-3-Clause
// Routes control messages, and decides which thread hears them first.
#include "iface/reliable/control_channel.h"

#include "iface/target_atomics.h"

namespace mlx4 {
namespace {

// Not ud_mlx4's, so that the adapter drops its long packets before they meet our short buffers.
constexpr uint32_t control_qkey = 0x1ee7c0de;

} // namespace

control_channel::control_channel(interface& iface, endpoint_table& endpoints,
                                 const control_options& options)
    : iface_(iface), endpoints_(endpoints), options_(options),
      is_possible_(can_address_datagrams(iface.adapter(), iface.local_port().number(),
                                         iface.domain().settings().ib.gid_index)),
      progress_check_(iface, [this](lock_proof held) { check_on_progress(held); }) {}

void control_channel::open(lock_proof, request_handler* requests) {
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
    channel_->listen();
}

void control_channel::close(lock_proof held) noexcept {
    if (channel_) {
        leave_atomics_to_events(held);
        channel_->close();
    }
}

unsigned control_channel::poll(lock_proof held) noexcept {
    if (expected_replies_ == 0) {
        return 0;
    }
    progress_has_polled_ = true;
    if (atomics_ == atomics_come::lately) {
        poll_for_atomics(held);
    }
    is_in_progress_ = true;
    const unsigned packets = channel_->poll();
    is_in_progress_ = false;
    return packets;
}

bool control_channel::prepare_to_sleep(lock_proof held) noexcept {
    leave_atomics_to_events(held);
    return expected_replies_ == 0 || channel_->poll_and_arm(true);
}

void control_channel::serve_atomic(lock_proof held, link& from,
                                   std::span<const std::byte> bytes) noexcept {
    if (const auto request = read_wire<control::atomic_request>(bytes)) {
        send(held, from, control::kind::atomic_reply, execute_atomic(held, iface_, *request),
             false);
    }
    checks_without_atomic_ = 0;
    if (atomics_ == atomics_come::by_event && !iface_.signal().user_sleeps()) {
        atomics_ = atomics_come::lately;
        expect_replies(held, 1);
    }
}

void control_channel::poll_for_atomics(lock_proof held) noexcept {
    try {
        progress_check_.run_every(held, std::chrono::milliseconds(1));
        atomics_ = atomics_come::by_polling;
        channel_->set_polled(true);
    } catch (const std::exception&) {
        leave_atomics_to_events(held);
    }
}

void control_channel::check_on_progress(lock_proof held) noexcept {
    constexpr unsigned most_quiet_checks = 50;
    if (!std::exchange(progress_has_polled_, false) ||
        ++checks_without_atomic_ > most_quiet_checks) {
        leave_atomics_to_events(held);
        on_channel_event();
    }
}

void control_channel::leave_atomics_to_events(lock_proof held) noexcept {
    if (std::exchange(atomics_, atomics_come::by_event) != atomics_come::by_event) {
        progress_check_.stop(held);
        channel_->set_polled(false);
        expect_replies(held, -1);
    }
}

void control_channel::pass_to_endpoint(lock_proof held, link& from, control::kind kind,
                                       std::span<const std::byte> bytes) noexcept {
    const auto id = read_wire<be64>(bytes);
    endpoint* receiver = id ? endpoints_.find(held, id->host()) : nullptr;
    if (receiver != nullptr && receiver->attached_link() == &from) {
        receiver->on_reply(held, kind, bytes);
    }
}

disposition control_channel::on_message(link& from, const message& item, bool) noexcept {
    const auto held = lock_proof::of_handler();
    const auto kind = static_cast<control::kind>(item.kind);
    if (kind == control::kind::atomic_request) {
        serve_atomic(held, from, item.bytes());
    } else if (control::goes_to_endpoint(kind)) {
        pass_to_endpoint(held, from, kind, item.bytes());
    } else if (requests_ != nullptr) {
        requests_->on_request(held, from, kind, item.bytes());
    }
    return disposition::done;
}

void control_channel::on_unreliable(link& from, uint8_t kind, uint64_t a, uint64_t b) noexcept {
    if (static_cast<control::kind>(kind) <= control::kind::ring_room) {
        pass_to_endpoint(lock_proof::of_handler(), from, static_cast<control::kind>(kind),
                         bytes_of(control::word{be64(a), be64(b)}));
    }
}

void control_channel::on_channel_event() noexcept {
    channel_->poll_and_arm(expected_replies_ > 0 && iface_.signal().user_sleeps());
    channel_->resume();
}

} // namespace mlx4
