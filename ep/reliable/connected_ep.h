// SPDX-License-Identifier: BSD-3-Clause
// What the paths of an RC or XRC endpoint know of it: its state, its peer, and how to get it a turn
// in progress. reliable_ep.h puts the whole endpoint together.
#pragma once

#include "ep/ep_state.h"
#include "iface/reliable/reliable_iface.h"

#include <list>

namespace mlx4 {

// What an operation needs of the QP besides a slot.
enum class op_class {
    message, // a credit
    packed,  // the same, but it spends the credit itself, unless it takes the eager ring
    transfer,
    atomic, // may take the send queue's reserve
};

// What the paths have to know of an operation in order to admit it.
struct demand {
    op_class kind;
    bool has_record = false; // its end is reported later
    // The part of the peer's memory that a put writes. All other operations depend on all of it.
    uint64_t begin = 0;
    uint64_t end = UINT64_MAX;
};

// Who runs an atomic. The target has the last word, so that all atomics on a word run in one place.
enum class atomic_way : uint8_t { unknown, adapter, target, nobody };

class connected_ep : public reliable_endpoint {
public:
    ~connected_ep() override;

    MLX4_INLINE reliable_iface& owner() const noexcept {
        return abi::base_iface::from<reliable_iface>(iface);
    }
    MLX4_INLINE ep_state& state() noexcept { return state_; }
    uint32_t id() const noexcept { return id_; }
    // Whether it can still expect anything of its peer.
    bool is_live() const noexcept { return !state_.has(gate::ended | gate::peer_gone); }

    // The peer is set once. On RC that may happen in UCX's asynchronous thread, so one look at
    // way_of() must decide about an atomic.
    void set_peer(lock_proof, const channel_address& address,
                  const connection_terms& terms) noexcept;
    const channel_address& peer() const noexcept { return peer_; }
    MLX4_INLINE atomic_way way_of(const engine::atomic_operation& wanted) const noexcept {
        const size_t kind = wanted.bytes == sizeof(uint32_t) ? 2 : wanted.needs_masks() ? 1 : 0;
        return atomic_ways_[kind].load(std::memory_order_relaxed);
    }
    // Whether the peer's process also runs 64-bit atomics, through its own adapter.
    bool peer_runs_any_atomic() const noexcept { return peer_runs_any_atomic_; }

    // Connects it to its peer's channel, unless it is connected. Throws.
    void attach(lock_proof held);
    // Does nothing unless it is attached. The message wakes the peer's asynchronous thread.
    template <wire_format Message>
    MLX4_INLINE void send_control(lock_proof held, control::kind kind,
                                  const Message& body) noexcept {
        if (link* to = attached_link()) {
            owner().control().send(held, *to, kind, body, true);
        }
    }

    // Derives from the paths whether the endpoint is watched, and whether progress polls the
    // channel for it. Call it after a change to a path, unless that happens in the endpoint's turn.
    virtual void review() noexcept = 0;
    // Gives it a turn in progress.
    void wake() noexcept { owner().turns().wake(*this); }
    // The same from any thread, and in that turn the paths read their news.
    void notify(lock_proof held) noexcept {
        has_news_ = true;
        owner().endpoints().notify(held, *this);
    }
    // Has the peer's adapter asked whether the peer lives. From any thread.
    void request_probe(lock_proof held) noexcept {
        link_news_.wants_probe = true;
        notify(held);
    }

    // Fails the endpoint, unless it has ended already. Progress tells the user.
    void fail(const failure& cause) noexcept { advance(ep_state::phase::failing, cause); }
    // One of the transport's own requests has failed. That is a failure only if the user needs the
    // peer, and fail_if_peer_gone() is for where it does.
    void lose_peer(const failure& cause) noexcept;
    MLX4_INLINE void fail_if_peer_gone() noexcept {
        if (state_.has(gate::peer_gone)) [[unlikely]] {
            fail_for_lost_peer();
        }
    }
    // Takes over an operation of an ended endpoint, which will never complete.
    void abandon(tx_op& op) noexcept {
        MLX4_ASSERT(state_.has_ended());
        abandoned_.push_back(op);
    }

protected:
    // What the channel has to tell, in any thread.
    struct link_news {
        link_loss loss = link_loss::none;
        bool lost_data = false; // atomics went with the link
        bool wants_probe = false;
    };

    connected_ep(lock_proof held, reliable_iface& home); // throws

    void advance(ep_state::phase next, const failure& cause) noexcept;
    void fail_for_lost_peer() noexcept;
    void detach(lock_proof held) noexcept;
    void set_polling(bool polls) noexcept {
        if (std::exchange(polls_, polls) != polls) {
            owner().control().expect_replies(polls);
        }
    }
    // Calls the completions of the abandoned operations, and then those of the flushes that
    // canceled them. Returns how many that were.
    unsigned finish_abandoned() noexcept;

    ep_state state_;
    std::atomic<bool> has_news_{false};
    link_news link_news_; // under the lock
    fifo<tx_op> abandoned_;
    // These flushes cannot wait for a record, which is registered memory.
    std::list<uct_completion_t*> cancellations_;

private:
    std::array<std::atomic<atomic_way>, 3> atomic_ways_{}; // plain, masked and 32-bit
    bool peer_runs_any_atomic_ = false;
    bool polls_ = false;
    const uint32_t id_;
    channel_address peer_{};
};

} // namespace mlx4
