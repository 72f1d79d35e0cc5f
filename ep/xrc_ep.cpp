// SPDX-License-Identifier: BSD-3-Clause
// Joins a connection, and borrows and repays credits.
#include "ep/xrc_ep.h"

#include "engine/error.h"
#include "iface/await.h"

namespace mlx4 {

xrc_ep::xrc_ep(xrc_iface& home, const uct_ep_params_t& params) : reliable_ep(home) {
    const abi::peer_address given = abi::address_of(params);
    const auto peer = read_address<xrc_iface_address>(given.iface, given.iface_length);
    home.connection_to(peer.channel.port, peer.terms, 0); // each peer's terms must go with ours
    peer_ = peer.channel;
    peer_terms_ = peer.terms;
    peer_qpn_ = peer.channel.qpn.host();

    credits_.ask_with_last();
    connection_ = xrc_connection::to(home, peer);
    home.control()->attach(*this, peer_);
    tag_ = connection_->add(*this);
    try {
        try_to_join(false);
    } catch (...) {
        connection_->remove(*this);
        throw;
    }
    send_mail(); // so that progress knows of it
}

xrc_ep::~xrc_ep() {
    const std::lock_guard guard(owner().lock());
    if (connection_) {
        connection_->remove(*this);
        connection_.reset();
    }
}

bool xrc_ep::is_connected(const abi::peer_address& peer) const noexcept {
    return !why_unreadable(peer.iface, peer.iface_length, sizeof(xrc_iface_address)) &&
           read_address<xrc_iface_address>(peer.iface, 0).channel.id == peer_.id;
}

void xrc_ep::try_to_join(bool in_progress) {
    if (wants_to_join_ && !awaits_opened_ && !is_closed() && attached_link() != nullptr) {
        connection_->invite(*this, in_progress);
    }
}

void xrc_ep::ask_to_open(control::open request, unsigned generation) noexcept {
    request.endpoint = be64(id_);
    request.tag = be32(tag_);
    owner().send_control(*attached_link(), control::kind::open, request, true);
    asked_generation_ = generation;
    awaits_opened_ = has_session_ = true;
    update_expectation();
}

void xrc_ep::remind_to_join() noexcept {
    if (wants_to_join_ && !awaits_opened_) {
        send_mail();
    }
}

// One that has nothing to send joins the next queue when it has: its peer may be the dead one.
void xrc_ep::leave_queue() noexcept {
    set(unconnected, true);
    queue_ = nullptr;
    wants_to_join_ |= !parked_.empty() || !pending_.empty();
    send_mail();
}

void xrc_ep::take_back(const std::byte* wqe, tx_op* op) noexcept {
    if (!is_closed()) {
        try {
            parked_wqe& saved = *parked_.insert(replay_end_, {std::nullopt, op});
            if (wqe != nullptr) {
                std::memcpy(saved.image.emplace().data(), wqe, wqe_stride);
            }
            set(has_parked, true);
            owner().unsettle(*this);
            return;
        } catch (const std::bad_alloc&) {
            fail(UCS_ERR_NO_MEMORY, "out of memory");
        }
    }
    if (op != nullptr) {
        abandon(*op);
    }
}

void xrc_ep::on_transport_reply(control::kind kind, std::span<const std::byte> bytes) noexcept {
    constexpr unsigned most_credits = 1U << 16;
    if (kind == control::kind::opened) {
        if (awaits_opened_ && !mail_.opened) {
            mail_.opened = read_wire<control::opened>(bytes);
        }
    } else if (const auto note = read_wire<control::credit_note>(bytes)) {
        if (kind == control::kind::grant) {
            mail_.credits = std::min(mail_.credits + std::min(note->credits.host(), most_credits),
                                     most_credits);
            mail_.renewed |= note->is_renewal.host() != 0;
        } else if (kind == control::kind::recall) {
            mail_.recalled = true;
        }
    }
}

// It asks again when a quarter is left, which covers the time until the answer.
void xrc_ep::add_credits(unsigned credits, bool renewed) noexcept {
    credits_received_ += credits;
    credits_.add(static_cast<int>(credits), renewed,
                 static_cast<int>(credits_.total() + credits) / 4);
    awaits_renewal_ &= !renewed;
    awaits_credit_ &= credits == 0;
}

void xrc_ep::on_opened(const control::opened& reply) {
    awaits_opened_ = false;
    if (is_closed()) {
        return;
    }
    send_queue* joined = connection_->on_opened(*this, reply, asked_generation_);
    if (reply.result.host() == control::opened::ok) {
        add_credits(std::min<uint32_t>(reply.credits.host(), UINT16_MAX), false);
    } else if (reply.result.host() != control::opened::target_gone) {
        fail(UCS_ERR_CONNECTION_RESET,
             "the peer could not accept the connection; its log says why");
    }
    if (joined != nullptr) {
        queue_ = joined;
        destination_.srqn_bits = be32(reply.srqn.host() << engine::ctrl_seg::srqn_shift);
        destination_.session_handle = reply.handle & be32(engine::number_mask);
        peer_qpn_ = reply.target_qpn.host();
        wants_to_join_ = false;
        set(unconnected, false);
    }
}

void xrc_ep::serve_transport() noexcept {
    const mailbox mail = std::exchange(mail_, {});
    if (!connection_) {
        return;
    }
    try {
        if (mail.opened) {
            on_opened(*mail.opened);
        }
        if (attached_link() == nullptr) {
            connection_->on_silence(*this);
        }
        try_to_join(true);
    } catch (const std::exception& problem) {
        fail(UCS_ERR_IO_ERROR, problem.what());
    }
    if (mail.credits > 0 || mail.renewed) {
        add_credits(mail.credits, mail.renewed);
    }
    if (mail.recalled) {
        send_note(control::kind::repay, credits_.keep_only(pending_.empty() ? 0 : 1), false);
    }
}

void xrc_ep::send_note(control::kind kind, uint32_t credits, bool urgent) noexcept {
    if (link* peer = attached_link()) {
        owner().send_control(*peer, kind, control::credit_note{be64(id_), be32(credits), be32(0)},
                             urgent);
    }
}

void xrc_ep::on_refusal() noexcept {
    if (has(unconnected) ? wants_to_join_ : awaits_credit_) {
        return;
    }
    const std::lock_guard guard(owner().lock());
    if (has(unconnected)) {
        wants_to_join_ = true;
        send_mail();
    } else {
        awaits_credit_ = true;
        send_note(control::kind::want, credits_received_, true);
        update_expectation();
    }
}

void xrc_ep::on_asked_for_credit() noexcept {
    const std::lock_guard guard(owner().lock());
    awaits_renewal_ = true;
    update_expectation();
}

bool xrc_ep::expects_transport_reply() const noexcept {
    return awaits_opened_ || awaits_credit_ || awaits_renewal_;
}

// Over the channel, since a request for a dead peer's SRQ would break the neighbours' queue.
void xrc_ep::probe(bool quietly) noexcept {
    if (attached_link() == nullptr) {
        return;
    }
    if (quietly) {
        owner().control()->keep_alive(*attached_link());
        remind_to_join();
    } else {
        owner().control()->check(*this);
    }
}

// The gate closes here, in whichever thread, because the peer's SRQ is about to go.
void xrc_ep::on_link_lost(const link& gone, link_loss loss, bool lost_data) noexcept {
    set(peer_gone, true);
    reliable_ep::on_link_lost(gone, loss, lost_data);
}

void xrc_ep::release_user_memory() noexcept {
    reliable_iface& home = owner();
    const tx_op* last = nullptr;
    if (queue_ != nullptr) {
        queue_->ops().find([&](const tx_op& op) {
            const bool is_zero_copy = op.then == tx_op::role::plain && !op.large;
            last = op.owner == this && is_zero_copy ? &op : last;
            return false;
        });
    }
    const bool device_failed = home.adapter().events().device_failed();
    if (queue_ == nullptr || (last == nullptr && !device_failed)) {
        return;
    }
    if (!device_failed) {
        // By then the adapter has given up on a silent peer. Stopping the QP is the last resort.
        using namespace std::chrono_literals;
        home.tx().ring_deferred();
        if (await_wqe(home.reader(), queue_->ring(), last->index,
                      std::min<duration>(home.options().give_up_after, 60s) + 100ms)) {
            return;
        }
    }
    const std::lock_guard guard(home.lock());
    connection_->abandon(UCS_ERR_IO_ERROR, "its QP, which it shares, stopped completing requests");
}

void xrc_ep::disconnect() noexcept {
    if (has_session_) {
        send_note(control::kind::close, 0, true);
    }
    queue_ = nullptr;
    wants_to_join_ = false;
    connection_->remove(*this);
    connection_.reset();
}

} // namespace mlx4
