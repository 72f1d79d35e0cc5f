// SPDX-License-Identifier: BSD-3-Clause
// Moves completions from a CQ to its list.
#include "engine/verbs/cq.h"

namespace mlx4::engine {

bool completion_queue::polled_entries::reach(size_t index) noexcept {
    std::array<ibv_wc, 16> batch;
    while (list.size() <= index) {
        const auto room = static_cast<int>(std::min(batch.size(), list.capacity() - list.size()));
        const int count = ibv_poll_cq(cq.get(), room, batch.data());
        if (count <= 0) {
            return false;
        }
        std::for_each_n(batch.begin(), count, [&](const ibv_wc& one) { list.emplace_back(one); });
    }
    return true;
}

unsigned completion_queue::unread_receives(std::optional<uint32_t>) const noexcept {
    const std::lock_guard guard(polled_->lock);
    polled_->poll_all();
    return polled_->list.size() - std::ranges::count_if(polled_->list, &completion::is_send);
}

void cq_reader::publish() noexcept {
    const std::lock_guard guard(polled_->lock);
    polled_->list.erase(polled_->list.begin(), first_unread());
    polled_->taken = 0;
}

} // namespace mlx4::engine
