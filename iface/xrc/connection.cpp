// SPDX-License-Identifier: BSD-3-Clause
// Sets up a shared send QP, and replaces it after an error.
#include "iface/xrc/connection.h"

#include <bitset>

namespace mlx4 {
namespace {

// Whether the error CQE names exactly the request that failed, so that none behind it has run.
// After a time-out or a flush, any of them may have.
bool names_the_failure(engine::syndrome cause) noexcept {
    return cause != engine::syndrome::retries_exhausted && cause != engine::syndrome::flushed &&
           cause != engine::syndrome::bad_response;
}

xrc_connection::destination destination_of(const reliable_iface& home,
                                           const xrc_iface_address& peer) noexcept {
    const port_address& port = peer.channel.port;
    return {port.gid, peer.domain.host(), home.local_port().connected_mtu(port)};
}

} // namespace

std::shared_ptr<xrc_connection> xrc_connection::to(lock_proof, reliable_iface& home, table& known,
                                                   const xrc_iface_address& peer) {
    const destination where = destination_of(home, peer);
    if (const auto found = known.find(where); found != known.end()) {
        return found->second.lock();
    }
    auto made = std::make_shared<xrc_connection>(home, known, peer);
    known.emplace(where, made);
    return made;
}

xrc_connection::xrc_connection(reliable_iface& home, table& known, const xrc_iface_address& peer)
    : iface_(home), known_(known), destination_(destination_of(home, peer)),
      path_(home.connection_to(peer.channel.port, peer.terms, 0)),
      is_local_(home.is_local(peer.channel)) {
    // Whatever RNR_RETRY_COUNT says: a large buffer may be missing until its receiver adds more.
    constexpr uint8_t for_ever = 7;
    path_.rnr_retries = for_ever;
}

xrc_connection::~xrc_connection() {
    known_.erase(destination_);
    start_over(async_guard(iface_.lock()));
}

void xrc_connection::add(lock_proof, connection_member& member) noexcept {
    std::bitset<UINT8_MAX + 1> taken;
    const connection_member* twin = members_.find([&](const connection_member& other) {
        taken.set(other.tag_);
        return other.peer_id_ == member.peer_id_;
    });
    members_.push_back(member);
    uint8_t tag = 0;
    while (tag < immediate::tag_mask && taken[tag]) {
        ++tag;
    }
    member.tag_ = twin != nullptr ? twin->tag_ : tag;
}

void xrc_connection::remove(lock_proof held, connection_member& member) noexcept {
    members_.remove(member);
    end_turn_of(held, member);
}

void xrc_connection::end_turn_of(lock_proof held, const connection_member& member) noexcept {
    if (setup_.end_turn_of(&member)) {
        offer_turns(held);
    }
}

void xrc_connection::offer_turns(lock_proof held) noexcept {
    members_.for_each([&](connection_member& member) { member.on_turn_to_join(held); });
}

std::optional<control::open> xrc_connection::request_for(lock_proof held, connection_member& member,
                                                         bool in_progress) {
    if (setup_.is_target_gone()) {
        // The last requests for it complete, or fail, before the queue goes.
        if (!in_progress || !queue_->is_idle()) {
            if (in_progress) {
                queue_->request_signal();
            }
            member.on_turn_to_join(held);
            return std::nullopt;
        }
        start_over(held);
    }
    if (!queue_) {
        queue_ = iface_.tx().create_queue<shared_queue>(held, static_cast<queue_user&>(*this));
        queue_->is_local = is_local_;
        path_.send_psn = random_number() & engine::number_mask;
    }
    if (!setup_.may_ask(&member, protocol_now())) {
        return std::nullopt;
    }
    control::open request{};
    request.port = iface_.local_port().address_on_path(0);
    request.initiator_qpn = be32(queue_->qp()->qp_num);
    request.psn = be32(path_.send_psn);
    request.target_qpn = be32(setup_.target_qpn());
    request.tag = member.tag_;
    return request;
}

shared_queue* xrc_connection::on_opened(lock_proof held, connection_member& member,
                                        const control::opened& reply, unsigned generation) {
    if (generation != setup_.generation()) {
        return nullptr;
    }
    end_turn_of(held, member);
    if (reply.result.host() != control::opened::ok) {
        if (reply.result.host() == control::opened::target_gone) {
            setup_.on_target_gone();
        }
        return nullptr;
    }
    if (setup_.target_qpn() == 0) {
        path_.remote_qpn = reply.target_qpn.host() & engine::number_mask;
        try {
            engine::connect(queue_->qp(), path_);
        } catch (...) {
            start_over(held); // the QP is half connected
            throw;
        }
        ucs_debug("%s: QP 0x%x is connected to target 0x%x", iface_.name(), queue_->qp()->qp_num,
                  path_.remote_qpn);
        setup_.on_connected(path_.remote_qpn);
        offer_turns(held);
    }
    return reply.target_qpn.host() == setup_.target_qpn() ? queue_.get() : nullptr;
}

void xrc_connection::start_over(lock_proof held) noexcept {
    if (queue_) {
        iface_.tx().stop_queue(held, std::move(queue_));
    }
    setup_.start_over();
    was_stalled_ = false;
    members_.for_each([&](connection_member& member) { member.on_queue_lost(held); });
}

connection_member* xrc_connection::member_for(const uct_ep_t* ep) const noexcept {
    return members_.find([ep](const connection_member& each) { return &each.owner_ == ep; });
}

void xrc_connection::on_queue_error(engine::completion entry) noexcept {
    // Only a send can have waited for a buffer, and its responder has dropped all behind it.
    const bool none_has_run = was_stalled_ && entry.cause() == engine::syndrome::flushed &&
                              queue_->requests().copy_of(entry.request_index()).shape.is_send();
    const unsigned failed_wqes = none_has_run ? 0 : names_the_failure(entry.cause()) ? 1 : UINT_MAX;
    fail_queue(async_guard(iface_.lock()), failed_wqes, queue_->failure_of(entry));
}

void xrc_connection::fence() noexcept {
    const async_guard guard(iface_.lock());
    members_.for_each([](connection_member& member) { member.fence(); });
}

bool xrc_connection::stop_stalled(lock_proof) noexcept {
    was_stalled_ = engine::force_state(queue_->qp(), IBV_QPS_ERR) == 0;
    return was_stalled_;
}

void xrc_connection::abandon(lock_proof held, const failure& cause) noexcept {
    if (queue_) {
        fail_queue(held, UINT_MAX, cause);
    }
}

void xrc_connection::fail_queue(lock_proof held, unsigned failed_wqes,
                                const failure& cause) noexcept {
    const engine::request_queue& requests = queue_->requests();
    for (unsigned i = 0; i < std::min(failed_wqes, requests.outstanding()); ++i) {
        const uint16_t index = requests.tail() + i;
        if (connection_member* sender = member_for(queue_->owner_at(index))) {
            sender->on_request_failed(held, requests.copy_of(index), cause);
        }
    }
    return_requests();
    start_over(held);
}

// Empties the queue: each request goes back to its endpoint, to be sent again or to fail with it.
void xrc_connection::return_requests() noexcept {
    const engine::request_queue& requests = queue_->requests();
    fifo<tx_op>& ops = queue_->ops();
    const auto give_back = [&](const uct_ep_t* owner, const engine::saved_request* request,
                               tx_op* op) {
        if (op != nullptr && op->owner == nullptr) {
            iface_.tx().finish(*op, UCS_ERR_CANCELED); // its completion has been called
        } else if (connection_member* sender = member_for(owner)) {
            sender->take_back(request, op);
        }
    };
    const auto give_back_ops_until = [&](auto&& stop) {
        while (!ops.empty() && !stop(*ops.front())) {
            tx_op& op = ops.pop_front();
            give_back(op.owner, nullptr, &op);
        }
    };
    // If a completion's callback has brought us here, some operations belong to retired WQEs.
    give_back_ops_until([&](const tx_op& op) { return requests.is_outstanding(op.index); });
    for (uint16_t index = requests.tail(); index != requests.head(); ++index) {
        const tx_op* next = ops.front();
        const bool has_op =
            next != nullptr && next->index == index && next->then != tx_op::role::flush;
        const engine::saved_request copy = requests.copy_of(index);
        give_back(queue_->owner_at(index), &copy, has_op ? &ops.pop_front() : nullptr);
        give_back_ops_until([&](const tx_op& op) { return op.index != index; });
    }
}

} // namespace mlx4
