// SPDX-License-Identifier: BSD-3-Clause
// Streams of active messages of varied length, of which the receiver checks every byte.
#pragma once

#include <uct/api/uct.h>

#include <map>

namespace doctor {

// One interface's streams, to and from any number of peers.
class checked_messages {
public:
    struct tally {
        unsigned sent = 0;
        unsigned received = 0;
        unsigned damaged = 0;    // of those received: changed, or out of their order
        unsigned unbuffered = 0; // of those received: in no receive buffer that we could keep
    };

    // Peers know each other by numbers of the caller's choosing; `self` is this one's.
    checked_messages(uct_iface_h iface, uint32_t self);
    checked_messages(const checked_messages&) = delete;
    ~checked_messages();

    // Sends the peer's next message. Returns UCS_ERR_NO_RESOURCE if it must be tried again.
    ucs_status_t send(uint32_t peer, uct_ep_h ep);

    const tally& with(uint32_t peer) { return tallies_[peer]; }

private:
    static ucs_status_t receive(void* self, void* data, size_t length, unsigned flags);

    uct_iface_h iface_;
    uint32_t self_;
    uct_iface_attr_t attr_{};
    std::map<uint32_t, tally> tallies_;
};

} // namespace doctor
