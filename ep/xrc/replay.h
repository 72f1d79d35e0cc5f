// SPDX-License-Identifier: BSD-3-Clause
// The requests of an XRC endpoint that wait for a queue, in their order: those that a failed queue
// gave back, and a few that came before the endpoint had joined.
#pragma once

#include "ep/reliable/gate.h"
#include "iface/reliable/send_queue.h"

#include <list>

namespace mlx4 {

class replay {
public:
    // With no WQE, only the operation's end is due, once all before it is done.
    struct request {
        std::optional<wqe_image> wqe;
        tx_op* op;

        // All zero without a WQE.
        engine::ctrl_seg control() const noexcept {
            engine::ctrl_seg ctrl{};
            if (wqe) {
                std::memcpy(static_cast<void*>(&ctrl), wqe->bytes.data(), sizeof ctrl);
            }
            return ctrl;
        }
        bool is_users() const noexcept { return !is_housekeeping(control()); }
    };

    explicit replay(gate& owner) noexcept : gate_(owner) {}

    size_t size() const noexcept { return waiting_.size(); }
    const request& front() const noexcept { return waiting_.front(); }
    bool has_users_wqe() const noexcept {
        return std::ranges::any_of(waiting_, &request::is_users);
    }

    // Each of these two throws std::bad_alloc.
    void push_back(const std::byte* wqe, tx_op* op) {
        add(waiting_, wqe, op);
        gate_.set(gate::has_replay, true);
    }
    // What a queue gives back is older than all that waits, but comes oldest first. So it is
    // collected until end_of_returns().
    void take_back(const std::byte* wqe, tx_op* op) { add(returned_, wqe, op); }
    void end_of_returns() noexcept {
        waiting_.splice(waiting_.begin(), returned_);
        gate_.set(gate::has_replay, !waiting_.empty());
    }

    request pop_front() noexcept {
        const request oldest = waiting_.front();
        waiting_.pop_front();
        gate_.set(gate::has_replay, !waiting_.empty());
        return oldest;
    }

private:
    static void add(std::list<request>& to, const std::byte* wqe, tx_op* op) {
        to.push_back({std::nullopt, op});
        if (wqe != nullptr) {
            std::memcpy(to.back().wqe.emplace().data(), wqe, wqe_stride);
        }
    }

    gate& gate_;
    std::list<request> waiting_;
    std::list<request> returned_;
};

} // namespace mlx4
