// SPDX-License-Identifier: BSD-3-Clause
// Allocates the state of busy links.
#include "iface/channel/link_set.h"

namespace mlx4 {

link_set::~link_set() {
    MLX4_ASSERT(size() == 0); // channel::close() has lost them all
    operator delete(spare_);
}

traffic* link_set::activate_idle(link& peer) noexcept {
    void* const storage = spare_ != nullptr ? std::exchange(spare_, nullptr) :
                                            operator new(sizeof(traffic), std::nothrow);
    if (storage == nullptr) {
        return nullptr;
    }
    busy_.push_back(peer.activate(storage, max_window_));
    return peer.busy();
}

void link_set::deactivate(link& peer) noexcept {
    operator delete(std::exchange(spare_, peer.deactivate()));
}

} // namespace mlx4
