// SPDX-License-Identifier: BSD-3-Clause
// All links of a channel, and those among them that are busy.
#pragma once

#include "iface/channel/link.h"
#include "protocol/channel/link_table.h"

namespace mlx4 {

class link_set : public link_table<link> {
public:
    explicit link_set(unsigned max_window) noexcept : max_window_(max_window) {}
    ~link_set();

    const list<traffic, traffic>& busy() const noexcept { return busy_; }

    // Null if there is no memory.
    MLX4_INLINE traffic* activate(link& peer) noexcept {
        return peer.busy() != nullptr ? peer.busy() : activate_idle(peer);
    }
    void deactivate(link& peer) noexcept;

    // Marks a link as broken for want of memory. The caller may still be using it, so only the next
    // sweep removes it.
    void break_off(link& peer) noexcept {
        peer.break_off();
        has_broken_ = true;
    }
    // Whether that has happened since the last call.
    bool take_has_broken() noexcept { return std::exchange(has_broken_, false); }

private:
    traffic* activate_idle(link& peer) noexcept;

    list<traffic, traffic> busy_;
    void* spare_ = nullptr; // for the next traffic, so that a lone peer causes no allocation
    unsigned max_window_;
    bool has_broken_ = false;
};

} // namespace mlx4
