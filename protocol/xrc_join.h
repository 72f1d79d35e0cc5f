// SPDX-License-Identifier: BSD-3-Clause
// How an XRC endpoint joins the connection to its peer's node, both ends.
//
// The endpoints of an interface share one send QP for each remote node. One of them asks its peer
// to create the target QP; the others then ask theirs to hold it open. Each peer answers with the
// numbers of its SRQs.
#pragma once

#include "protocol/control.h"

#include <chrono>
#include <utility>

namespace mlx4 {

// One endpoint's side.
class join_client {
public:
    using time = std::chrono::nanoseconds;

    enum class state : uint8_t {
        idle,        // it is new or has lost its queue, and joins when it has something to send
        wanted,      // it asks as soon as the connection lets it
        asked,       // and waits for the answer
        backing_off, // one side lacked memory; it asks again at the next retry()
        joined,
    };

    state current() const noexcept { return state_; }
    bool is_joining() const noexcept { return state_ != state::idle && state_ != state::joined; }
    // The generation of the connection's QP that the last request was about.
    unsigned generation() const noexcept { return generation_; }

    void want() noexcept { move(state::idle, state::wanted); }
    void retry() noexcept { move(state::backing_off, state::wanted); }
    void on_queue_lost() noexcept { move(state::joined, state::idle); }
    void leave() noexcept { state_ = state::idle; }

    void on_asked(unsigned generation) noexcept {
        state_ = state::asked;
        generation_ = generation;
    }
    void on_joined() noexcept {
        state_ = state::joined;
        shortages_ = 0;
    }
    // The answer was about a QP or a target that is no longer the connection's.
    void on_outdated_answer() noexcept { state_ = state::wanted; }
    void on_shortage() noexcept {
        state_ = state::backing_off;
        ++shortages_;
    }
    // The time-out counts tries and not time, because a rank that computes makes no tries, and
    // memory may be free by its next. The first retry is not counted, since it may come at once.
    bool is_last_try(time retry_period, time patience) const noexcept {
        return shortages_ > 0 && (shortages_ - 1) * retry_period >= patience;
    }

private:
    void move(state from, state to) noexcept { state_ = state_ == from ? to : state_; }

    unsigned shortages_ = 0; // tries that failed for lack of memory, since it last joined
    unsigned generation_ = 0;
    state state_ = state::idle;
};

// What the endpoints of one connection share: who asks for the target, and which one it is.
class target_setup {
public:
    using time = join_client::time;

    unsigned generation() const noexcept { return generation_; }
    uint32_t target_qpn() const noexcept { return target_qpn_; } // 0 until there is one
    // All peers that held it have left.
    bool is_target_gone() const noexcept { return is_gone_; }

    // Only one member at a time asks for a new target, unless its peer is slow: it may be stopped.
    bool may_ask(const void* member, time now) noexcept {
        constexpr std::chrono::milliseconds patience(900);
        if (target_qpn_ != 0) {
            return true;
        }
        if (creator_ != nullptr && now - asked_at_ < patience) {
            return false;
        }
        creator_ = member;
        asked_at_ = now;
        return true;
    }

    // The member has its answer, or will get none. True if the others were waiting for that.
    bool end_turn_of(const void* member) noexcept {
        return creator_ == member && std::exchange(creator_, nullptr) != nullptr;
    }

    void on_connected(uint32_t target_qpn) noexcept { target_qpn_ = target_qpn; }
    void on_target_gone() noexcept { is_gone_ = true; }
    // The send QP is replaced, so answers about the old one no longer count.
    void start_over() noexcept {
        const unsigned next = generation_ + 1;
        *this = {};
        generation_ = next;
    }

private:
    const void* creator_ = nullptr;
    time asked_at_{};
    unsigned generation_ = 0;
    uint32_t target_qpn_ = 0;
    bool is_gone_ = false;
};

// What the receiver answers if it cannot make a session.
constexpr control::opened::outcome refusal_of(const control::open& request,
                                              bool lacks_memory) noexcept {
    return lacks_memory && request.is_last_try == 0 ? control::opened::busy
                                                    : control::opened::refused;
}

} // namespace mlx4
