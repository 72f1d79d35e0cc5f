// SPDX-License-Identifier: BSD-3-Clause
// Numbered messages from many endpoints, each of which is checked as it arrives.
#pragma once

#include "tests/uct/cluster.h"

#include <cstring>
#include <deque>

namespace uct_test {

// The messages of one endpoint.
class flow {
public:
    flow(uint32_t number, rank& from, uct_ep_h handle)
        : source(from), ep(handle), number_(number) {}

    // Sends a message of at least 8 bytes, short if it can be. False if it would have to wait.
    bool try_send(size_t length = 8) {
        const bytes message = numbered(received_ + lengths_.size(), length);
        const ucs_status_t status = length <= source.attr.cap.am.max_short
                                        ? send_short(ep, message)
                                        : send_packed(ep, message);
        if (status == UCS_OK) {
            lengths_.push_back(length);
        } else {
            EXPECT_EQ(status, UCS_ERR_NO_RESOURCE);
        }
        return status == UCS_OK;
    }

    // Sends up to `count` messages without progress in between, and returns how many went.
    size_t burst(size_t count, size_t length = 8) {
        size_t sent = 0;
        while (sent < count && try_send(length)) {
            ++sent;
        }
        return sent;
    }

    void on_message(const bytes& message) {
        ASSERT_FALSE(has_arrived()) << "flow " << number_ << ": a message too many";
        EXPECT_TRUE(message == numbered(received_, lengths_.front()))
            << "flow " << number_ << ": this is not message " << received_;
        lengths_.pop_front();
        ++received_;
    }

    bool has_arrived() const { return lengths_.empty(); }

    rank& source;
    uct_ep_h ep;

private:
    bytes numbered(uint64_t sequence, size_t length) const {
        return pattern(sequence << 32U | number_, length);
    }

    uint32_t number_;
    size_t received_ = 0;
    std::deque<size_t> lengths_; // of the messages under way
};

class traffic : public cluster {
protected:
    // The connection is only begun.
    flow& begin_flow(rank& from, rank& to) {
        to.on_message = [this](const bytes& message) {
            uint64_t header = 0;
            std::memcpy(&header, message.data(), sizeof header);
            flows_.at(static_cast<uint32_t>(header)).on_message(message);
        };
        return flows_.emplace_back(flows_.size(), from, begin_connecting(from, to));
    }

    flow& add_flow(rank& from, rank& to) {
        flow& added = begin_flow(from, to);
        await_connections();
        return added;
    }

    // `count` endpoints to `to`, of new ranks that have `per_rank` each.
    void add_senders(rank& to, size_t count, size_t per_rank, const settings& chosen = {}) {
        for (size_t made = 0; made < count; made += per_rank) {
            rank& from = add(2 + static_cast<int>(made / per_rank % 4), chosen);
            for (size_t i = 0; i < per_rank; ++i) {
                begin_flow(from, to);
            }
            ASSERT_TRUE(run_until([&] { return from.is_flushed(); }));
        }
        await_connections();
    }

    void await_connections() {
        EXPECT_TRUE(run_until([&] { return std::ranges::all_of(ranks_, &rank::is_flushed); }));
        settle();
    }

    // Sends `count` messages, waiting as it must, until they have arrived.
    [[nodiscard]] bool delivers(flow& sender, size_t count, size_t length = 8) {
        return run_until([&] {
            count -= sender.burst(count, length);
            return count == 0 && sender.has_arrived();
        });
    }

    // Sends `count` messages on each flow side by side, with the given lengths in turn.
    [[nodiscard]] bool all_deliver(size_t count, const std::vector<size_t>& lengths) {
        std::vector<size_t> sent(flows_.size());
        return run_until([&] {
            bool is_done = true;
            for (size_t i = 0; i < flows_.size(); ++i) {
                if (flows_[i].source.doing != rank::activity::running) {
                    continue;
                }
                while (sent[i] < count &&
                       flows_[i].try_send(lengths[(i + sent[i]) % lengths.size()])) {
                    ++sent[i];
                }
                is_done &= sent[i] == count && flows_[i].has_arrived();
            }
            return is_done || HasFailure();
        });
    }

    [[nodiscard]] bool all_arrive() {
        return run_until([&] { return std::ranges::all_of(flows_, &flow::has_arrived); });
    }

    // On both sides of each size at which a message takes another path.
    static std::vector<size_t> every_kind_of_length(const rank& sender) {
        const size_t longest = sender.attr.cap.am.max_bcopy;
        return {8, 100, 250, 257, 1024, 1025, longest / 2, longest};
    }

    void expect_no_failure() const {
        for (const rank& each : ranks_) {
            EXPECT_THAT(each.failures, IsEmpty()) << "on node " << each.node;
        }
    }

    std::deque<flow> flows_;
};

} // namespace uct_test
