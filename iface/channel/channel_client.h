// SPDX-License-Identifier: BSD-3-Clause
// What a channel needs from the transport that uses it: settings, and somebody to call.
#pragma once

#include "iface/channel/datagram_queue.h"
#include "iface/channel/link.h"

namespace mlx4 {

struct message {
    uint8_t kind;
    std::byte* data; // the payload of a receive_buffer
    unsigned length;

    std::span<const std::byte> bytes() const noexcept { return {data, length}; }
};

enum class disposition {
    done,
    kept,    // the buffer is the client's now
    refused, // not acknowledged; the sender tries again after channel::resume()
};

// It is called under the lock, in any thread.
class channel_client {
public:
    // `must_accept`: the message is stored already, and cannot be refused.
    virtual disposition on_message(link& from, const message& item, bool must_accept) noexcept = 0;
    // What the peer gave to send_unreliable(). It may come twice, or after a later one.
    virtual void on_unreliable(lock_proof, link& /*from*/, uint8_t /*kind*/, uint64_t /*a*/,
                               uint64_t /*b*/) noexcept {}
    // A packet's completion is due. Only progress may call it.
    virtual void on_finished(link_user* /*owner*/, uct_completion_t&, ucs_status_t) noexcept {}
    // Packets were acknowledged on a link with waiters, or after report_acknowledgements().
    virtual void on_acknowledged(traffic&) noexcept {}
    // A registered packet is free, after has_packets() said that there was none.
    virtual void on_packet_freed() noexcept {}
    // After channel::report_end_of_poll(), and now and then unasked.
    virtual void on_end_of_poll() noexcept {}
    // The CQ had an event, or the timer ticked. Poll the channel, and do what follows from it.
    virtual void on_channel_event(lock_proof) noexcept = 0;

protected:
    ~channel_client() = default;
};

struct channel_options {
    datagram_queue::sizes queue;
    unsigned max_large_packets = 0; // none for a channel whose messages are all inline
    unsigned large_growth = 1;
    unsigned max_poll = 16;
    unsigned max_window = 256;
    duration peer_timeout;
    duration resend_timeout = std::chrono::milliseconds(10);
    double backoff = 2;
    duration close_timeout;
    duration tick_period = std::chrono::milliseconds(100);
};

} // namespace mlx4
