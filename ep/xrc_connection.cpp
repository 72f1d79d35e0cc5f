// SPDX-License-Identifier: BSD-3-Clause
// Sets up a shared send QP, and replaces it after an error.
#include "ep/xrc_connection.h"

#include "ep/xrc_ep.h"

#include <bitset>

namespace mlx4 {
namespace {

// How long a peer may take to create the target before a neighbour is asked too: it may be stopped.
constexpr std::chrono::milliseconds patience(900);

// Whether the responder refused exactly the request that is named, or it never left, so that none
// behind it has run. After a time-out or a flush, anything may have.
bool names_the_failure(engine::syndrome cause) noexcept {
    return cause != engine::syndrome::retries_exhausted && cause != engine::syndrome::flushed &&
           cause != engine::syndrome::bad_response;
}

} // namespace

std::shared_ptr<xrc_connection> xrc_connection::to(xrc_iface& home, const xrc_iface_address& peer) {
    const xrc_iface::destination where(peer.channel.port.gid, peer.domain.host());
    if (const auto known = home.connections.find(where); known != home.connections.end()) {
        return std::static_pointer_cast<xrc_connection>(known->second.lock());
    }
    auto made = std::make_shared<xrc_connection>(home, peer);
    home.connections.emplace(where, made);
    return made;
}

xrc_connection::xrc_connection(xrc_iface& home, const xrc_iface_address& peer)
    : iface_(home), destination_(peer.channel.port.gid, peer.domain.host()),
      path_(home.connection_to(peer.channel.port, peer.terms, 0)) {}

xrc_connection::~xrc_connection() {
    iface_.connections.erase(destination_);
    start_over();
}

uint8_t xrc_connection::add(xrc_ep& member) noexcept {
    std::bitset<UINT8_MAX + 1> taken;
    const xrc_ep* twin = members_.find([&](const xrc_ep& other) {
        taken.set(other.tag());
        return other.peer_id() == member.peer_id();
    });
    members_.push_back(member);
    uint8_t tag = 0;
    while (tag < UINT8_MAX && taken[tag]) {
        ++tag;
    }
    return twin != nullptr ? twin->tag() : tag;
}

void xrc_connection::remove(xrc_ep& member) noexcept {
    members_.remove(member);
    on_silence(member);
}

void xrc_connection::on_silence(const xrc_ep& member) noexcept {
    if (creator_ == &member) {
        creator_ = nullptr;
        notify_unjoined();
    }
}

void xrc_connection::notify_unjoined() noexcept {
    members_.for_each([](xrc_ep& member) { member.remind_to_join(); });
}

void xrc_connection::invite(xrc_ep& member, bool in_progress) {
    if (target_is_gone_) {
        // All peers behind it have left. Their last requests complete, or fail, before it goes.
        if (!in_progress || !queue_->is_idle()) {
            if (in_progress) {
                queue_->request_signal();
            }
            member.remind_to_join();
            return;
        }
        start_over();
    }
    if (!queue_) {
        queue_ = iface_.tx().create_queue(*this, nullptr);
        path_.send_psn = random_number() & engine::number_mask;
    }
    if (target_qpn_ == 0) {
        const duration now = protocol_now();
        if (creator_ != nullptr && now - asked_at_ < patience) {
            return;
        }
        creator_ = &member;
        asked_at_ = now;
    }
    member.ask_to_open({.endpoint = be64(0),
                        .port = iface_.local_port().address_on_path(0),
                        .initiator_qpn = be32(queue_->qp()->qp_num),
                        .psn = be32(path_.send_psn),
                        .target_qpn = be32(target_qpn_),
                        .tag = be32(0)},
                       generation_);
}

send_queue* xrc_connection::on_opened(xrc_ep& member, const control::opened& reply,
                                      unsigned generation) {
    if (generation != generation_) {
        return nullptr;
    }
    on_silence(member);
    if (reply.result.host() != control::opened::ok) {
        target_is_gone_ |= reply.result.host() == control::opened::target_gone;
        return nullptr;
    }
    if (target_qpn_ == 0) {
        path_.remote_qpn = reply.target_qpn.host() & engine::number_mask;
        try {
            engine::connect(queue_->qp(), path_);
        } catch (...) {
            start_over(); // the QP is half connected
            throw;
        }
        target_qpn_ = path_.remote_qpn;
        notify_unjoined();
    }
    return reply.target_qpn.host() == target_qpn_ ? queue_.get() : nullptr;
}

void xrc_connection::start_over() noexcept {
    if (queue_) {
        iface_.tx().bury(std::move(queue_));
    }
    ++generation_;
    target_qpn_ = 0;
    target_is_gone_ = false;
    creator_ = nullptr;
    members_.for_each([](xrc_ep& member) { member.leave_queue(); });
}

void xrc_connection::on_queue_error(const engine::cqe& entry) noexcept {
    const std::lock_guard guard(iface_.lock());
    const engine::send_ring& ring = queue_->ring();
    const unsigned failed = names_the_failure(entry.cause) ? 1 : ring.outstanding();
    for (unsigned i = 0; i < std::min(failed, ring.outstanding()); ++i) {
        if (endpoint* sender = queue_->owner_at(ring.tail() + i)) {
            static_cast<xrc_ep*>(sender)->fail(entry, *queue_);
        }
    }
    save_for_replay();
    start_over();
}

void xrc_connection::abandon(ucs_status_t status, const char* reason) noexcept {
    if (!queue_) {
        return;
    }
    const engine::send_ring& ring = queue_->ring();
    for (uint16_t index = ring.tail(); index != ring.head(); ++index) {
        if (endpoint* sender = queue_->owner_at(index)) {
            static_cast<xrc_ep*>(sender)->fail(status, reason);
        }
    }
    save_for_replay();
    start_over();
}

// Empties the queue: each request goes back to its endpoint, to be sent again or to fail with it.
void xrc_connection::save_for_replay() noexcept {
    const engine::send_ring& ring = queue_->ring();
    fifo<tx_op>& ops = queue_->ops();
    const auto give_back = [&](endpoint* sender, const std::byte* wqe, tx_op* op) {
        if (op != nullptr && op->owner == nullptr) {
            iface_.tx().finish(*op, UCS_ERR_CANCELED); // its completion has been called
        } else if (sender != nullptr) {
            static_cast<xrc_ep*>(sender)->take_back(wqe, op);
        }
    };
    // Those of retired WQEs, if a completion's callback has brought us here.
    const auto give_back_ops_until = [&](auto&& stop) {
        while (!ops.empty() && !stop(*ops.front())) {
            tx_op& op = ops.pop_front();
            give_back(op.owner, nullptr, &op);
        }
    };
    members_.for_each([](xrc_ep& member) { member.begin_taking_back(); });
    give_back_ops_until([&](const tx_op& op) { return ring.is_outstanding(op.index); });
    for (uint16_t index = ring.tail(); index != ring.head(); ++index) {
        const tx_op* next = ops.front();
        const bool has_op =
            next != nullptr && next->index == index && next->then != tx_op::role::flush;
        give_back(queue_->owner_at(index), ring.slot(index), has_op ? &ops.pop_front() : nullptr);
        give_back_ops_until([&](const tx_op& op) { return op.index != index; });
    }
}

} // namespace mlx4
