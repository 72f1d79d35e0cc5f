// SPDX-License-Identifier: BSD-3-Clause
// What only the verbs engine does, through UCT's interface.
#include "tests/uct/cluster.h"
#include "tests/uct/qp_watch.h"

namespace uct_test {
namespace {

class verbs_engine : public cluster {
protected:
    void open(int origin_node, int target_node) {
        origin = &add(origin_node);
        target = &add(target_node);
        connect(*target, *origin);
        ep = origin->last_endpoint();
        far = &target->allocate(4096);
    }
    ucs_status_t put(uint64_t value, unsigned length = sizeof(uint64_t)) {
        return uct_ep_put_short(ep, &value, length, far->address(), far->key());
    }

    rank* origin = nullptr;
    rank* target = nullptr;
    uct_ep_h ep = nullptr;
    memory* far = nullptr;
};
MLX4_ON(verbs_engine, "rc_mlx4");

TEST_P(verbs_engine, offers_only_the_atomics_that_verbs_can_post) {
    open(0, 1);
    EXPECT_EQ(origin->attr.cap.atomic64.op_flags, UCS_BIT(UCT_ATOMIC_OP_ADD));
    EXPECT_EQ(origin->attr.cap.atomic64.fop_flags,
              UCS_BIT(UCT_ATOMIC_OP_ADD) | UCS_BIT(UCT_ATOMIC_OP_CSWAP));
}

TEST_P(verbs_engine, posts_no_empty_write_on_an_infinihost) {
    for (const char* model : {"model=tavor", "model=arbel"}) {
        SCOPED_TRACE(model);
        open(new_node({model}), new_node({model}));
        ASSERT_EQ(put(7), UCS_OK);
        ASSERT_EQ(flush(ep), UCS_OK);
        ASSERT_EQ(put(9, 0), UCS_OK);
        ASSERT_EQ(uct_ep_check(ep, 0, nullptr), UCS_OK);
        EXPECT_EQ(flush(ep), UCS_OK);
        settle();
        EXPECT_EQ(far->word<uint64_t>(0), 7U);
        EXPECT_THAT(origin->failures, IsEmpty());
    }
}

TEST_P(verbs_engine, fails_the_endpoint_and_says_why_if_the_library_refuses_a_post) {
    open(0, 1);
    static decltype(ibv_context_ops::post_send) real;
    static ibv_context_ops* ops;
    ops = &qp_watch::newest(IBV_QPT_RC)->context->ops;
    real = std::exchange(ops->post_send, [](ibv_qp*, ibv_send_wr*, ibv_send_wr**) {
        ops->post_send = real;
        return ENOMEM;
    });
    ASSERT_EQ(put(7), UCS_OK);
    EXPECT_NE(flush(ep), UCS_OK);
    EXPECT_THAT(origin->failures, SizeIs(1));
    EXPECT_THAT(take_log(), ElementsAre(HasSubstr("ibv_post_send() said \"Cannot allocate")));
}

} // namespace
} // namespace uct_test
