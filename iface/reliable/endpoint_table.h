// SPDX-License-Identifier: BSD-3-Clause
// An interface's endpoints by id, and those that another thread has left news for.
#pragma once

#include "iface/attention.h"
#include "iface/reliable/endpoint.h"

#include <unordered_map>

namespace mlx4 {

class endpoint_table {
public:
    explicit endpoint_table(attention& signal) noexcept : attention_(signal) {}

    // Ids are never reused. Throws.
    uint64_t add(lock_proof, endpoint& ep) {
        by_id_.emplace(++last_id_, &ep);
        return last_id_;
    }
    void remove(lock_proof, uint64_t id, endpoint& ep) noexcept {
        by_id_.erase(id);
        notified_.remove(ep);
    }
    endpoint* find(lock_proof, uint64_t id) const noexcept {
        const auto found = by_id_.find(id);
        return found != by_id_.end() ? found->second : nullptr;
    }
    void for_each(lock_proof, auto&& visit) const {
        for (const auto& [id, ep] : by_id_) {
            visit(*ep);
        }
    }
    void delete_all(lock_proof) noexcept {
        while (!by_id_.empty()) {
            delete by_id_.begin()->second;
        }
    }

    // Gives the endpoint a turn in the next progress.
    void notify(lock_proof, endpoint& ep) noexcept {
        notified_.push_back(ep);
        attention_.raise();
    }
    bool has_notified(lock_proof) const noexcept { return !notified_.empty(); }
    endpoint& take_notified(lock_proof) noexcept { return notified_.pop_front(); }

private:
    attention& attention_;
    uint64_t last_id_ = 0;
    std::unordered_map<uint64_t, endpoint*> by_id_;
    list<endpoint, notified_tag> notified_;
};

} // namespace mlx4
