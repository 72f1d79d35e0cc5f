// SPDX-License-Identifier: BSD-3-Clause
// What a channel knows of one peer. Both directions, and all endpoints to that peer, share it.
#pragma once

#include "base/lists.h"
#include "iface/buffer_pool.h"
#include "iface/channel/wire.h"
#include "iface/clock.h"
#include "iface/receive_pool.h"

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

// An endpoint or a session that has to hear of a link's end.
class link_user {
public:
    link* attached_link() const noexcept { return link_; }

protected:
    ~link_user() = default;

    // Called under the lock, in any thread, once the link is gone. `lost_data` says that the
    // peer had not acknowledged all that this user sent.
    virtual void on_link_lost(const link& gone, link_loss loss, bool lost_data) noexcept = 0;

    // The rest is asked, under the lock and in any thread, when the peer has been silent for the
    // time-out. A user that can ask the peer's adapter is told to, and the link is kept: the peer's
    // process may only be stopped.
    virtual bool can_probe() const noexcept { return false; }
    virtual void on_link_silent() noexcept {}
    // If no user waits for anything from the peer, it gets four times as long.
    virtual bool awaits_peer() const noexcept { return true; }

private:
    friend class channel;
    link* link_ = nullptr;
    link_user* next_user_ = nullptr;
};

// A numbered packet, from when it is sent until it is acknowledged.
struct alignas(16) packet : pool_element<packet> {
    static constexpr unsigned max_pieces = 4;

    uint32_t sequence;
    link_user* owner; // null if nobody waits for it
    uct_completion_t* completion;
    uint32_t last_post; // for one that is not inline: the adapter may read it until this is done
    uint16_t length;    // of `payload`
    uint8_t kind;       // with packet_kind::wants_ack
    uint8_t pieces;     // of the user's own memory, sent after `payload`
    bool large;
    bool gathered;
    bool only_flushes; // its loss is no loss of data
    ucs_status_t status;

    alignas(16) packet_header header;

    std::byte* payload() noexcept { return reinterpret_cast<std::byte*>(this + 1); }

    // They lie behind the payload.
    engine::data_seg* user_pieces() noexcept {
        return reinterpret_cast<engine::data_seg*>(payload() +
                                                   engine::units_for(length) * engine::wqe_unit);
    }
};

// An endpoint, as it waits for a link's window to open.
struct window_waiter : list_hook<window_waiter> {};

// The part of a link that exists only while packets flow, so that an idle one is small.
struct traffic : list_hook<traffic> {
    link* owner = nullptr;

    // Sending
    fifo<packet> unacknowledged;
    packet* unsent = nullptr; // the first of them that has to be transmitted, perhaps again
    uint32_t acknowledged = 0;
    uint32_t recovery_end = 0; // losses before this have already shrunk the window
    uint32_t repaired_end = 0; // packets before this were resent for a gap
    uint16_t threshold = 0;    // of the window, above which it grows slowly
    uint16_t growth = 0;
    uint8_t retries = 0;
    duration deadline{0}; // zero until a sweep sets it
    duration silence{0};
    list<window_waiter, window_waiter> waiters;

    // Receiving
    bool heard = false;
    bool owes_ack = false;
    bool refused = false;
    receive_buffer* early = nullptr; // packets beyond a gap, in order
    receive_buffer* partial = nullptr;
};

struct link {
    enum class state : uint8_t { connecting, connected, doomed };

    unsigned in_flight() const noexcept { return busy ? next_sequence - busy->acknowledged : 0; }
    bool window_open() const noexcept { return in_flight() < window; }

    engine::datagram_seg destination;
    link_token peer_token;
    link_token own_token;
    traffic* busy;
    uint32_t next_sequence;
    uint32_t expected;
    uint16_t window;
    uint16_t max_payload; // of one packet, by the smaller MTU
    state status;
    uint64_t peer_id;
    uint32_t incarnation;
    uint32_t peer_incarnation;
    link_user* users;
};

} // namespace mlx4
