// SPDX-License-Identifier: BSD-3-Clause
// The send QP that all endpoints of an interface share for one remote node and XRC domain.
//
// If the QP fails, the members whose requests provably did not run take them back, and move to a
// new one. protocol/xrc_join.h tells how members join.
#pragma once

#include "iface/reliable/reliable_iface.h"
#include "iface/xrc/shared_queue.h"
#include "protocol/xrc_join.h"

#include <map>

namespace mlx4 {

// An endpoint, as its connection sees it.
class connection_member : public list_hook<connection_member> {
public:
    // Asking to join may succeed now.
    virtual void on_turn_to_join(lock_proof) noexcept = 0;
    virtual void fence() noexcept = 0;
    // When the queue fails, these three are called in this order. The first is for each request
    // that failed or may have run.
    virtual void on_request_failed(lock_proof, const engine::saved_request& request,
                                   const failure& cause) noexcept = 0;
    // Each of its requests, oldest first. With none, `op` only waits for those before it.
    virtual void take_back(const engine::saved_request* request, tx_op* op) noexcept = 0;
    virtual void on_queue_lost(lock_proof) noexcept = 0;

protected:
    // `peer_id` is that of the peer's channel.
    connection_member(const uct_ep_t& ep, uint64_t peer_id) noexcept
        : owner_(ep), peer_id_(peer_id) {}
    ~connection_member() = default;

private:
    friend class xrc_connection;
    const uct_ep_t& owner_;
    uint64_t peer_id_;
    uint8_t tag_ = 0; // tells its peer from the other members' peers, while tags last
};

class xrc_connection final : queue_user {
public:
    // What endpoints must have in common to share one: the remote port, domain and MTU.
    using destination = std::tuple<std::array<uint8_t, 16>, uint64_t, ibv_mtu>;
    using table = std::map<destination, std::weak_ptr<xrc_connection>>;

    // The last owner must hold the lock.
    static std::shared_ptr<xrc_connection> to(lock_proof, reliable_iface& home, table& known,
                                              const xrc_iface_address& peer);

    xrc_connection(reliable_iface& home, table& known, const xrc_iface_address& peer);
    ~xrc_connection();

    void add(lock_proof, connection_member& member) noexcept;
    void remove(lock_proof held, connection_member& member) noexcept;

    unsigned generation(lock_proof) const noexcept { return setup_.generation(); }
    // The request with which the member may ask to join now. Otherwise it is told of its turn
    // later. Throws if there is no QP and none can be made.
    std::optional<control::open> request_for(lock_proof held, connection_member& member,
                                             bool in_progress);
    // Takes the peer's answer to a request of `generation`. The queue, if the member has joined.
    shared_queue* on_opened(lock_proof held, connection_member& member,
                            const control::opened& reply, unsigned generation);
    // The member has its answer, or will get none.
    void end_turn_of(lock_proof held, const connection_member& member) noexcept;

    // Stops a QP that has neither completed a request nor timed out for so long that it must be
    // waiting for a receive buffer. The members replay what it flushes. False if that fails.
    bool stop_stalled(lock_proof) noexcept;
    // Stops the QP, and fails the members that have requests in it.
    void abandon(lock_proof held, const failure& cause) noexcept;

private:
    void on_queue_error(engine::completion entry) noexcept override;
    void fence() noexcept override;
    void fail_queue(lock_proof held, unsigned failed_wqes, const failure& cause) noexcept;
    connection_member* member_for(const uct_ep_t* ep) const noexcept;
    void return_requests() noexcept;
    void start_over(lock_proof held) noexcept;
    void offer_turns(lock_proof held) noexcept;

    reliable_iface& iface_;
    table& known_;
    destination destination_;
    engine::connection path_;
    bool is_local_;
    std::unique_ptr<shared_queue> queue_;
    target_setup setup_;
    bool was_stalled_ = false; // stop_stalled() has stopped queue_
    list<connection_member, connection_member> members_;
};

} // namespace mlx4
