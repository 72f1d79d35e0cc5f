// SPDX-License-Identifier: BSD-3-Clause
// The receiving side of XRC: one session for each remote endpoint.
//
// A session holds the sender's target QP open and borrows credits. Its handle, in the immediate of
// each message, and the target QP's number, in the CQE, together tell its messages from those of a
// stranger who still sends to an earlier owner of our SRQ's number.
#pragma once

#include "iface/reliable_iface.h"
#include "iface/xrc/credit_lender.h"
#include "iface/xrc/domain.h"

#include <map>

namespace mlx4 {

class xrc_sessions {
public:
    static constexpr unsigned max_sessions = 1U << 16;

    xrc_sessions(reliable_iface& iface, xrc_domain& domain);
    ~xrc_sessions();

    // Whether this is a plain message of a live session, and if so counts it. Needs no lock.
    MLX4_INLINE bool admits_plainly(const engine::cqe& entry) noexcept {
        slot& place = slots_[slot_index_of(entry.immediate)];
        if (key_of(entry, immediate::id_mask) != place.key.load(std::memory_order_relaxed)) {
            return false;
        }
        ++place.received;
        return true;
    }

    // All below needs the lock.

    // For any other message, in progress. False for a stranger's.
    bool admits(const engine::cqe& entry) noexcept;
    void on_request(link& from, control::kind kind, std::span<const std::byte> bytes) noexcept;
    // In progress.
    void attend() noexcept;

    // True if attend() is due.
    bool tick() noexcept {
        lender_.tick();
        return lender_.has_askers() || !closed_.empty();
    }
    bool have_blocked_senders() const noexcept { return lender_.has_askers(); }
    bool were_used() const noexcept { return !by_slot_.empty(); }

private:
    struct session;
    using session_name = std::pair<uint64_t, uint64_t>; // the peer's channel, and its endpoint

    struct slot {
        std::atomic<uint64_t> key; // 0, which no CQE has, unless the session is live
        uint32_t received;
    };

    // The first two words of a CQE, less what is undefined or differs from message to message.
    MLX4_INLINE static uint64_t key_of(const engine::cqe& entry, uint8_t varying) noexcept {
        const std::array mask{be32(engine::number_mask),
                              be32(~(uint32_t{varying} << immediate::kind_shift))};
        uint64_t words;
        std::memcpy(&words, &entry, sizeof words);
        return words & std::bit_cast<uint64_t>(mask);
    }

    // The index is the receiver's own business, so it stays in the receiver's byte order.
    MLX4_INLINE static uint16_t slot_index_of(const be32& immediate) noexcept {
        uint16_t index;
        std::memcpy(&index, reinterpret_cast<const std::byte*>(&immediate) + 2, sizeof index);
        return index;
    }

    void open(link& from, const control::open& request) noexcept;
    session& session_for(link& from, const control::open& request);
    engine::qp_ptr target_for(const control::open& request);
    void close(session& ended) noexcept;

    slot* slots_; // mapped whole, but only what is used is ever touched
    reliable_iface& iface_;
    xrc_domain& domain_;
    credit_lender lender_;
    std::vector<std::unique_ptr<session>> by_slot_;
    std::map<session_name, session*> by_name_;
    fifo<session> closed_;  // whose last messages may still be in the CQ
    fifo<session> retired_; // whose slots can be reused, the oldest first
    unsigned retired_count_ = 0;
    bool is_polling_ = false;
    bool warned_of_stranger_ = false;
};

} // namespace mlx4
