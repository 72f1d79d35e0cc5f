// SPDX-License-Identifier: BSD-3-Clause
// What a channel knows of one peer. Both directions, and all endpoints to that peer, share it.
#pragma once

#include "iface/channel/packet.h"
#include "iface/receive_pool.h"
#include "protocol/channel/handshake.h"
#include "protocol/channel/reorder_buffer.h"
#include "protocol/channel/resend_timer.h"
#include "protocol/channel/send_window.h"

namespace mlx4 {

enum class link_loss : uint8_t {
    none,
    goodbye,
    reset,
    timeout,
    bad_buffer,
    no_memory,
    device_failed,
    invalidated, // by its user
};

const char* describe(link_loss loss) noexcept;
ucs_status_t status_of(link_loss loss) noexcept;

struct link;

// An endpoint or a session that has to hear of a link's end. It is called under the lock, in any
// thread.
class link_user {
public:
    link* attached_link() const noexcept { return link_; }

protected:
    ~link_user() = default;

    // `lost_data` says that the peer had not acknowledged all that this user sent.
    virtual void on_link_lost(const link& gone, link_loss loss, bool lost_data) noexcept = 0;

    // The rest decides what happens when the peer has been silent for the time-out. Its process may
    // only be stopped, so if a user can probe its adapter, that user does and the link is kept.
    virtual bool can_probe() const noexcept { return false; }
    virtual void on_link_silent() noexcept {}
    // If no user waits for anything from the peer, the link is kept too.
    virtual bool awaits_peer() const noexcept { return true; }

private:
    friend struct link;
    link* link_ = nullptr;
    link_user* next_user_ = nullptr;
};

class endpoint;
using endpoint_queue = list<endpoint, endpoint>;

// The state machines of a link. They exist only while packets flow, so that an idle link is small.
struct traffic : list_hook<traffic> {
    traffic(link& peer, idle_window window, unsigned max_window, uint32_t expected) noexcept
        : owner(peer), sent(window, max_window), received(expected) {}

    link& owner;
    send_window<packet> sent;
    reorder_buffer<receive_buffer> received;
    resend_timer timer;
    bool owes_ack = false;             // a packet came after the last that we sent
    receive_buffer* partial = nullptr; // collects the fragments of a message
    endpoint_queue waiters;            // for room in the window
};

struct link {
public:
    link(link_token token, uint32_t incarnation, const channel_address& peer,
         const engine::datagram_address& destination, unsigned max_payload,
         idle_window window) noexcept
        : peer_id(peer.id.host()), destination_(destination), handshake_(token, incarnation),
          host_(peer.host.host()), window_(window), max_payload_(max_payload) {}
    link(const link&) = delete;
    link& operator=(const link&) = delete;

    const uint64_t peer_id;

    // The peer's address, as far as a message needs it. `local` supplies the kind of port.
    peer_name name(const port_address& local) const noexcept;
    MLX4_INLINE const engine::datagram_address& destination() const noexcept {
        return destination_;
    }
    // The most that one packet can carry, given the smaller of the two MTUs.
    unsigned max_payload() const noexcept { return max_payload_; }

    MLX4_INLINE const handshake& state() const noexcept { return handshake_; }
    MLX4_INLINE const link_token& own_token() const noexcept { return handshake_.own_token(); }
    MLX4_INLINE bool is_connected() const noexcept { return handshake_.is_connected(); }
    // `first` is the number of the peer's first packet.
    void connect(const introduction& from, uint32_t first) noexcept;
    void break_off() noexcept { handshake_.break_off(); }

    // Null while the link is idle.
    MLX4_INLINE traffic* busy() const noexcept { return busy_; }
    // Constructs the link's traffic in `storage`, and destroys it.
    traffic& activate(void* storage, unsigned max_window) noexcept;
    void* deactivate() noexcept;

    unsigned in_flight() const noexcept { return busy_ != nullptr ? busy_->sent.in_flight() : 0; }
    // For how long the peer has left a packet unanswered.
    duration silence() const noexcept {
        return busy_ != nullptr ? busy_->timer.silence() : duration{};
    }
    bool window_open() const noexcept { return busy_ == nullptr || busy_->sent.is_open(); }
    // The oldest number that the peer has not acknowledged, and the next that we expect of it.
    uint32_t acknowledged() const noexcept {
        return busy_ != nullptr ? busy_->sent.acknowledged() : window_.next_sequence;
    }
    uint32_t expected() const noexcept {
        return busy_ != nullptr ? busy_->received.expected() : expected_;
    }

    // Whether a numbered packet has come since the link was last idle.
    bool has_received_lately() const noexcept { return expected() != expected_; }

    void add_user(link_user& user) noexcept;
    void remove_user(link_user& user) noexcept;
    // Removes each user, and tells it. `unacknowledged` holds what was in flight.
    void tell_users_of_loss(link_loss loss, const fifo<packet>& unacknowledged) noexcept;
    // Has a user ask the peer's adapter. False if none can.
    bool probe_by_user() const noexcept;
    // Whether it has users, and none of them waits for the peer.
    bool has_only_idle_users() const noexcept;

private:
    engine::datagram_address destination_;
    traffic* busy_ = nullptr;
    link_user* users_ = nullptr;
    handshake handshake_;
    uint32_t host_;
    idle_window window_;    // while it is idle
    uint32_t expected_ = 0; // likewise
    uint16_t max_payload_;

public:
    uint8_t goodbyes = 0; // how many the closing channel has sent
};

// Whether any of `packets` is data of this user's.
bool has_data_of(const fifo<packet>& packets, const link_user* user) noexcept;

} // namespace mlx4
