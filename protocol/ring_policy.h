// SPDX-License-Identifier: BSD-3-Clause
// Which senders get one of an interface's few eager rings, and which lose theirs.
//
// Its clock is the count of messages that came through the SRQ, as the credit protocols report
// them. So nothing changes while only the rings' owners send, however long they compute between.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

namespace mlx4 {

class ring_policy {
public:
    // Kept with each sender.
    struct history {
        uint32_t last_report = 0;
    };

    // What the rings are measured against, since the last review.
    struct review {
        uint32_t interval = 0; // 0 if none is due
        uint32_t unserved = 0; // the messages of a busy sender that found no ring free

        // Whether a ring that has carried `messages` is not worth polling.
        bool is_cold(uint64_t messages, unsigned most_rings) const noexcept {
            return interval >= long_interval && messages * 4 * most_rings < interval;
        }
        bool yields_to_busier_sender(uint64_t messages) const noexcept {
            return 2 * messages < unserved;
        }
    };

    struct verdict {
        bool offer = false;
        review due;
    };

    // Senders are reported in batches of at least this many messages.
    static constexpr unsigned least_report = 32;

    explicit ring_policy(unsigned most_rings) noexcept : most_rings_(most_rings) {}

    // A sender has sent `messages` through the SRQ. `could_use_one`: they were short, and it has
    // no ring.
    verdict on_report(history& sender, unsigned messages, bool could_use_one,
                      unsigned rings) noexcept {
        clock_ += messages;
        const uint32_t elapsed = std::max(clock_ - std::exchange(sender.last_report, clock_), 1U);
        pause_ -= std::min(pause_, messages);
        const bool is_busy = could_use_one && pause_ == 0 && elapsed <= messages * 2 * most_rings_;
        const bool is_unserved = is_busy && rings >= most_rings_;
        const uint32_t interval = clock_ - last_review_;
        if (interval < (is_unserved ? short_interval : long_interval)) {
            return {is_busy && !is_unserved, {}};
        }
        last_review_ = clock_;
        const uint64_t unserved = is_unserved ? uint64_t{messages} * interval / elapsed : 0;
        return {is_busy && !is_unserved, {interval, static_cast<uint32_t>(unserved)}};
    }

    // An RDMA write wakes nobody, so a user who sleeps between messages gets no rings. UCP also
    // arms an interface that it has not used yet, which says nothing.
    void on_arm() noexcept { pause_ = clock_ != 0 ? long_interval : 0; }

private:
    static constexpr uint32_t short_interval = 256;
    static constexpr uint32_t long_interval = 4096;

    unsigned most_rings_;
    uint32_t clock_ = 0;
    uint32_t last_review_ = 0;
    uint32_t pause_ = 0;
};

} // namespace mlx4
