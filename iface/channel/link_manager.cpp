// SPDX-License-Identifier: BSD-3-Clause
// Makes, watches and loses links.
#include "iface/channel/link_manager.h"

#include "base/shared_instance.h"
#include "engine/error.h"

namespace mlx4 {
namespace {

using namespace std::chrono_literals;

constexpr unsigned initial_window = 32;

// A goodbye or a reset asks for a CQE, so that a closing channel can wait until it has been sent.
engine::request_flags flags_for(uint8_t kind) noexcept {
    const bool is_last = kind == packet_kind::goodbye || kind == packet_kind::reset;
    return {.signal = is_last, .solicited = true};
}

} // namespace

link_manager::link_manager(const channel_parts& parts, link_sender& sender,
                           std::function<void(lock_proof)> on_tick)
    : channel_parts(parts), sender_(sender),
      host_(std::string_view(iface.host()).substr(0, max_host_name)),
      address_{iface.local_port().address(), be64(make_channel_id(getpid(), random_number())),
               be32(queue.qpn()), be32(hash_of_host(host_))},
      paths_(shared_instance<path_cache>(&iface.adapter(), iface.adapter().pd())),
      // Even the longest pause leaves many tries before the peer is given up.
      pauses_{options.resend_timeout, std::min<duration>(options.peer_timeout / 16, 1s),
              options.backoff},
      last_sweep_(protocol_now()), ticker_(iface, std::move(on_tick)) {
    paths_->prepare(iface.local_port().datagram_path_to(address_.port));
}

engine::datagram_address link_manager::destination_of(const channel_address& peer,
                                                      path_cache::use how) const {
    iface.check_reachable(peer.port);
    return paths_->resolve(iface.local_port().datagram_path_to(peer.port), peer.qpn.host(),
                           queue.qkey(), how);
}

link& link_manager::create(const channel_address& peer) {
    if (has_ended()) {
        fail(EIO, "%s", describe(link_loss::device_failed));
    }
    const engine::datagram_address destination = destination_of(peer, path_cache::use::lasting);
    ticker_.run_every(async_guard(iface.lock()), options.tick_period);
    const uint64_t random = random_number();
    // The numbers start just before they wrap, so that wrapping is no rare event.
    const idle_window window{-static_cast<uint32_t>(random % 64),
                             static_cast<uint16_t>(std::min(initial_window, options.max_window))};
    const unsigned mtu = mtu_bytes(std::min(address_.port.mtu, peer.port.mtu));
    link& made = links.add(peer.id.host(), random, ++last_incarnation_, peer, destination,
                           mtu - sizeof(packet_header), window);
    ucs_debug("%s: link %u to process %u, LID 0x%x QP 0x%x: connecting", iface.name(),
              made.own_token().index(), process_of(made.peer_id), peer.port.lid.host(),
              peer.qpn.host());
    queue.expect_burst(initial_window / 2);
    queue.expect_peers(links.size());
    schedule.hurry(); // to post those buffers
    return made;
}

link& link_manager::connect(const channel_address& peer) {
    if (link* known = links.find(peer.id.host())) {
        // Restart the time-out for the new user: idle users may have been pinging in vain.
        if (known->busy() != nullptr && known->has_only_idle_users()) {
            known->busy()->timer.on_progress();
        }
        return *known;
    }
    link& made = create(peer);
    if (links.activate(made) == nullptr) { // whose timer repeats the hello
        lose(made, link_loss::no_memory);
        throw std::bad_alloc();
    }
    introduce(made, packet_kind::hello);
    return made;
}

void link_manager::introduce(link& to, uint8_t kind) noexcept {
    if (!queue.has_room()) {
        return; // each of these is repeated until it is answered
    }
    const handshake& ours = to.state();
    struct {
        introduced_packet fixed;
        std::array<char, max_host_name> host;
    } out{{{ours.peer_token(), be32(to.acknowledged()), be32(to.expected())},
           {address_, be64(to.peer_id), ours.own_token(), be32(ours.incarnation()), be32(0)}},
          {}};
    static_assert(sizeof out <= datagram_queue::max_inline);
    out.fixed.header.to.kind = kind;
    const bool greets = kind == packet_kind::hello || kind == packet_kind::welcome;
    const size_t length =
        sizeof out.fixed + (greets ? host_.copy(out.host.data(), host_.size()) : 0);
    queue.send_copy(to.destination(), bytes_of(out).first(length), flags_for(kind));
}

void link_manager::send_reset(const introduction& stranger) {
    introduced_packet out{{stranger.sender_token, be32(0), be32(0)},
                          {address_, stranger.sender.id, {}, be32(0), be32(0)}};
    out.header.to.version = wire_version;
    out.header.to.kind = packet_kind::reset;
    const engine::datagram_address destination =
        destination_of(stranger.sender, path_cache::use::once);
    if (queue.has_room()) {
        queue.send_copy(destination, bytes_of(out), flags_for(packet_kind::reset));
    }
}

void link_manager::on_introduction(const packet_header& header, const introduction& from,
                                   std::span<const std::byte> rest) noexcept {
    try {
        const uint8_t kind = header.to.kind;
        const bool for_us = from.receiver_id == address_.id;
        link* const known = for_us ? links.find(header.to) : nullptr;
        if (kind == packet_kind::reset) {
            if (known != nullptr) {
                lose(*known, link_loss::reset);
            }
        } else if (kind == packet_kind::goodbye) {
            on_goodbye(header, from);
        } else if (kind == packet_kind::hello ? !for_us || !is_open() : known == nullptr) {
            send_reset(from);
        } else if (kind == packet_kind::probe) {
            sender_.send_header(*known, packet_kind::ack);
        } else if (kind == packet_kind::hello || kind == packet_kind::welcome) {
            on_greeting(
                header, from,
                {reinterpret_cast<const char*>(rest.data()), std::min(rest.size(), max_host_name)});
        }
    } catch (const std::exception& problem) {
        ucs_diag("%s: cannot answer a peer: %s", iface.name(), problem.what());
    }
}

// The link is found by the peer's id, since the peer may not have learnt our token yet.
void link_manager::on_goodbye(const packet_header& header, const introduction& from) {
    link* const peer =
        from.receiver_id == address_.id ? links.find(from.sender.id.host()) : nullptr;
    if (peer != nullptr) {
        if (peer->busy() != nullptr && header.to.names(peer->own_token())) {
            sender_.on_acknowledgement(*peer->busy(), header.ack.host());
        }
        lose(*peer, link_loss::goodbye);
    }
    send_reset(from);
}

void link_manager::on_greeting(const packet_header& header, const introduction& from,
                               std::string_view host) {
    const bool is_hello = header.to.kind == packet_kind::hello;
    link* peer = links.find(from.sender.id.host());
    const greeting meaning = peer != nullptr ? peer->state().classify(from) : greeting::first;
    if (meaning == greeting::restarted) {
        lose(*std::exchange(peer, nullptr), link_loss::reset);
    }
    if (meaning == greeting::outdated || (peer == nullptr && !is_hello)) {
        return;
    }
    link& greeted = peer != nullptr ? *peer : create(from.sender);
    if (greeted.state().is_connecting()) {
        greeted.connect(from, header.sequence.host());
        iface.hosts().remember(host);
        ucs_debug("%s: link %u: connected", iface.name(), greeted.own_token().index());
    }
    if (is_hello) {
        introduce(greeted, packet_kind::welcome);
    }
    if (traffic* flow = greeted.busy()) {
        flow->timer.on_heard();
        flow->timer.on_progress();
        sender_.transmit_unsent(*flow);
    }
}

void link_manager::sweep_if_due() noexcept {
    if (links.busy().empty()) {
        return;
    }
    if (const duration now = protocol_now(); now - last_sweep_ >= options.resend_timeout / 3) {
        sweep(now);
    }
}

void link_manager::sweep(duration now) noexcept {
    // A longer pause means that this process was stopped, which is not the peer's fault.
    const duration elapsed = std::min<duration>(now - std::exchange(last_sweep_, now), 1s);
    if (links.take_has_broken()) {
        for (uint32_t index = 0; index < links.end_index(); ++index) {
            if (link* peer = links.at(index); peer != nullptr && peer->state().is_broken()) {
                lose(*peer, link_loss::no_memory);
            }
        }
    }
    links.busy().for_each([&](traffic& flow) { sweep_link(flow, now, elapsed); });
}

void link_manager::sweep_link(traffic& flow, duration now, duration elapsed) noexcept {
    link& peer = flow.owner;
    if (flow.owes_ack) {
        sender_.send_header(peer, packet_kind::ack);
    }
    const bool is_sending = flow.sent.in_flight() > 0 || peer.state().is_connecting();
    if (!is_sending && !flow.received.has_gap() && flow.partial == nullptr) {
        if (!flow.timer.sweep_idle() && !flow.owes_ack && !flow.received.has_refused()) {
            links.deactivate(peer);
        }
        return;
    }
    flow.timer.sweep_waiting(now, elapsed, pauses_);
    if (is_past_hope(flow)) {
        give_up(peer);
    } else if (is_sending && flow.timer.expire(now, pauses_)) {
        flow.timer.scatter(now, static_cast<uint8_t>(random_number()));
        resend(flow);
    }
}

bool link_manager::is_past_hope(traffic& flow) const noexcept {
    if (flow.timer.silence() <= options.peer_timeout) {
        return false;
    }
    if (flow.owner.probe_by_user()) {
        ucs_debug("%s: link %u: silent; asking the peer's adapter", iface.name(),
                  flow.owner.own_token().index());
        flow.timer.forgive_silence();
        return false;
    }
    return !flow.owner.has_only_idle_users();
}

void link_manager::resend(traffic& flow) noexcept {
    link& peer = flow.owner;
    ucs_trace("%s: link %u: time-out %u, with %u packets in flight", iface.name(),
              peer.own_token().index(), flow.timer.retries(), flow.sent.in_flight());
    if (peer.state().is_connecting()) {
        introduce(peer, packet_kind::hello);
        return;
    }
    if (flow.timer.retries() > 1) {
        introduce(peer, packet_kind::probe);
    }
    flow.sent.time_out();
    sender_.transmit_unsent(flow);
}

void link_manager::lose(link& peer, link_loss loss) noexcept {
    ucs_debug("%s: link %u: lost, with %u packets in flight: %s", iface.name(),
              peer.own_token().index(), peer.in_flight(), describe(loss));
    fifo<packet> unacknowledged;
    if (traffic* flow = peer.busy()) {
        flow->sent.abandon(unacknowledged);
        if (!has_ended() &&
            unacknowledged.find([](const packet& item) { return item.is(packet::posted); })) {
            queue.request_signal(peer.destination()); // or they could drain for ever
        }
        flow->received.clear([&](receive_buffer& buffer) { queue.buffers().put(buffer); });
        if (flow->partial != nullptr) {
            queue.buffers().put(*std::exchange(flow->partial, nullptr));
        }
        links.deactivate(peer);
    }
    const auto keeps_it_alive = links.remove(peer);

    // A flush has done its work if all that its user sent was acknowledged.
    for (packet* item = unacknowledged.front(); item != nullptr; item = item->next) {
        const bool is_done =
            item->is(packet::only_flushes) && !has_data_of(unacknowledged, item->owner);
        item->status = is_done ? UCS_OK : status_of(loss);
    }
    peer.tell_users_of_loss(loss, unacknowledged);
    while (!unacknowledged.empty()) {
        packet& item = unacknowledged.pop_front();
        packets.finish(item, item.status);
    }
}

void link_manager::give_up(link& peer) noexcept {
    introduce(peer, packet_kind::reset);
    paths_->forget(peer.destination());
    lose(peer, link_loss::timeout);
}

void link_manager::lose_all(link_loss loss) noexcept {
    state_ = state::ended;
    packets.stop_waiting_for_adapter();
    for (uint32_t index = 0; index < links.end_index(); ++index) {
        if (link* peer = links.at(index)) {
            lose(*peer, loss);
        }
    }
    packets.release_drained();
}

void link_manager::start_closing() noexcept {
    state_ = std::max(state_, state::closing);
    ticker_.stop(async_guard(iface.lock()));
}

} // namespace mlx4
