// SPDX-License-Identifier: BSD-3-Clause
// Runs the atomics that come over the channel, each only after what its sender had posted to its QP
// before it.
//
// The channel and the QP do not keep one order. So the sender follows those earlier requests with
// an RDMA write of a count to its "order counter" here, and the atomic names that count. One that
// comes first is held. No event announces the write, so the caller polls while any is held.
#pragma once

#include "iface/channel/channel.h"
#include "protocol/control.h"

#include <list>

namespace mlx4 {

class atomic_server;

// One for each sender: an RC endpoint's peer, or an XRC session. It ends under the lock.
class order_counter : public list_hook<order_counter> {
public:
    // Without an `id` it gets one of its own. Throws.
    order_counter(lock_proof, atomic_server& server, uint32_t id = 0);
    ~order_counter();

    uint32_t id() const noexcept { return id_; }
    // Of the count, which is little-endian so that a part of a write never shows too much. The
    // sender may also write to the word behind it.
    engine::remote_buffer place() const noexcept { return place_; }

private:
    friend class atomic_server;

    struct held_request {
        uint64_t sender; // its channel's id
        control::atomic_request request;
    };

    bool has_reached(const control::atomic_request& request) const noexcept;

    atomic_server& server_;
    uint32_t id_;
    engine::remote_buffer place_{};
    std::list<held_request> held_;
};

class atomic_server {
public:
    explicit atomic_server(interface& iface) noexcept : iface_(iface) {}

    void on_request(lock_proof held, channel& links, link& from,
                    const control::atomic_request& request) noexcept;
    bool is_holding(lock_proof) const noexcept { return !holding_.empty(); }
    // Runs the held requests whose count has come. Returns whether there were any.
    bool release(lock_proof held, channel& links) noexcept;
    // Atomics that fetch nothing share a reply. Call this at the end of each poll.
    void send_owed_reply(channel& links) noexcept { reply(links, 0); }

private:
    friend class order_counter;

    struct page {
        mapped_pages<uint64_t> words;
        registration memory;
    };

    void add_page();
    void run(lock_proof held, channel& links, uint64_t sender,
             const control::atomic_request& request) noexcept;
    void reply(channel& links, uint64_t previous) noexcept;
    void refuse(channel& links, uint64_t sender, const control::atomic_request& request) noexcept;

    interface& iface_;
    uint32_t last_id_ = engine::number_mask; // above the ids of endpoints
    // The endpoint whose last atomics are not answered yet, and how many those are.
    uint64_t owed_sender_ = 0;
    be32 owed_endpoint_{0};
    unsigned owed_ = 0;
    std::vector<page> pages_;
    std::vector<engine::remote_buffer> free_places_;
    std::unordered_map<uint32_t, order_counter*> by_id_;
    list<order_counter, order_counter> holding_;
};

} // namespace mlx4
