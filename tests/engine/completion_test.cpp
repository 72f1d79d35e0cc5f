// SPDX-License-Identifier: BSD-3-Clause
// CQs: events, syndromes, routing to owners, cleaning and the consumer index's wrap.
#include "engine/error.h"
#include "engine/native/describe.h"
#include "engine/native/general/completion_routes.h"
#include "tests/engine/fixture.h"

#include <map>
#include <random>
#include <set>

namespace mlx4::engine {
namespace {

using completing = engine_test;

TEST_F(completing, every_cqe_size_is_read_over_many_laps) {
    b = open(1);
    int node = 2;
    for (const int size : {32, 64, 128, 256}) {
        rig::set("node" + std::to_string(node) + ".cqe_size=" + std::to_string(size));
        a = open(node++);
        station& near = make_station(a, usual(), &make<polled_cq>(a, 3));
        join(near.qp.get(), make_station(b, usual()).qp.get());
        for (uint16_t index = 0; index < 20; ++index) {
            ASSERT_EQ(near.run({}).wqe_index.host(), index) << size;
        }
    }
}

TEST_F(completing, each_arming_gives_one_event_through_every_sequence_number) {
    auto [near, far] = stations();
    for (int round = 0; round < 300; ++round) { // past the wrap of the reader's own count
        near.cq.arm(cq_reader::wake_on::any);
        ASSERT_EQ(near.cq.take_events(), 0U);
        near.run({});
        near.run({});
        ASSERT_EQ(near.cq.take_events(), 1U);
    }
}

TEST_F(completing, arming_for_solicited_wakes_for_those_and_for_errors) {
    auto [near, far] = stations();
    const auto events_after = [&, &near = near, &far = far](bool solicited, uint32_t length) {
        far.cq.drain();
        far.cq.arm(cq_reader::wake_on::solicited);
        far.receive({b.sge(0, 8)});
        near.run({.op = opcode::send, .solicited = solicited}, {a.sge(0, length)});
        return far.cq.take_events();
    };
    EXPECT_EQ(events_after(false, 8), 0U);
    EXPECT_EQ(events_after(true, 8), 1U);
    EXPECT_EQ(events_after(false, 9), 1U);
}

TEST_F(completing, each_failure_has_its_syndrome) {
    open_both();
    const auto cause = [&](
                           send_request request, std::initializer_list<ibv_sge> data = {},
                           const std::function<void(station&)>& prepare_far = [](station&) {}) {
        station& near = make_station(a, usual());
        station& far = make_station(b, usual());
        join(near.qp.get(), far.qp.get(), 1);
        prepare_far(far);
        const cqe entry = near.run(request, data);
        EXPECT_TRUE(entry.is_error() && entry.is_send() && entry.qpn() == near.qp->qp_num);
        EXPECT_EQ(near.run({}).cause, syndrome::flushed);
        return entry.cause;
    };
    rig::set("max_msg_sz=4096");
    EXPECT_EQ(cause(to_b(opcode::write), {a.sge(0, 4097)}), syndrome::local_length);
    EXPECT_EQ(cause({.op = static_cast<opcode>(0x1f)}), syndrome::local_operation);
    EXPECT_EQ(cause(to_b(opcode::write), {{a.address(), 8, 0xbad}}), syndrome::local_protection);
    EXPECT_EQ(cause({.op = opcode::bind_window}), syndrome::window_bind);
    EXPECT_EQ(cause(to_b(opcode::fetch_add, 4), {a.sge(0, 8)}), syndrome::remote_invalid_request);
    EXPECT_EQ(cause(to_b(opcode::write, rig::memory_size), {a.sge(0, 8)}), syndrome::remote_access);
    EXPECT_EQ(cause({.op = opcode::send}), syndrome::rnr_retries_exhausted);
    EXPECT_EQ(cause({.op = opcode::send}, {a.sge(0, 8)},
                    [&](station& far) {
                        far.receive({{b.address(), 8, 0xbad}});
                    }),
              syndrome::remote_operation);
    EXPECT_EQ(cause({.op = opcode::send}, {}, [&](station& far) { destroy(&far); }),
              syndrome::retries_exhausted);
}

TEST(describing, every_syndrome_has_words_of_its_own) {
    std::set<std::string> names;
    for (const int code :
         {0x01, 0x02, 0x04, 0x05, 0x06, 0x10, 0x11, 0x12, 0x13, 0x14, 0x15, 0x16, 0x22, 0x7f}) {
        EXPECT_TRUE(names.insert(name_of(static_cast<syndrome>(code))).second) << code;
    }
    EXPECT_STREQ(name_of(static_cast<syndrome>(0x7f)), "unknown error");
}

TEST_F(completing, an_error_is_described_with_its_wqe) {
    auto [near, far] = stations();
    const auto last_wqe = [&near = near] {
        return describe_wqe(near.poster.ring().slot(near.poster.ring().head() - 1), IBV_QPT_RC);
    };
    const cqe entry =
        near.run({.op = opcode::write, .inlined = true, .remote_address = 0x1000, .rkey = 0xbad},
                 {a.sge(0, 70)});
    EXPECT_EQ(describe(entry),
              "send on QP 0x200, WQE 0: remote access error (syndrome 0x13, vendor 0x88)");
    EXPECT_EQ(last_wqe(), "RDMA write at 0x1000 rkey 0xbad, 70 bytes inline");
    near.run({.op = opcode::masked_compare_swap, .remote_address = 8, .rkey = 1},
             {{0x2000, 8, 0x77}});
    EXPECT_EQ(last_wqe(), "masked compare-swap at 0x8 rkey 0x1, 8 bytes at 0x2000 lkey 0x77");
}

TEST_F(completing, a_completion_finds_its_qp_or_its_xrc_srq_or_is_reported) {
    open_both();
    polled_cq& cq = make<polled_cq>(b);
    ibv_xrcd* domain = private_domain(b);
    const auto xrc_srq = [&]() -> auto& {
        return make<shared_receive_queue>(limits_of(b),
                                          srq_spec{b.pd, 3, 1, domain, cq.queue.get()});
    };
    const std::array srqs{&xrc_srq(), &xrc_srq(), &xrc_srq()};
    station& near = make_station(a, usual(IBV_QPT_XRC_SEND));
    ibv_qp* target = xrc_target(domain);
    join(near.qp.get(), target);
    station& plain = make_station(b, usual(), &cq);
    join(make_station(a, usual()).qp.get(), plain.qp.get());

    std::array<int, 3> owners{};
    completion_routes<int> routes;
    routes.xrc_srqs.insert(srqs[0]->number(), &owners[0]);
    routes.xrc_srqs.insert(srqs[1]->number(), &owners[1]);
    routes.qps.insert(plain.qp->qp_num, &owners[2]);
    const auto arrival_at = [&](shared_receive_queue& srq, uint32_t length) {
        EXPECT_TRUE(srq.post({}));
        srq.publish();
        near.run({.op = opcode::send, .srqn = srq.number()}, {a.sge(0, length)});
        return cq.drain().at(0);
    };
    EXPECT_EQ(routes.owner_of(arrival_at(*srqs[1], 0)), &owners[1]);
    EXPECT_EQ(routes.owner_of(plain.run({})), &owners[2]);
    const cqe stray = arrival_at(*srqs[2], 0);
    EXPECT_EQ(routes.owner_of(stray), nullptr);
    EXPECT_THAT(describe(stray), testing::HasSubstr(format("for SRQ 0x%x", srqs[2]->number())));
    const cqe too_long = arrival_at(*srqs[0], 1);
    EXPECT_TRUE(too_long.is_error() && routes.owner_of(too_long) == &owners[0]);

    EXPECT_TRUE(open_xrc_target(domain, target->qp_num));
    EXPECT_FALSE(open_xrc_target(domain, target->qp_num + 1));
}

TEST(owner_tables, agree_with_a_map) {
    std::mt19937 random(1);
    owner_table<int> table;
    std::map<uint32_t, int*> model;
    std::array<int, 16> owners{};
    const auto sparse_number = [&] { return static_cast<uint32_t>(random() & 0x818183); };
    for (int step = 0; step < 20000; ++step) {
        const uint32_t number = sparse_number();
        if (random() % 3 == 0) {
            table.insert(number, model[number] = &owners[random() % owners.size()]);
        } else {
            table.erase(number);
            model.erase(number);
        }
        const uint32_t probe = sparse_number();
        ASSERT_EQ(table.find(probe), model.contains(probe) ? model[probe] : nullptr);
    }
}

TEST_F(completing,
       cleaning_removes_a_qps_entries_and_keeps_the_rest_in_order_across_the_rings_end) {
    open_both();
    polled_cq& cq = make<polled_cq>(a, 7);
    const std::array both{&make_station(a, usual(), &cq), &make_station(a, usual(), &cq)};
    for (station* each : both) {
        join(each->qp.get(), make_station(b, usual()).qp.get());
    }
    std::mt19937 random(1);
    for (uint64_t id = 0; id < 500;) {
        std::vector<uint64_t> expected;
        for (unsigned left = random() % 8; left > 0; --left, ++id) {
            const size_t which = random() % 2;
            both[which]->post({.id = id, .signal = true});
            expected.insert(expected.end(), which, id);
        }
        cq.reader.clean([&](const cqe& entry) { return entry.qpn() == both[0]->qp->qp_num; });
        std::vector<uint64_t> kept;
        for (const cqe& entry : cq.drain()) {
            ASSERT_EQ(entry.qpn(), both[1]->qp->qp_num);
            kept.push_back(both[1]->poster.complete(entry));
        }
        ASSERT_EQ(kept, expected);
        both[0]->run({});
    }
}

TEST_F(completing, cleaning_gives_a_destroyed_qps_wqes_back_to_its_srq) {
    open_both();
    auto& srq = make<shared_receive_queue>(limits_of(b), srq_spec{b.pd, 3});
    polled_cq& cq = make<polled_cq>(b, 3);
    for (int round = 0; round < 4; ++round) {
        station& near = make_station(a, usual());
        station& far = make_station(b, {.srq = srq.get(), .send_depth = 1}, &cq);
        join(near.qp.get(), far.qp.get());
        for (unsigned count = 0; count < srq.capacity(); ++count) {
            ASSERT_TRUE(srq.post({}));
            srq.publish();
            ASSERT_TRUE(near.run({.op = opcode::send}).is_good_send());
        }
        destroy(&far);
        cq.reader.clean([&](const cqe& entry) {
            srq.release(entry.wqe_index.host());
            return true;
        });
        EXPECT_FALSE(cq.reader.ready()); // and the next round needs the room that this published
    }
}

// No adapter starts near the wrap, so the test plays one.
TEST(consumer_index, wraps_at_24_bits_in_the_record_and_the_doorbell) {
    constexpr uint32_t entries = 64;
    constexpr uint32_t wrap = 1U << 24;
    std::array<cqe, entries> ring{};
    std::array<uint32_t, 2> records{};
    std::array<uint64_t, 8> registers{};
    const mlx4dv_cq layout{.buf = {ring.data(), sizeof ring},
                           .cqe_cnt = entries,
                           .cqn = 0x81,
                           .set_ci_db = &records[0],
                           .arm_db = &records[1],
                           .arm_sn = 1,
                           .cqe_size = sizeof(cqe),
                           .comp_mask = 0,
                           .cq_uar = registers.data()};
    cq_reader reader(layout);
    for (uint32_t index = 0; index < wrap - 1; ++index) {
        reader.take();
    }
    for (cqe& entry : ring) { // the lap before the wrap is odd
        entry.owner_opcode = cqe::owner;
    }
    reader.publish();
    EXPECT_EQ(be32toh(records[0]), wrap - 1);
    EXPECT_NE(reader.look_ahead(0), nullptr);
    EXPECT_EQ(reader.look_ahead(1), nullptr);

    ring[0].owner_opcode = ring[1].owner_opcode = 0;
    for (int count = 0; count < 3; ++count) {
        ASSERT_TRUE(reader.ready());
        reader.take();
    }
    EXPECT_FALSE(reader.ready());
    reader.publish();
    reader.arm(cq_reader::wake_on::any, 0);
    EXPECT_EQ(be32toh(records[0]), 2U);
    EXPECT_EQ(be32toh(records[1]), 0x12000002U);
    EXPECT_EQ(be64toh(registers[MLX4_CQ_DOORBELL / sizeof(uint64_t)]), 0x12000081'00000002U);
}

} // namespace
} // namespace mlx4::engine
