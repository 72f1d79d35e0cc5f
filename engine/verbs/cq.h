// SPDX-License-Identifier: BSD-3-Clause
// Completion queues.
//
// The transports look ahead in a CQ, and count its entries from other threads, but ibv_poll_cq()
// can only take them out. So what it returns waits in a list, which stands for the CQ.
#pragma once

#include "engine/objects.h"
#include "engine/verbs/completion.h"

#include <algorithm>
#include <mutex>
#include <vector>

namespace mlx4::engine {

class completion_queue {
public:
    completion_queue(ibv_context* context, unsigned entries, ibv_comp_channel* channel = nullptr)
        : polled_(std::make_unique<polled_entries>(create_cq(context, entries, channel))) {}

    ibv_cq* get() const noexcept { return polled_->cq.get(); }
    unsigned capacity() const noexcept { return get()->cqe; }

    // How many receives its reader has not published yet. Any thread may ask.
    unsigned unread_receives(std::optional<uint32_t> srqn) const noexcept;
    // Likewise, whether there is any entry that the reader has not published.
    bool has_unread() const noexcept {
        const std::lock_guard guard(polled_->lock);
        return polled_->reach(0);
    }

private:
    friend class cq_reader;

    struct polled_entries {
        explicit polled_entries(cq_ptr created) : cq(std::move(created)) { list.reserve(cq->cqe); }

        // Polls until the list has an entry of this index, and returns whether it has.
        bool reach(size_t index) noexcept;
        void poll_all() noexcept { reach(SIZE_MAX); }

        cq_ptr cq;
        std::mutex lock;
        std::vector<completion> list; // never beyond what was reserved
        size_t taken = 0;             // by the reader, since it last published
    };

    std::unique_ptr<polled_entries> polled_;
};

class cq_reader {
public:
    enum class wake_on { solicited, any }; // errors always wake

    cq_reader() = default; // of a queue that stays empty
    explicit cq_reader(const completion_queue& queue) noexcept : polled_(queue.polled_.get()) {}

    bool ready() const noexcept { return polled_ != nullptr && look_ahead(0).has_value(); }
    // Takes the entry that ready() saw.
    completion take() noexcept {
        const std::lock_guard guard(polled_->lock);
        return polled_->list[polled_->taken++];
    }
    // Drops the entries taken so far.
    void publish() noexcept;

    // The unread entry that lies `distance` ahead, if there is one yet.
    std::optional<completion> look_ahead(unsigned distance) const noexcept {
        const std::lock_guard guard(polled_->lock);
        const size_t index = polled_->taken + distance;
        return polled_->reach(index) ? std::optional(polled_->list[index]) : std::nullopt;
    }

    // Asks for one event. An entry that came earlier may raise none, so look at ready() afterwards.
    // It fails only if the adapter has, which raises an event of its own.
    void arm(wake_on condition, unsigned /*events_taken*/) noexcept {
        ibv_req_notify_cq(polled_->cq.get(), condition == wake_on::solicited ? 1 : 0);
    }

    // Call it before a QP is destroyed, since its library then sweeps its entries out of the CQ.
    void keep_unread() noexcept {
        clean([](completion) { return false; });
    }

    // Removes the unread entries for which `unwanted` holds, keeping the order of the rest.
    void clean(auto&& unwanted) noexcept {
        const std::lock_guard guard(polled_->lock);
        polled_->poll_all();
        std::vector<completion>& list = polled_->list;
        list.erase(std::remove_if(first_unread(), list.end(), unwanted), list.end());
    }

private:
    std::vector<completion>::iterator first_unread() const noexcept {
        return polled_->list.begin() + static_cast<ptrdiff_t>(polled_->taken);
    }

    completion_queue::polled_entries* polled_ = nullptr;
};

} // namespace mlx4::engine
