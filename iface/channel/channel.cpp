// SPDX-License-Identifier: BSD-3-Clause
// Polls, arms and closes a channel, and finds the packets of one user.
#include "iface/channel/channel.h"

#include "engine/engine.h"

namespace mlx4 {
namespace {

constexpr unsigned least_burst = 16; // packets in one poll: stock's default RX_MAX_POLL

// Whether `user` waits for this packet. With null, whether any user does.
bool is_awaited(const packet& item, const link_user* user) noexcept {
    return user != nullptr ? item.owner == user : item.owner != nullptr;
}

void for_packets_of(const link_user& user, const fifo<packet>& packets, auto&& visit) noexcept {
    for (packet* item = packets.front(); item != nullptr; item = item->next) {
        if (item->owner == &user) {
            visit(*item);
        }
    }
}

traffic* traffic_of(const link_user& user) noexcept {
    return user.attached_link() != nullptr ? user.attached_link()->busy() : nullptr;
}

} // namespace

channel::channel(interface& iface, channel_client& client, engine::blueflame& reg,
                 const receive_layout& layout, const channel_options& options)
    : iface_(iface), client_(client), options_(options),
      full_poll_(std::min(options.max_poll, least_burst)),
      queue_(iface, reg, layout, options.queue,
             [&client](lock_proof held) { client.on_channel_event(held); }),
      packets_(iface, queue_, client, layout.payload_size, options), links_(options.max_window),
      sender_(parts()), manager_(parts(), sender_,
                                 [this](lock_proof held) {
                                     client_.on_channel_event(held);
                                     tick();
                                 }),
      receiver_(parts(), sender_, manager_, layout.payload_size) {}

void channel::detach(link_user& user) noexcept {
    const auto disown = [](packet& item) { item.owner = nullptr; };
    for_packets_of(user, packets_.draining(), disown);
    if (const traffic* flow = traffic_of(user)) {
        for_packets_of(user, flow->sent.packets(), disown);
    }
    if (link* peer = user.attached_link()) {
        peer->remove_user(user);
    }
}

void channel::cancel(link_user& user, ucs_status_t status) noexcept {
    const auto let_go = [&](packet& item) {
        if (item.pieces > 0 && !queue_.await(item.last_post)) {
            ucs_diag("%s: the adapter still holds a canceled send", iface_.name());
        }
        item.owner = nullptr;
        item.pieces = 0;
        if (uct_completion_t* completion = std::exchange(item.completion, nullptr)) {
            client_.on_finished(&user, *completion, status);
        }
    };
    for_packets_of(user, packets_.draining(), let_go);
    if (const traffic* flow = traffic_of(user)) {
        if (holds_memory_of(user)) {
            queue_.request_signal(flow->owner.destination());
        }
        // Later packets follow a canceled one in sequence, so it still goes out, but empty. A
        // fragment keeps its data, since the receiver must not get a message with a hole in it.
        for_packets_of(user, flow->sent.packets(), [&](packet& item) {
            let_go(item);
            if ((item.kind & ~packet_kind::wants_ack) != packet_kind::fragment) {
                item.kind = packet_kind::ping | (item.kind & packet_kind::wants_ack);
                item.length = 0;
            }
        });
    }
}

bool channel::holds_memory_of(const link_user& user) const noexcept {
    const auto refers = [&](const packet& item) {
        return item.owner == &user && (item.pieces > 0 || item.completion != nullptr);
    };
    const traffic* flow = traffic_of(user);
    return packets_.draining().find(refers) || (flow && flow->sent.packets().find(refers));
}

bool channel::is_waiting_on(traffic& flow, const link_user* user, bool hurry) noexcept {
    bool has_awaited = false;
    bool has_asked = false; // for an acknowledgement, since the last packet that is awaited
    for (packet* item = flow.sent.packets().front(); item != nullptr; item = item->next) {
        if (is_awaited(*item, user)) {
            has_awaited = true;
            has_asked = false;
        }
        has_asked |= (item->kind & packet_kind::wants_ack) != 0;
    }
    if (hurry && has_awaited && !has_asked) {
        send_flush(flow.owner, nullptr, nullptr);
    }
    return has_awaited;
}

bool channel::is_waiting(const link_user* user, bool hurry) noexcept {
    bool waits =
        packets_.draining().find([&](const packet& item) { return is_awaited(item, user); });
    if (user == nullptr) {
        links_.busy().for_each([&](traffic& flow) {
            waits |= is_waiting_on(flow, nullptr, hurry) || !flow.waiters.empty();
        });
    } else if (traffic* flow = traffic_of(*user)) {
        waits |= is_waiting_on(*flow, user, hurry);
    }
    return waits;
}

void channel::check(link_user& user) noexcept {
    if (const traffic* flow = traffic_of(user);
        !flow || !has_data_of(flow->sent.packets(), &user)) {
        sender_.send_control(*user.attached_link(), packet_kind::ping, {}, false, &user);
    }
}

void channel::keep_alive(link& peer) noexcept {
    if (peer.in_flight() == 0) {
        sender_.send_control(peer, packet_kind::ping, {}, false, nullptr);
    }
}

void channel::handle_other(engine::completion entry) noexcept {
    if (entry.is_error()) {
        handle_error(entry);
    } else if (entry.is_send()) {
        queue_.retire(entry);
    } else {
        queue_.repost(queue_.take_received()); // none of ours carries immediate data
    }
    if (!packets_.draining().empty()) {
        packets_.release_drained();
    }
}

// Any error stops a UD QP. Starting it again loses packets, which the protocol repairs.
void channel::handle_error(engine::completion entry) noexcept {
    const traffic* culprit = nullptr;
    if (entry.is_send() && entry.cause() != engine::syndrome::flushed) {
        const uint32_t post = queue_.post_of(entry);
        culprit = links_.busy().find([&](const traffic& flow) {
            return flow.sent.packets().find([&](const packet& item) {
                return item.pieces > 0 && item.last_post == post;
            }) != nullptr;
        });
    }
    const ucs_status_t status = abi::at_c_boundary(iface_.name(), [&] {
        ucs_diag("%s: %s", iface_.name(), engine::describe(entry).c_str());
        queue_.restart();
        return UCS_OK;
    });
    if (status != UCS_OK) {
        manager_.lose_all(link_loss::device_failed);
    } else if (culprit != nullptr) {
        manager_.lose(culprit->owner, link_loss::bad_buffer);
    }
}

void channel::end_poll(unsigned packets) noexcept {
    const bool reads_clock = schedule_.restart();
    burst_ = packets >= full_poll_ ? burst_ + packets : 0;
    if (burst_ > 0) {
        room_for_burst_ = burst_ == packets ? queue_.posted() : room_for_burst_;
        // The adapter does not count the datagrams that found no buffer. But a queue that ran empty
        // yields all its buffers in one run, less those that the poll before had yet to repost.
        if (burst_ + full_poll_ > room_for_burst_) {
            receiver_.note_overflow();
        }
        queue_.expect_burst(burst_);
        schedule_.hurry(); // to see the burst end
    }
    queue_.publish();
    client_.on_end_of_poll();
    sender_.send_deferred();
    if (reads_clock) {
        manager_.sweep_if_due();
    }
}

unsigned channel::poll(lock_proof held) noexcept {
    return poll(held, [this](link& from, const message& item) {
        return receiver_.deliver(from, item, false);
    });
}

// Whatever waits for a send's completion, or for an acknowledgement, needs an event for any entry.
void channel::arm(lock_proof held, bool any) noexcept {
    using wake_on = engine::cq_reader::wake_on;
    if (!manager_.has_ended() && !is_polled_) {
        any |= sender_.has_unsent() || !packets_.draining().empty();
        queue_.cq().arm(held, queue_.reader(), any ? wake_on::any : wake_on::solicited);
    }
}

void channel::set_polled(lock_proof held, bool is_polled) noexcept {
    if (std::exchange(is_polled_, is_polled) && !is_polled) {
        arm(held, false);
        if (queue_.reader().ready()) {
            queue_.cq().request_call();
        }
    }
}

bool channel::poll_and_arm(lock_proof held, bool any) noexcept {
    // The bound keeps a flood from holding the lock for ever.
    constexpr unsigned max_rounds = 64;
    for (unsigned round = 0; round < max_rounds; ++round) {
        if (poll(held) < options_.max_poll) {
            arm(held, any);
            if (!queue_.reader().ready()) {
                return true;
            }
        }
    }
    arm(held, true);
    return false;
}

void channel::tick() noexcept {
    if (iface_.adapter().events().device_failed()) {
        manager_.lose_all(link_loss::device_failed);
    }
    queue_.replace_kept(); // in case buffers could not be registered before
    queue_.publish();
    manager_.sweep(protocol_now());
}

void channel::resume() noexcept {
    queue_.publish();
    receiver_.resume();
}

// A link gets its goodbye once the peer has all that matters, or when the time is up. If the peer
// has sent something just now, our last acknowledgement may be lost. The goodbye carries that too,
// so it is then repeated a few times, unless the peer answers it.
void channel::close(lock_proof held, bool (*matters)(uint8_t kind)) noexcept {
    constexpr unsigned naps_in_round = std::chrono::milliseconds(5) / deadline::nap_length;
    constexpr unsigned most_goodbyes = 4;
    manager_.start_closing();
    if (iface_.adapter().events().device_failed()) {
        manager_.lose_all(link_loss::device_failed);
        return;
    }
    const auto has_data = [&](const link& peer) {
        return peer.busy() != nullptr && peer.busy()->sent.packets().find([&](const packet& item) {
            return matters(item.kind & ~packet_kind::wants_ack);
        });
    };
    deadline limit(options_.close_timeout);
    bool is_last = options_.close_timeout == duration{};
    uint32_t next = 0;
    for (unsigned naps = 1; links_.size() > 0; ++naps) {
        while (poll(held) > 0) {
        }
        for (next = is_last ? 0 : next; next < links_.end_index() && queue_.has_room(); ++next) {
            if (link* peer = links_.at(next); peer != nullptr && (is_last || !has_data(*peer))) {
                if (manager_.say_goodbye(*peer) == most_goodbyes || !peer->has_received_lately()) {
                    manager_.lose(*peer, link_loss::goodbye);
                }
            }
        }
        if (is_last || links_.size() == 0) {
            break;
        }
        is_last = !limit.nap();
        if (naps % naps_in_round == 0 && next == links_.end_index()) {
            next = 0;
            manager_.sweep(protocol_now());
        }
    }
    queue_.drain();
    manager_.lose_all(link_loss::goodbye);
}

} // namespace mlx4
