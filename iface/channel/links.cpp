// SPDX-License-Identifier: BSD-3-Clause
// How a link begins and ends.
//
// Either side says hello, or both at once, and data waits until the peer's token is known. A peer
// that greets us with a later incarnation has forgotten the link, so we forget it too.
#include "iface/channel/channel.h"

#include "engine/error.h"
#include "engine/hidden.h"

namespace mlx4 {

const char* describe(link_loss loss) noexcept {
    switch (loss) {
    case link_loss::none:
        break;
    case link_loss::goodbye:
        return "the peer has closed its interface";
    case link_loss::reset:
        return "the peer has exited, or has given this process up for dead";
    case link_loss::timeout:
        return "no answer from the peer; check that its process is alive and that both ports are "
               "up";
    case link_loss::bad_buffer:
        return "local protection error; check that the buffer lies inside a registered region";
    case link_loss::no_memory:
        return "out of memory for packets";
    case link_loss::device_failed:
        return "the adapter stopped working";
    case link_loss::invalidated:
        return "it was invalidated";
    }
    return "no failure";
}

ucs_status_t status_of(link_loss loss) noexcept {
    switch (loss) {
    case link_loss::timeout:
        return UCS_ERR_ENDPOINT_TIMEOUT;
    case link_loss::goodbye:
    case link_loss::reset:
    case link_loss::invalidated:
        return UCS_ERR_CONNECTION_RESET;
    case link_loss::no_memory:
        return UCS_ERR_NO_MEMORY;
    default:
        return UCS_ERR_IO_ERROR;
    }
}

engine::datagram_seg channel::destination_of(const channel_address& peer) const {
    iface_.check_reachable(peer.port);
    return engine::make_datagram_seg(iface_.adapter().pd(), iface_.local_port().path_to(peer.port),
                                     peer.qpn.host() & engine::number_mask, queue_.qkey());
}

link& channel::create_link(const channel_address& peer) {
    if (broken_) {
        fail(EIO, "%s", describe(link_loss::device_failed));
    }
    const engine::datagram_seg destination = destination_of(peer);
    ticker_.run_every(lock_proof::of_handler(), options_.tick_period);
    if (free_indexes_.empty()) {
        if (table_size_ > link_token::index_mask) {
            fail(ENOMEM, "an interface can have at most %u peers", link_token::index_mask);
        }
        free_indexes_.reserve(table_.capacity() + 1); // so that losing a link cannot fail
        table_.push_back(nullptr);
        free_indexes_.push_back(table_size_++);
    }
    link& made = links_.emplace(peer.id.host(), link{}).first->second;
    const uint32_t index = free_indexes_.back();
    free_indexes_.pop_back();
    table_[index] = &made;

    const uint64_t random = random_number();
    made.destination = destination;
    made.own_token = {wire_version, 0, be16(random >> 32),
                      be32((random & ~link_token::index_mask) | index)};
    made.peer_token = {wire_version, 0, be16(0), be32(0)};
    // The numbers start just before they wrap, so that wrapping is no rare event.
    made.next_sequence = -static_cast<uint32_t>(random % 64);
    made.window = std::min(initial_window, options_.max_window);
    made.max_payload =
        mtu_bytes(std::min(address_.port.mtu, peer.port.mtu)) - sizeof(packet_header);
    made.peer_id = peer.id.host();
    made.incarnation = ++last_incarnation_;
    queue_.expect_burst(initial_window / 2);
    queue_.expect_peers(links_.size());
    has_chores_ = true;
    return made;
}

void channel::attach(link_user& user, const channel_address& peer) {
    if (const auto known = links_.find(peer.id.host()); known != links_.end()) {
        attach(user, known->second);
        return;
    }
    link& made = create_link(peer);
    if (!activate(made)) {
        lose(made, link_loss::no_memory);
        throw std::bad_alloc();
    }
    attach(user, made);
    introduce(made, packet_kind::hello);
}

void channel::attach(link_user& user, link& peer) noexcept {
    user.link_ = &peer;
    user.next_user_ = std::exchange(peer.users, &user);
}

void channel::detach(link_user& user) noexcept {
    const auto disown = [&](packet& item) {
        item.owner = item.owner == &user ? nullptr : item.owner;
        return false;
    };
    draining_.find(disown);
    link* peer = std::exchange(user.link_, nullptr);
    if (peer == nullptr) {
        return;
    }
    if (peer->busy != nullptr) {
        peer->busy->unacknowledged.find(disown);
    }
    link_user** place = &peer->users;
    while (*place != &user) {
        place = &(*place)->next_user_;
    }
    *place = user.next_user_;
}

bool channel::activate(link& peer) noexcept {
    if (peer.busy != nullptr) {
        return true;
    }
    traffic* flow = spare_.empty() ? new (std::nothrow) traffic : &spare_.pop_front();
    if (flow == nullptr) {
        return false;
    }
    std::destroy_at(flow);
    std::construct_at(flow);
    flow->owner = &peer;
    flow->acknowledged = flow->recovery_end = flow->repaired_end = peer.next_sequence;
    flow->threshold = options_.max_window;
    active_.push_back(*flow);
    peer.busy = flow;
    return true;
}

void channel::deactivate(traffic& flow) noexcept {
    flow.owner->busy = nullptr;
    if (spare_.empty()) {
        spare_.push_back(flow);
    } else {
        delete &flow;
    }
}

// For callers that may be in the middle of using the link. The next sweep loses it.
void channel::doom(link& peer) noexcept {
    peer.status = link::state::doomed;
    has_doomed_ = true;
}

void channel::lose(link& peer, link_loss loss) noexcept {
    fifo<packet> packets;
    if (traffic* flow = peer.busy) {
        packets.take_all_from(flow->unacknowledged);
        drop_early(*flow);
        if (flow->partial != nullptr) {
            buffers().put(*flow->partial);
        }
        deactivate(*flow);
    }
    const link gone = peer;
    link_user* users = peer.users;
    table_[peer.own_token.index()] = nullptr;
    free_indexes_.push_back(peer.own_token.index());
    links_.erase(gone.peer_id);

    const auto lost_data = [&](const link_user* user) {
        return packets.find([&](const packet& item) {
            return item.owner == user && !item.only_flushes;
        }) != nullptr;
    };
    for (packet* item = packets.front(); item != nullptr; item = item->next) {
        item->status = item->only_flushes && !lost_data(item->owner) ? UCS_OK : status_of(loss);
    }
    while (users != nullptr) {
        link_user& user = *std::exchange(users, users->next_user_);
        user.link_ = nullptr;
        user.on_link_lost(gone, loss, lost_data(&user));
    }
    while (!packets.empty()) {
        packet& item = packets.pop_front();
        finish(item, item.status);
    }
}

void channel::give_up(link& peer) noexcept {
    introduce(peer, packet_kind::reset);
    lose(peer, link_loss::timeout);
}

void channel::lose_all(link_loss loss) noexcept {
    broken_ = true;
    while (!links_.empty()) {
        lose(links_.begin()->second, loss);
    }
    release_drained();
}

void channel::introduce(link& to, uint8_t kind) noexcept {
    if (!queue_.has_room()) {
        return; // each of these is repeated until it is answered
    }
    introduced_packet out{
        {to.peer_token, be32(to.next_sequence - to.in_flight()), be32(to.expected)},
        {address_, be64(to.peer_id), to.own_token, be32(to.incarnation), be32(0)}};
    out.header.to.kind = kind;
    queue_.send_copy(to.destination, bytes_of(out), engine::ctrl_seg::solicited);
}

void channel::send_reset(const introduction& stranger) {
    introduced_packet out{{stranger.sender_token, be32(0), be32(0)},
                          {address_, stranger.sender.id, {}, be32(0), be32(0)}};
    out.header.to.version = wire_version;
    out.header.to.kind = packet_kind::reset;
    const engine::datagram_seg destination = destination_of(stranger.sender);
    if (queue_.has_room()) {
        queue_.send_copy(destination, bytes_of(out), engine::ctrl_seg::solicited);
    }
}

void channel::receive_introduction(const packet_header& header, const introduction& from) noexcept {
    try {
        const uint8_t kind = header.to.kind;
        const bool for_us = from.receiver_id == address_.id;
        link* const known = for_us ? find(header.to) : nullptr;
        if (kind == packet_kind::reset) {
            if (known != nullptr) {
                lose(*known, link_loss::reset);
            }
        } else if (kind == packet_kind::goodbye) {
            receive_goodbye(header, from, for_us);
        } else if (kind == packet_kind::hello ? !for_us || closing_ : known == nullptr) {
            send_reset(from);
        } else if (kind == packet_kind::probe) {
            send_bare(*known, packet_kind::ack);
        } else if (kind == packet_kind::hello || kind == packet_kind::welcome) {
            receive_greeting(header, from);
        }
    } catch (const std::exception& problem) {
        ucs_diag("%s: cannot answer a peer: %s", iface_.name(), problem.what());
    }
}

// The peer may not have learnt our token yet, so its id has to do.
void channel::receive_goodbye(const packet_header& header, const introduction& from, bool for_us) {
    if (const auto known = links_.find(from.sender.id.host()); for_us && known != links_.end()) {
        link& peer = known->second;
        if (peer.busy != nullptr && header.to.names(peer.own_token)) {
            acknowledge_to(peer, header.ack.host());
        }
        lose(peer, link_loss::goodbye);
    }
    send_reset(from);
}

void channel::receive_greeting(const packet_header& header, const introduction& from) {
    const bool hello = header.to.kind == packet_kind::hello;
    const auto known = links_.find(from.sender.id.host());
    link* peer = known != links_.end() ? &known->second : nullptr;
    if (peer != nullptr && peer->status == link::state::connected) {
        if (precedes(from.incarnation.host(), peer->peer_incarnation)) {
            return;
        }
        if (from.incarnation.host() != peer->peer_incarnation) {
            lose(*std::exchange(peer, nullptr), link_loss::reset);
        }
    }
    if (peer == nullptr && !hello) {
        return;
    }
    link& greeted = peer != nullptr ? *peer : create_link(from.sender);
    if (greeted.status == link::state::connecting) {
        greeted.status = link::state::connected;
        greeted.peer_token = from.sender_token;
        greeted.peer_token.version = wire_version;
        greeted.peer_token.kind = 0;
        greeted.peer_incarnation = from.incarnation.host();
        greeted.expected = header.sequence.host();
    }
    if (hello) {
        introduce(greeted, packet_kind::welcome);
    }
    if (traffic* flow = greeted.busy) {
        flow->heard = true;
        flow->retries = 0;
        flow->deadline = {};
        transmit_unsent(greeted);
    }
}

} // namespace mlx4
