// SPDX-License-Identifier: BSD-3-Clause
// How links begin and end: greetings, goodbyes, and the timers of busy links.
#pragma once

#include "engine/engine.h"
#include "iface/channel/link_sender.h"

namespace mlx4 {

class link_manager : channel_parts {
public:
    // `on_tick` runs regularly from the first link on. Throws.
    link_manager(const channel_parts& parts, link_sender& sender,
                 std::function<void(lock_proof)> on_tick);

    const channel_address& address() const noexcept { return address_; }

    // The link to `peer`, on which packets can be sent at once. Throws.
    link& connect(const channel_address& peer);
    // A packet with an introduction; `rest` follows that.
    void on_introduction(const packet_header& header, const introduction& from,
                         std::span<const std::byte> rest) noexcept;

    // Resends, acknowledges late, gives up silent peers, and lets quiet links become idle.
    void sweep(duration now) noexcept;
    void sweep_if_due() noexcept;

    void lose(link& peer, link_loss loss) noexcept;
    // Loses the link as timed out, and sends a reset in case the peer is alive.
    void give_up(link& peer) noexcept;
    // No link can be made afterwards.
    void lose_all(link_loss loss) noexcept;

    // From now on hellos are refused and messages dropped.
    void start_closing() noexcept;
    // Returns how many goodbyes have been sent on this link.
    unsigned say_goodbye(link& peer) noexcept {
        introduce(peer, packet_kind::goodbye);
        return ++peer.goodbyes;
    }

    bool is_open() const noexcept { return state_ == state::open; }
    bool has_ended() const noexcept { return state_ == state::ended; }

private:
    using path_cache = engine::path_cache;
    enum class state : uint8_t { open, closing, ended };

    link& create(const channel_address& peer);
    engine::datagram_address destination_of(const channel_address& peer, path_cache::use how) const;
    void introduce(link& to, uint8_t kind) noexcept;
    void send_reset(const introduction& stranger);
    void on_goodbye(const packet_header& header, const introduction& from);
    void on_greeting(const packet_header& header, const introduction& from, std::string_view host);
    void sweep_link(traffic& flow, duration now, duration elapsed) noexcept;
    bool is_past_hope(traffic& flow) const noexcept;
    void resend(traffic& flow) noexcept;

    link_sender& sender_;
    std::string_view host_;
    channel_address address_;
    std::shared_ptr<path_cache> paths_;
    resend_timer::policy pauses_;
    duration last_sweep_;
    uint32_t last_incarnation_ = 0;
    state state_ = state::open;
    ticker ticker_;
};

} // namespace mlx4
