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
    void add_route(rank& from, rank& to);
    void incast(rank& target);
    void send_burst();
    void send_burst_on(route& sender);
    void fence_interface(const rank& source);
    void close_route(route& closing, bool destroys);
    void close_after_last_messages();
    void use_bad_key();
    void cut_for_long(int node);
    void run_short_for_long(int node);
    void compute_for_long(rank& busy);
    bool is_out_of_buffers(const rank& busy);
    bool may_wait_for(const route& other, const rank& busy);
    void excuse_routes_of(int node, bool may_be_given_up);
    void disturb_briefly();
    void begin_shortage(int node, bool of_one_registration);
    void despite_shortage(const std::function<void()>& allocate) const;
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
    bool had_long_shortage_ = false;

    milliseconds elapsed_{0};
    milliseconds disturbed_until_{0};
    std::function<void()> undo_disturbance_;
    std::function<void(bool)> set_shortage_; // while there is one
};

} // namespace uct_test
