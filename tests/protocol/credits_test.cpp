// SPDX-License-Identifier: BSD-3-Clause
// Both credit protocols under seeded schedules: no buffer is overdrawn, and no sender starves.
#include "protocol/rc_credits.h"
#include "protocol/xrc_credits.h"

#include <gtest/gtest.h>

#include <deque>
#include <list>
#include <random>

namespace mlx4::credits_test {
namespace {

constexpr unsigned seeds = 60;

// One RC connection. Requests ride on messages and grants are reliable, so both only take time.
class rc_pair {
public:
    explicit rc_pair(unsigned window) : sender_(balance_, window) {}

    bool send() {
        if (balance_.has_any()) {
            unread_.push_back(sender_.spend() > 0);
            return true;
        }
        return false;
    }
    void read() {
        if (!unread_.empty()) {
            if (unread_.front()) {
                receiver_.on_request();
            }
            unread_.pop_front();
        }
    }
    void send_grant() {
        if (receiver_.owes_grant()) {
            receiver_.on_grant_sent();
            ++grants_;
        }
    }
    void take_grant() {
        if (grants_ > 0) {
            --grants_;
            sender_.on_grant();
        }
    }
    size_t unread() const { return unread_.size(); }

private:
    credit_balance balance_;
    rc_credit_sender sender_;
    rc_credit_receiver receiver_;
    std::deque<bool> unread_; // whether each asks for credits
    unsigned grants_ = 0;
};

TEST(rc_credits, never_pass_the_window_and_always_come_back) {
    for (unsigned seed = 0; seed < seeds; ++seed) {
        std::mt19937 random(seed);
        const unsigned window = std::array{2U, 3U, 16U, 65U, 512U, 600U}[seed % 6];
        rc_pair link(window);
        for (int phase = 0; phase < 30; ++phase) {
            // Whoever has no weight computes.
            std::discrete_distribution<> next{1.0 + random() % 4, 1.0 * (random() % 3),
                                              1.0 * (random() % 2), 1.0 * (random() % 2)};
            for (int step = 0; step < 300; ++step) {
                const int who = next(random);
                who == 0   ? static_cast<void>(link.send())
                : who == 1 ? link.read()
                : who == 2 ? link.send_grant()
                           : link.take_grant();
                ASSERT_LE(link.unread(), window) << "seed " << seed;
            }
        }
        while (link.unread() > 0) {
            link.read();
        }
        link.send_grant();
        link.take_grant();
        EXPECT_TRUE(link.send()) << "seed " << seed;
    }
}

// An SRQ that grows on demand, unless memory is short.
struct supply final : buffer_supply {
    unsigned provide(unsigned wanted) noexcept override {
        return stock = is_short ? stock : std::max(stock, wanted);
    }

    unsigned stock = 0;
    unsigned filled = 0;
    bool is_short = false;
};

// One XRC sender, its session at the receiver, and what is on the way between them.
class xrc_flow final : public allowance {
public:
    xrc_flow(credit_budget& budget, supply& srq, unsigned max_window)
        : allowance(max_window), budget_(budget), srq_(srq) {
        budget.admit(*this);
        sender_.on_grant(grant());
    }
    xrc_flow(const xrc_flow&) = delete;
    xrc_flow& operator=(const xrc_flow&) = delete;
    ~xrc_flow() {
        srq_.filled -= unread_.size();
        budget_.dismiss(*this);
    }

    // The sender's steps.
    bool send() {
        if (!balance_.has_any()) {
            if (sender_.must_ask()) {
                want_ = sender_.last_grant();
            }
            return false;
        }
        unread_.push_back(sender_.spent());
        sender_.spend();
        ++srq_.filled;
        return true;
    }
    // Grants that are not reliable are lost, repeated and reordered.
    void listen(std::mt19937& random, bool is_lossy) {
        std::ranges::shuffle(grants_, random);
        std::erase_if(grants_, [&](const auto& each) {
            if (each.second || !is_lossy || random() % 2 == 0) {
                sender_.on_grant(each.first);
            }
            return !is_lossy || random() % 4 != 0;
        });
    }

    // The receiver's steps.
    void read(unsigned most) {
        for (; most > 0 && !unread_.empty(); --most) {
            EXPECT_EQ(unread_.front(), static_cast<uint16_t>(spent() + used_))
                << "the two ends disagree on the number of a message";
            unread_.pop_front();
            --srq_.filled;
            ++used_;
        }
        if (used_ >= period()) {
            const uint64_t before = grant().packed();
            const unsigned used = std::exchange(used_, 0);
            if (!budget_.try_renew(*this, used, srq_.stock)) {
                budget_.replenish(*this, used);
            }
            if (grant().packed() != before) {
                grants_.emplace_back(grant(), std::exchange(must_grant_reliably_, false));
            }
        }
    }
    void serve_requests() {
        if (const auto seen = std::exchange(want_, {})) {
            must_grant_reliably_ = seen->packed() == grant().packed();
            if (!must_grant_reliably_) {
                grants_.emplace_back(grant(), true);
            }
        }
    }

    int credits() const { return balance_.total(); }

private:
    credit_budget& budget_;
    supply& srq_;
    credit_balance balance_;
    xrc_credit_sender sender_{balance_};
    std::deque<uint16_t> unread_;                       // the count of messages before each
    std::vector<std::pair<credit_grant, bool>> grants_; // and whether each is reliable
    std::optional<credit_grant> want_;
    unsigned used_ = 0;
    bool must_grant_reliably_ = false;
};

class xrc_receiver {
public:
    explicit xrc_receiver(const credit_budget::sizes& sizes) : limits(sizes) {}

    void random_step(std::mt19937& random) {
        const unsigned what = random() % 100;
        if (flows.empty() || (what < 3 && budget.has_room())) {
            flows.emplace_back(budget, srq, random() % 8 == 0 ? 1 + random() % 20 : UINT_MAX);
            return;
        }
        // The senders at the front are busy, and the last ones hardly ever run.
        const auto flow = std::next(flows.begin(), random() % (1 + random() % flows.size()));
        if (what == 3) {
            flows.erase(flow);
        } else if (what == 4) {
            srq.is_short = random() % 4 == 0;
        } else if (what < 45) {
            for (unsigned count = random() % 40; count > 0 && flow->send();) {
                --count;
            }
        } else if (what < 60) {
            flow->listen(random, true);
        } else if (what < 90) {
            flow->read(random() % 50);
        } else {
            flow->serve_requests();
        }
    }

    credit_budget::sizes limits;
    supply srq;
    credit_budget budget{srq, limits};
    std::list<xrc_flow> flows;
};

credit_budget::sizes sizes_for(unsigned seed) {
    return std::array<credit_budget::sizes, 4>{
        {{16, 4}, {64, 16}, {512, 34}, {15800, 1053}}}[seed % 4];
}

TEST(xrc_credits, never_overdraw_an_srq_nor_pass_the_budget) {
    for (unsigned seed = 0; seed < seeds; ++seed) {
        std::mt19937 random(seed);
        xrc_receiver at(sizes_for(seed));
        for (int step = 0; step < 5000; ++step) {
            at.random_step(random);
            ASSERT_LE(at.srq.filled, at.srq.stock) << "seed " << seed;
        }
        EXPECT_LE(at.srq.stock, at.limits.credits) << "seed " << seed;
        at.flows.clear();
        EXPECT_EQ(at.budget.lent(), 0U) << "seed " << seed;
    }
}

TEST(xrc_credits, let_each_sender_go_on_while_all_the_others_stand_still) {
    for (unsigned seed = 0; seed < seeds; ++seed) {
        std::mt19937 random(seed);
        xrc_receiver at(sizes_for(seed));
        for (int step = 0; step < 2000; ++step) {
            at.random_step(random);
        }
        at.srq.is_short = false;
        for (xrc_flow& alone : at.flows) {
            for (int sent = 0, rounds = 0; sent < 100; ++sent, rounds = 0) {
                while (!alone.send()) {
                    ASSERT_LT(++rounds, 4) << "seed " << seed;
                    alone.serve_requests();
                    alone.read(UINT_MAX);
                    alone.listen(random, true);
                }
            }
        }
    }
}

TEST(xrc_credits, survive_the_wrap_of_their_counters) {
    std::mt19937 random(1); // NOLINT(cert-msc*): the test must repeat
    xrc_receiver at({1024, 16});
    xrc_flow& flow = at.flows.emplace_back(at.budget, at.srq, 32);
    for (int sent = 0; sent < 150'000; ++sent) {
        ASSERT_TRUE(flow.send()) << sent;
        flow.read(1);
        flow.listen(random, false);
        ASSERT_LE(flow.credits(), 32) << sent;
    }
}

} // namespace
} // namespace mlx4::credits_test
