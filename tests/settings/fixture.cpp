// SPDX-License-Identifier: BSD-3-Clause
// Names a case's variable, opens its ranks, and records the plug-in's calls.
#include "tests/settings/fixture.h"

namespace uct_test {

library_calls last_calls;

MLX4_ON_EVERY_TRANSPORT(live_everywhere);
MLX4_ON(live_only_ud, "ud_mlx4");
MLX4_ON(of_the_adapter, "xrc_mlx4");
MLX4_ON(live_of_the_adapter, "xrc_mlx4");

settings setting::with(const std::string& value, settings others) const {
    const testing::TestInfo& test = *testing::UnitTest::GetInstance()->current_test_info();
    const std::string_view name = test.name();
    std::string prefix = bytes(test.test_suite_name()).ends_with("adapter") ? "mlx4" : GetParam();
    std::ranges::transform(prefix, prefix.begin(), [](char c) { return std::toupper(c); });
    others[prefix + '_' + std::string(name.substr(0, name.find('/')))] = value;
    return others;
}

void setting::TearDown() {
    close_all();
    traffic::TearDown();
}

void setting::close_all() {
    while (!ranks_.empty()) {
        remove(ranks_.front());
    }
    flows_.clear();
    inject("join", receiving_node);
}

// The emulator has too few nodes to give each case its own.
void setting::open(const settings& chosen, std::initializer_list<std::string> changes) {
    close_all();
    receiver = &add(changes.size() > 0 ? new_node(changes) : receiving_node, chosen);
    sender = &add(changes.size() > 0 ? new_node(changes) : sending_node, chosen);
    messages = &add_flow(*sender, *receiver);
}

void setting::open_and_talk(const settings& chosen, std::initializer_list<std::string> changes) {
    open(chosen, changes);
    EXPECT_TRUE(delivers(*messages, 1));
    EXPECT_EQ(flush(messages->ep), UCS_OK);
}

void setting::post_atomic32() {
    const memory& word = receiver->allocate(4096);
    EXPECT_EQ(retry([&] {
                  return uct_ep_atomic32_post(messages->ep, UCT_ATOMIC_OP_ADD, 1, word.address(),
                                              word.key());
              }),
              UCS_OK);
}

} // namespace uct_test

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names
extern "C" {

decltype(ibv_modify_qp) __real_ibv_modify_qp;
decltype(ibv_create_ah) __real_ibv_create_ah;
decltype(ibv_fork_init) __real_ibv_fork_init;
decltype(ucs_async_add_timer) __real_ucs_async_add_timer;

int __wrap_ibv_modify_qp(ibv_qp* qp, ibv_qp_attr* attr, int mask) {
    using uct_test::last_calls;
    if (attr->qp_state == IBV_QPS_RTR) { // the step to INIT does not pass through libibverbs
        ibv_qp_init_attr unused{};
        ibv_query_qp(qp, &last_calls.init, IBV_QP_PKEY_INDEX | IBV_QP_PORT, &unused);
    }
    if ((mask & IBV_QP_AV) != 0) {
        last_calls.receive = *attr;
    } else if ((mask & IBV_QP_RETRY_CNT) != 0) {
        last_calls.send = *attr;
    }
    return __real_ibv_modify_qp(qp, attr, mask);
}

ibv_ah* __wrap_ibv_create_ah(ibv_pd* pd, ibv_ah_attr* path) {
    uct_test::last_calls.datagram_path = *path;
    return __real_ibv_create_ah(pd, path);
}

int __wrap_ibv_fork_init() {
    ++uct_test::last_calls.fork_inits;
    return __real_ibv_fork_init();
}

ucs_status_t __wrap_ucs_async_add_timer(ucs_async_mode_t mode, ucs_time_t interval,
                                        ucs_async_event_cb_t callback, void* argument,
                                        ucs_async_context_t* context, int* id) {
    uct_test::last_calls.timer_interval = interval;
    return __real_ucs_async_add_timer(mode, interval, callback, argument, context, id);
}
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
