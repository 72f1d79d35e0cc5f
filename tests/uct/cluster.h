// SPDX-License-Identifier: BSD-3-Clause
// The fixture: ranks on a stepped adapter, in one thread, with clocks that move only when told to.
// Whatever a test does happens the same way each time.
#pragma once

#include "sim/mlx4sim.h"
#include "tests/uct/rank.h"

#include <gmock/gmock.h>

#include <chrono>

namespace uct_test {

using namespace std::chrono_literals;
using std::chrono::milliseconds;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using testing::SizeIs;

// tests/verbs/ builds the same tests on the verbs engine, and leaves out those of xrc_mlx4.
#ifdef MLX4_VERBS_ENGINE
inline constexpr bool on_verbs_engine = true;
#else
inline constexpr bool on_verbs_engine = false;
#endif
#define MLX4_NEEDS_NATIVE(what)                                                                    \
    if (on_verbs_engine)                                                                           \
    GTEST_SKIP() << "plain verbs have no " what

// The atomic of this size to use in place of `op`, which the engine may lack.
inline unsigned offered_atomic(unsigned op, size_t bytes) {
    if (!on_verbs_engine || bytes == sizeof(uint32_t)) {
        return op;
    }
    return op < UCT_ATOMIC_OP_SWAP ? UCT_ATOMIC_OP_ADD : UCT_ATOMIC_OP_CSWAP;
}

using condition = std::function<bool()>;
using operation = std::function<ucs_status_t()>;

// The parameter is the transport's name.
class cluster : public testing::TestWithParam<std::string> {
protected:
    void SetUp() override;
    // Fails the test if it leaves an adapter's object, or a warning that it did not take.
    void TearDown() override;

    // A node that no test has changed. `changes` are --set assignments for it.
    static int new_node(std::initializer_list<std::string> changes = {});
    static void inject(const std::string& action, int node);
    // The node's adapter is out of MTT entries, until further notice.
    static void refuse_registrations(int node);
    static void allow_registrations(int node);
    static int64_t counter(const char* name, int node = MLX4SIM_ALL);

    rank& add(int node, const settings& chosen = {}, const uct_iface_params_t& params = {});
    // Closes its interface, while the others run.
    void remove(rank& leaving);
    // As if by SIGKILL: its objects go, and it says no goodbye.
    void kill(rank& victim);
    // Starts to connect, as on XRC only an operation does.
    uct_ep_h begin_connecting(rank& from, rank& to);
    // Connects, and waits until that is done.
    uct_ep_h connect(rank& from, rank& to);

    // One turn for the adapter and for each rank. False if none had anything to do. Fails the test
    // if a progress delivers a message and returns 0, after which its user may go to sleep.
    bool turn();
    // Turns until all is quiet. The protocol's clock stands, and the adapter's only lets it retry.
    void settle();
    // Turns, a millisecond apart, until `done`. False if `limit` passes first.
    [[nodiscard]] bool run_until(const condition& done, milliseconds limit = 20s);
    void run_for(milliseconds time);
    // Repeats the operation while it has no resources.
    ucs_status_t retry(const operation& attempt);
    // Waits for it, and returns its status.
    ucs_status_t flush(uct_ep_h ep);
    // Sends `count` numbered messages, and returns them.
    std::vector<bytes> stream(uct_ep_h ep, unsigned count, size_t length = 8);

    // The warnings and errors so far. A connection's failure is logged as a warning here.
    static std::vector<std::string> take_log();
    // Warnings that a port went down or came back. A real thread makes them, at no fixed time, so
    // they are kept apart.
    static std::vector<std::string> take_port_notices();

    bool is(const char* transport) const { return GetParam() == transport; }

    std::list<rank> ranks_;
    ucs_async_mode_t async_mode_ = UCS_ASYNC_MODE_POLL;

private:
    uint64_t next_message_ = 0;
};

// The same with a real asynchronous thread and real time, on an adapter that runs by itself.
class live_cluster : public cluster {
protected:
    live_cluster() { async_mode_ = UCS_ASYNC_MODE_THREAD_SPINLOCK; }
};

// Restarts the protocol's random numbers, and the adapter's.
void seed_everything(uint64_t seed);

inline std::string name_of_case(const testing::TestParamInfo<std::string>& info) {
    return info.param;
}

#define MLX4_ON(suite, ...)                                                                        \
    INSTANTIATE_TEST_SUITE_P(, suite, testing::Values(__VA_ARGS__), name_of_case)
#define MLX4_ON_RC_AND_XRC(suite) MLX4_ON(suite, "rc_mlx4", "xrc_mlx4")
#define MLX4_ON_EVERY_TRANSPORT(suite) MLX4_ON(suite, "rc_mlx4", "xrc_mlx4", "ud_mlx4")

} // namespace uct_test
