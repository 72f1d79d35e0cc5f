// SPDX-License-Identifier: BSD-3-Clause
// Each case shows the effect of the one setting that it is named after, on one transport. The
// variable's name is derived from the case's, and test_effects.py compares those with the manual.
#pragma once

#include "tests/uct/traffic.h"

#include <infiniband/verbs.h>

namespace uct_test {

// What the plug-in has last asked of libibverbs and of UCX.
struct library_calls {
    ibv_qp_attr init{}, receive{}, send{}; // the steps to INIT, RTR and RTS; the last two not UD's
    ibv_ah_attr datagram_path{};
    unsigned fork_inits = 0;
    ucs_time_t timer_interval = 0;
};
extern library_calls last_calls;

class setting : public traffic {
protected:
    static constexpr int sending_node = 0;
    static constexpr int receiving_node = 1;

    void TearDown() override;

    // `others`, and this case's variable with `value`.
    settings with(const std::string& value, settings others = {}) const;

    // Closes all ranks, and ends any cut.
    void close_all();
    // Then connects two that have these settings, on nodes that have these `changes`.
    void open(const settings& chosen, std::initializer_list<std::string> changes = {});
    // The same, and a message has arrived.
    void open_and_talk(const settings& chosen, std::initializer_list<std::string> changes = {});

    // One that fetches nothing, on memory of the receiver's.
    void post_atomic32();

    rank* sender = nullptr;
    rank* receiver = nullptr;
    flow* messages = nullptr;
};

class of_the_adapter : public setting {}; // whose variables begin with UCX_MLX4_

// With a real asynchronous thread, real time and trapped doorbells.
class live_setting : public setting {
protected:
    live_setting() { async_mode_ = UCS_ASYNC_MODE_THREAD_SPINLOCK; }
};
class live_everywhere : public live_setting {};
class live_only_ud : public live_setting {};
class live_of_the_adapter : public live_setting {};

} // namespace uct_test
