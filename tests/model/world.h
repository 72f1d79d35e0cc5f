// SPDX-License-Identifier: BSD-3-Clause
// One seed's run: ranks and routes that come and go, traffic between them, and faults.
#pragma once

#include "tests/model/route.h"

#include <set>

namespace uct_test {

class model : public cluster {
protected:
    void SetUp() override;

    // Returns the digest of the run, and leaves nothing open.
    uint64_t run_seed(uint64_t seed);

private:
    static constexpr int nodes = 3;

    void choose_conditions();
    void set_loss() const;
    void take_step();
    void change_something();
    void finish();

    rank& any_rank();
    route* any_route(const std::function<bool(const route&)>& suits);
    void add_rank();
    void remove_rank(rank& leaving, bool says_goodbye);
    void add_route();
    void send_burst();
    void close_route(route& closing, bool destroys);
    void use_bad_key();
    void cut_for_long(int node);
    void disturb_briefly();
    void end_disturbance();
    void blame(route& victim);
    void pass(milliseconds time);
    void spread_blame();

    std::optional<dice> dice_;
    std::deque<route> routes_;
    std::set<std::pair<const rank*, int>> shaky_; // XRC's QPs that may time out: rank and node
    // Ranks of which one may have given the other up while it could not tell it so.
    std::set<std::set<const rank*>> estranged_;
    settings settings_;
    const char* loss_ = "0";
    bool has_jitter_ = false;
    bool has_fatal_faults_ = false;

    milliseconds elapsed_{0};
    milliseconds disturbed_until_{0};
    std::function<void()> undo_disturbance_;
};

} // namespace uct_test
