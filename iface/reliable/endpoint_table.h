// SPDX-License-Identifier: BSD-3-Clause
// The endpoints of an RC or XRC interface: by id, those that another thread has left news for, and
// those that progress has to watch.
#pragma once

#include "iface/scheduler.h"
#include "protocol/control.h"

#include <unordered_map>

namespace mlx4 {

struct notified_tag {};
struct watched_tag {};

// Nothing here is on the data path.
class reliable_endpoint : public endpoint,
                          public list_hook<notified_tag>,
                          public list_hook<watched_tag> {
public:
    static constexpr duration watch_period = std::chrono::seconds(1);

    // From progress, once in a watch_period while it is watched.
    virtual void watch() noexcept = 0;
    // Whether it has work that no send queue knows of. It is watched then.
    virtual bool delays_flush() const noexcept = 0;
    virtual void on_device_failure() noexcept = 0;
    // A control message for it, in any thread. `sender` is the id of the channel that sent it.
    virtual void on_control(lock_proof, uint64_t sender, control::kind kind,
                            std::span<const std::byte> bytes) noexcept = 0;
};

class endpoint_table {
public:
    explicit endpoint_table(attention& signal) noexcept : attention_(signal) {}

    // An id has 24 bits, looks random, and comes again only after all others. Throws.
    uint32_t add(lock_proof, reliable_endpoint& ep) {
        constexpr uint32_t odd_step = 0x9e3779;
        do {
            last_id_ = (last_id_ + odd_step) & engine::number_mask;
        } while (last_id_ == 0 || !by_id_.emplace(last_id_, &ep).second);
        return last_id_;
    }
    void remove(lock_proof, uint32_t id, reliable_endpoint& ep) noexcept {
        by_id_.erase(id);
        notified_.remove(ep);
        set_watched(ep, false);
    }
    reliable_endpoint* find(lock_proof, uint64_t id) const noexcept {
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
    void notify(lock_proof, reliable_endpoint& ep) noexcept {
        notified_.push_back(ep);
        attention_.raise();
    }
    bool has_notified(lock_proof) const noexcept { return !notified_.empty(); }
    endpoint& take_notified(lock_proof) noexcept { return notified_.pop_front(); }

    // In the worker's thread: the endpoints that wait for something other than their own requests.
    void set_watched(reliable_endpoint& ep, bool is_watched) noexcept {
        if (is_watched != watched_.holds(ep)) {
            is_watched ? watched_.push_back(ep) : watched_.remove(ep);
            has_watched_.store(!watched_.empty(), std::memory_order_relaxed);
        }
    }
    const list<reliable_endpoint, watched_tag>& watched() const noexcept { return watched_; }
    // Any thread may ask.
    bool has_watched() const noexcept { return has_watched_.load(std::memory_order_relaxed); }

private:
    attention& attention_;
    uint32_t last_id_ = random_number();
    std::unordered_map<uint64_t, reliable_endpoint*> by_id_;
    list<reliable_endpoint, notified_tag> notified_;
    list<reliable_endpoint, watched_tag> watched_;
    std::atomic<bool> has_watched_{false};
};

} // namespace mlx4
