// SPDX-License-Identifier: BSD-3-Clause
// Handles every packet but the two common ones, which channel::poll() does: a message that comes
// when it is expected, and an unreliable datagram.
#pragma once

#include "iface/channel/link_manager.h"

namespace mlx4 {

class link_receiver : channel_parts {
public:
    link_receiver(const channel_parts& parts, link_sender& sender, link_manager& manager,
                  unsigned max_message) noexcept
        : channel_parts(parts), sender_(sender), manager_(manager), max_message_(max_message) {}

    // `bytes` counts what the adapter wrote, from the GRH on.
    disposition receive(std::byte* payload, unsigned bytes) noexcept;
    // Passes on a numbered packet whose turn has come.
    disposition deliver(link& from, const message& item, bool must_accept) noexcept;

    // Takes back the last packet accepted on this link, which the client refused.
    void refuse(traffic& flow) noexcept;
    // Invites the senders whose packets were refused to try again.
    void resume() noexcept;
    // Packets may have been dropped here for want of room, so the next gaps prove no loss.
    void note_overflow() noexcept;

private:
    disposition receive_numbered(traffic& flow, uint32_t sequence, const message& item) noexcept;
    disposition reassemble(traffic& flow, const message& item, bool must_accept) noexcept;
    void store(traffic& flow, uint32_t sequence, const message& item) noexcept;
    void deliver_stored(traffic& flow) noexcept;

    link_sender& sender_;
    link_manager& manager_;
    unsigned max_message_;
    duration overflow_explains_gaps_until_{0};
    bool has_refused_ = false; // on some link, since the last resume()
    bool has_warned_of_version_ = false;
};

} // namespace mlx4
