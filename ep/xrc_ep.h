// SPDX-License-Identifier: BSD-3-Clause
// An endpoint of xrc_mlx4: a session at one remote interface, on a queue that it shares.
#pragma once

#include "ep/reliable_ep.h"
#include "ep/xrc_connection.h"

namespace mlx4 {

class xrc_ep final : public reliable_ep, public list_hook<member_tag> {
public:
    static constexpr bool shares_queue = true;

    // Needs the lock, and an active interface.
    xrc_ep(xrc_iface& home, const uct_ep_params_t& params);
    ~xrc_ep() override;

    bool is_connected(const abi::peer_address& peer) const noexcept;

    // For its connection, with the lock.
    uint64_t peer_id() const noexcept { return peer_.id.host(); }
    uint8_t tag() const noexcept { return tag_; }
    void ask_to_open(control::open request, unsigned generation) noexcept;
    void remind_to_join() noexcept;
    void leave_queue() noexcept;
    // Requests from a failed queue, in their order. With no WQE, only the operation's end is due.
    void begin_taking_back() noexcept { replay_end_ = parked_.begin(); }
    void take_back(const std::byte* wqe, tx_op* op) noexcept;

private:
    // Replies that progress has not seen yet.
    struct mailbox {
        std::optional<control::opened> opened;
        unsigned credits = 0;
        bool renewed = false;
        bool recalled = false;
    };

    void try_to_join(bool in_progress);
    void on_opened(const control::opened& reply);
    void add_credits(unsigned credits, bool renewed) noexcept;
    void send_note(control::kind kind, uint32_t credits, bool urgent) noexcept;

    void stop_sending() noexcept override {}
    void release_user_memory() noexcept override;
    void disconnect() noexcept override;
    void serve_transport() noexcept override;
    void on_refusal() noexcept override;
    void on_asked_for_credit() noexcept override;
    bool is_connecting() const noexcept override { return wants_to_join_ && !has(peer_gone); }
    void probe(bool quietly) noexcept override;
    bool expects_transport_reply() const noexcept override;
    void on_transport_reply(control::kind kind, std::span<const std::byte> bytes) noexcept override;
    void on_link_lost(const link& gone, link_loss loss, bool lost_data) noexcept override;

    std::shared_ptr<xrc_connection> connection_;
    std::list<parked_wqe>::iterator replay_end_;
    mailbox mail_;
    uint32_t credits_received_ = 0; // ever
    unsigned asked_generation_ = 0;
    uint8_t tag_ = 0;
    bool wants_to_join_ = true;
    bool awaits_opened_ = false;
    bool awaits_credit_ = false;
    bool awaits_renewal_ = false;
    bool has_session_ = false;
};

} // namespace mlx4
