// SPDX-License-Identifier: BSD-3-Clause
// Receive rings and SRQs, and the wrap of every 16-bit counter.
#include "tests/engine/fixture.h"

#include <map>
#include <random>

namespace mlx4::engine {
namespace {

class receiving : public engine_test {
protected:
    shared_receive_queue& make_srq(unsigned depth, unsigned segments = 1) {
        open_both();
        return make<shared_receive_queue>(limits_of(b), srq_spec{b.pd, depth, segments});
    }
    static qp_spec on(const shared_receive_queue& srq) {
        return {.srq = srq.get(), .send_depth = 1};
    }

    // Sends more than 65,536 messages, long and short by turns, with a push after each chain.
    void send_past_the_wrap(station& near, const std::function<void()>& supply,
                            const std::function<void()>& reap) {
        const ibv_sge payloads[] = {a.sge(0, 80), a.sge(0, 1)};
        std::vector<send_request> chain;
        for (unsigned index = 0; index < burst - 1; ++index) {
            chain.push_back(
                {.op = opcode::send, .data = {&payloads[index % 2], 1}, .inlined = true});
        }
        for (uint64_t sent = burst; sent < 65536 + 4 * burst; sent += burst) {
            supply();
            ASSERT_EQ(near.poster.post(chain).posted, chain.size());
            near.post({.id = sent, .op = opcode::send, .signal = true});
            ASSERT_EQ(near.poster.complete(near.cq.only()), sent);
            ASSERT_EQ(near.poster.ring().outstanding(), 0U);
            ASSERT_NO_FATAL_FAILURE(reap());
        }
    }

    station& sender_of_bursts(station& far) {
        qp_spec spec = usual();
        spec.send_depth = burst;
        station& near =
            make_station(a, spec, nullptr, &make<blueflame>(make<blueflame_page>(a.ctx).borrow()));
        join(near.qp.get(), far.qp.get());
        return near;
    }

    static constexpr unsigned burst = 101; // no divisor of any ring
};

TEST_F(receiving, a_batch_is_invisible_until_it_is_published) {
    auto [near, far] = stations();
    for (size_t index = 0; index < 3; ++index) {
        const ibv_sge buffer = b.sge(index, 1);
        ASSERT_TRUE(far.receives.post({&buffer, 1}));
        near.post({.op = opcode::send}, {a.put(index, {static_cast<char>('a' + index)})});
    }
    EXPECT_TRUE(far.cq.drain().empty());
    far.receives.publish();
    rig::pass_time(rig::millisecond);
    EXPECT_EQ(far.cq.drain().size(), 3U);
    EXPECT_EQ(b.bytes(0, 3), "abc");
}

TEST_F(receiving, a_ring_refuses_overflow_and_long_lists) {
    auto [near, far] = stations();
    const std::vector pieces(3, b.sge(0, 8));
    EXPECT_FALSE(far.receives.post(pieces));
    for (unsigned count = 0; count < far.receives.capacity(); ++count) {
        far.receive({pieces[0]});
    }
    EXPECT_FALSE(far.receives.post({}));
    near.run({.op = opcode::send});
    far.cq.only();
    EXPECT_EQ(far.receives.complete(), 0U);
    EXPECT_TRUE(far.receives.post({}));
}

TEST_F(receiving, a_short_list_does_not_run_on_into_an_earlier_laps_buffers) {
    auto [near, far] = stations();
    for (unsigned count = 0; count < far.receives.capacity(); ++count) {
        far.receive({b.sge(0, 4), b.sge(100, 4)});
        near.run({.op = opcode::send}, {a.put(0, "headtail")});
        far.cq.only();
        far.receives.complete();
    }
    EXPECT_EQ(b.bytes(0, 4) + b.bytes(100, 4), "headtail");
    far.receive({b.sge(0, 4)});
    near.run({.op = opcode::send}, {a.sge(0, 8)});
    EXPECT_EQ(far.cq.drain().at(0).cause, syndrome::local_length);
}

TEST_F(receiving, an_inline_receive_lies_in_its_wqe_which_can_be_posted_again) {
    qp_spec spec = usual();
    spec.inline_receive_bytes = 64;
    auto [near, far] = stations(usual(), spec);
    for (uint32_t length = 50; length < 80; ++length) {
        const std::string payload(length, static_cast<char>(length));
        far.receive({b.sge(0, 100)});
        near.run({.op = opcode::send}, {a.put(0, payload)});
        const cqe entry = far.cq.only();
        const auto* in_wqe =
            reinterpret_cast<const char*>(far.receives.wqe(far.receives.complete()));
        ASSERT_EQ(entry.is_inline_receive(), length <= 64);
        ASSERT_EQ(entry.is_inline_receive() ? std::string(in_wqe, length) : b.bytes(0, length),
                  payload);
    }
}

TEST_F(receiving, an_srq_refuses_overflow_publishes_batches_and_ends_short_lists) {
    shared_receive_queue& srq = make_srq(3, 3);
    auto [near, far] = stations(usual(), on(srq));
    const std::vector pieces(4, b.sge(0, 4));
    EXPECT_FALSE(srq.post(pieces));
    for (int lap = 0; lap < 2; ++lap) {
        for (unsigned count = 0; count < srq.capacity(); ++count) {
            ASSERT_TRUE(srq.post(std::span(pieces).first(3)));
            near.post({.op = opcode::send}, {a.sge(0, 12)});
        }
        EXPECT_FALSE(srq.post({}));
        EXPECT_TRUE(far.cq.drain().empty());
        srq.publish();
        rig::pass_time(rig::millisecond);
        const std::vector<cqe> entries = far.cq.drain();
        ASSERT_EQ(entries.size(), srq.capacity());
        std::ranges::for_each(entries,
                              [&](const cqe& entry) { srq.release(entry.wqe_index.host()); });
    }
    ASSERT_TRUE(srq.post(std::span(pieces).first(2)));
    srq.publish();
    near.run({.op = opcode::send}, {a.sge(0, 12)});
    EXPECT_EQ(far.cq.drain().at(0).cause, syndrome::local_length);
}

TEST_F(receiving, an_srq_takes_its_wqes_back_in_any_order) {
    shared_receive_queue& srq = make_srq(15);
    auto [near, far] = stations(usual(), on(srq));
    std::mt19937 random(1);
    std::map<uint16_t, size_t> buffer_of;
    std::vector<uint16_t> held;
    for (uint64_t message = 1; message < 500; ++message) {
        std::ranges::shuffle(held, random);
        while (!held.empty() && (buffer_of.size() == held.size() || random() % 3 == 0)) {
            srq.release(held.back());
            buffer_of.erase(held.back());
            held.pop_back();
        }
        while (buffer_of.size() < srq.capacity()) {
            const size_t offset = random() % 4096 * 8;
            const ibv_sge buffer = b.sge(offset, 8);
            ASSERT_TRUE(buffer_of.emplace(srq.post({&buffer, 1}).value(), offset).second);
        }
        srq.publish();
        a.word() = message;
        near.run({.op = opcode::send}, {a.sge(0, 8)});
        held.push_back(far.cq.only().wqe_index.host());
        ASSERT_EQ(b.word(buffer_of.at(held.back())), message);
    }
}

TEST_F(receiving, an_srq_announces_its_limit) {
    shared_receive_queue& srq = make_srq(7);
    auto [near, far] = stations(usual(), on(srq));
    for (int count = 0; count < 3; ++count) {
        ASSERT_TRUE(srq.post({}));
    }
    srq.publish();
    srq.arm_limit(2);
    near.run({.op = opcode::send});
    EXPECT_EQ(b.async_events(), rig::events{});
    near.run({.op = opcode::send});
    EXPECT_EQ(b.async_events(), rig::events{IBV_EVENT_SRQ_LIMIT_REACHED});
    EXPECT_THROW(srq.arm_limit(8), std::system_error);
}

TEST_F(receiving, the_send_and_receive_counters_wrap) {
    open_both();
    station& far = make_station(b, {.send_depth = 1, .receive_depth = burst});
    const data_seg buffer{be32(80), be32(b.mr->lkey), be64(b.address())};
    send_past_the_wrap(
        sender_of_bursts(far),
        [&] {
            while (far.receives.posted() < burst) {
                far.receives.post_single(buffer);
            }
            far.receives.publish();
        },
        [&] {
            const std::vector<cqe> entries = far.cq.drain();
            ASSERT_EQ(entries.size(), burst);
            for (const cqe& entry : entries) {
                ASSERT_TRUE(entry.is(receive_opcode::send));
                far.receives.complete();
            }
        });
}

TEST_F(receiving, the_counter_of_an_srq_whose_wqes_go_round_wraps) {
    shared_receive_queue& srq = make_srq(burst);
    station& far = make_station(b, on(srq));
    const auto buffer = [&](uint16_t index) {
        return data_seg{be32(80), be32(b.mr->lkey), be64(b.address(index * 80))};
    };
    srq.tail().buffer = buffer(0);
    while (const auto index = srq.take_free()) {
        srq.single(be16(*index)).buffer = buffer(*index);
        srq.append(be16(*index), srq.single(be16(*index)).link);
    }
    a.memory[0] = 1;
    send_past_the_wrap(
        sender_of_bursts(far), [&] { srq.publish(); },
        [&] {
            const std::vector<cqe> entries = far.cq.drain();
            ASSERT_EQ(entries.size(), burst);
            for (const cqe& entry : entries) {
                ASSERT_TRUE(entry.is(receive_opcode::send));
                ASSERT_EQ(std::exchange(b.memory[entry.wqe_index.host() * 80], 0),
                          entry.length.host() != 0);
                srq.append(entry.wqe_index, srq.single(entry.wqe_index).link);
            }
        });
    EXPECT_LT(srq.counter(), 1000); // it has wrapped
}

} // namespace
} // namespace mlx4::engine
