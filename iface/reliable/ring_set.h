// SPDX-License-Identifier: BSD-3-Clause
// The eager rings that an interface has offered to its busiest senders, and polls.
//
// It belongs to the worker's thread. The list changes only under the lock, because the asynchronous
// thread looks at the rings for a user who sleeps.
#pragma once

#include "iface/reliable/control_channel.h"
#include "protocol/eager_ring.h"
#include "protocol/ring_policy.h"

namespace mlx4 {

// A sender, as its transport's receiving side knows it.
class ring_sender {
public:
    // The link over which it is told of its ring, or null if there can be none.
    virtual link* link_to_sender(lock_proof) noexcept = 0;
    // The id of its endpoint.
    virtual uint64_t sender_id() const noexcept = 0;
    // It has not released a recalled ring for seconds, and may be gone. In any thread.
    virtual void on_recall_unanswered(lock_proof) noexcept {}

    ring_policy::history history;

protected:
    ~ring_sender() = default;
};

struct ring_sizes {
    unsigned most_rings;
    unsigned bytes;
    unsigned max_poll;
};

class ring_set {
public:
    // Names a sender in its messages' CQEs: the QP's number for RC, the session's index for XRC.
    using source = uint32_t;

    ring_set(interface& iface, control_channel& control, const ring_sizes& sizes);
    ~ring_set();

    // There must be a ring. Delivers from the first that has a message, and the next call starts
    // behind it. Returns the number of messages.
    MLX4_INLINE unsigned poll() noexcept {
        ring* const first = cursor_;
        ring* at = first;
        do {
            if (at->reader.has_landed()) {
                return deliver_landed(*at);
            }
            at = at->next;
        } while (at != first);
        return 0;
    }
    bool empty() const noexcept { return cursor_ == nullptr; }
    unsigned longest_message() const noexcept { return longest_message_; }

    // Call it before handling a send that is marked behind_ring: it delivers what came first.
    void on_send_behind_ring(source from) noexcept;
    // The sender has sent ring_released, and writes no more.
    void on_released(source from) noexcept;
    // The sender has sent `messages` through the SRQ, which may earn it a ring.
    void on_report(ring_sender& sender, source from, unsigned messages, bool are_short) noexcept;

    // The sender is gone. What it wrote is still delivered, among the sends that `cq` holds.
    void abandon(source from, const engine::cq_reader& cq) noexcept;
    // Frees such rings once that is done. It calls handlers.
    unsigned finish_abandoned() noexcept;
    bool has_abandoned() const noexcept { return abandoned_ > 0; } // any thread may ask

    // An RDMA write wakes nobody, so this recalls the rings. A write that was under way, or whose
    // sender has not heard yet, is found by the asynchronous thread: for a short while that looks
    // every millisecond, and then at each tick(). False if the user must not sleep.
    bool prepare_to_sleep(lock_proof held) noexcept;
    void tick(lock_proof held) noexcept;
    void update_counters() noexcept;

private:
    struct ring {
        ring(const device& adapter, size_t bytes);

        mapped_pages<std::byte> pages;
        ring_reader reader;
        ring* next = this;
        source from = 0;
        ring_sender* sender = nullptr;         // null once it is abandoned
        const engine::cq_reader* cq = nullptr; // from then on
        control::ring_status status{};
        uint64_t reviewed = 0;    // reader.messages() at the last review
        uint64_t counted = 0;     // and at the last update of the counters
        bool is_new = true;       // it has not had a whole interval between reviews to prove itself
        bool has_sleeper = false; // the user has wanted to sleep since it was offered
        unsigned ticks_recalled = 0; // from 1, under the lock
        registration memory;
    };

    unsigned deliver_landed(ring& source_ring) noexcept;
    unsigned deliver(ring& source_ring, unsigned most) noexcept;

    ring* find(auto&& matches) const noexcept;
    ring* of(source from) const noexcept;
    void offer(ring_sender& sender, source from) noexcept;
    void send_room(const ring& read) noexcept;
    void recall(ring& unwanted) noexcept;
    void review(const ring_policy::review& due) noexcept;
    void remove(ring& ended) noexcept;
    void watch_for_sleeper(lock_proof held) noexcept;

    ring* cursor_ = nullptr; // the rings form a circle
    ring* anchor_ = nullptr; // any of them, for the other thread: the cursor moves unlocked
    unsigned count_ = 0;
    std::atomic<unsigned> abandoned_{0};
    uint32_t last_serial_ = 0;
    unsigned watching_ticks_ = 0; // for which the fast watch may still run
    ring_sizes sizes_;
    unsigned longest_message_ = eager_ring::longest_in(sizes_.bytes);
    ring_policy policy_;
    interface& iface_;
    control_channel& control_;
    ticker watch_;
};

} // namespace mlx4
