// SPDX-License-Identifier: BSD-3-Clause
// How the two ends of a link learn each other's tokens.
//
// Either says hello, or both at once, and a hello is answered by a welcome. Data waits until the
// peer's token is known. A peer that greets with a later incarnation has forgotten the link.
#pragma once

#include "base/invariant.h"
#include "engine/compiler.h"
#include "protocol/channel/wire.h"

namespace mlx4 {

enum class greeting : uint8_t {
    first,     // connects the link
    repeated,  // our welcome may have been lost
    outdated,  // of a link that both ends have forgotten
    restarted, // the link is lost, and a hello starts a new one
};

class handshake {
public:
    handshake(link_token own_token, uint32_t incarnation) noexcept
        : own_token_(own_token), incarnation_(incarnation) {}

    MLX4_INLINE const link_token& own_token() const noexcept { return own_token_; }
    MLX4_INLINE const link_token& peer_token() const noexcept { return peer_token_; }
    uint32_t incarnation() const noexcept { return incarnation_; }

    MLX4_INLINE bool is_connected() const noexcept { return state_ == state::connected; }
    bool is_connecting() const noexcept { return state_ == state::connecting; }
    bool is_broken() const noexcept { return state_ == state::broken; }

    greeting classify(const introduction& from) const noexcept {
        const uint32_t theirs = from.incarnation.host();
        return is_connecting()                       ? greeting::first
               : theirs == peer_incarnation_         ? greeting::repeated
               : precedes(theirs, peer_incarnation_) ? greeting::outdated
                                                     : greeting::restarted;
    }

    void connect(const introduction& from) noexcept {
        MLX4_ASSERT(is_connecting());
        state_ = state::connected;
        peer_token_.tag = from.sender_token.tag;
        peer_token_.tag_index = from.sender_token.tag_index;
        peer_incarnation_ = from.incarnation.host();
    }

    // A packet could not be sent at all, so nothing may follow it.
    void break_off() noexcept { state_ = state::broken; }

private:
    enum class state : uint8_t { connecting, connected, broken };

    link_token peer_token_{wire_version, 0, be16(0), be32(0)};
    link_token own_token_;
    uint32_t incarnation_; // rises with each link that a channel makes
    uint32_t peer_incarnation_ = 0;
    state state_ = state::connecting;
};

} // namespace mlx4
