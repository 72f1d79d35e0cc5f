// SPDX-License-Identifier: BSD-3-Clause
// The UD channel's state machines: window, reorder buffer, timer, handshake and table.
#include "protocol/channel/handshake.h"
#include "protocol/channel/link_table.h"
#include "protocol/channel/reorder_buffer.h"
#include "protocol/channel/resend_timer.h"
#include "protocol/channel/send_window.h"

#include <gmock/gmock.h>

#include <deque>
#include <random>

namespace mlx4::channel_test {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::IsEmpty;

struct numbered {
    numbered* next = nullptr;
    uint32_t sequence = 0;
    uint8_t kind = 0;
};

// Sequence numbers wrap at the fourth packet. The tests count from the first.
constexpr uint32_t first = -3U;

class channel_window : public testing::Test {
protected:
    // Returns how many went at once.
    unsigned add(unsigned count) {
        unsigned transmitted = 0;
        for (; count > 0; --count) {
            transmitted += window.add(packets.emplace_back(), true) ? 1 : 0;
        }
        return transmitted;
    }

    std::vector<uint32_t> acknowledge(uint32_t count) {
        std::vector<uint32_t> finished;
        window.acknowledge(first + count,
                           [&](numbered& item) { finished.push_back(item.sequence - first); });
        return finished;
    }

    std::vector<uint32_t> repair(uint32_t end, size_t room = SIZE_MAX) {
        std::vector<uint32_t> resent;
        window.repair_gap(first + end, [&](numbered& item) {
            return resent.size() < room && (resent.push_back(item.sequence - first), true);
        });
        return resent;
    }

    std::vector<uint32_t> transmit() {
        std::vector<uint32_t> sent;
        while (window.has_packet_to_transmit()) {
            const numbered& item = window.take_packet_to_transmit();
            sent.push_back(item.sequence - first);
            resends += window.is_resent(item) ? 1 : 0;
        }
        return sent;
    }

    std::deque<numbered> packets;
    send_window<numbered> window{{first, 8}, 12};
    unsigned resends = 0;
};

TEST_F(channel_window, holds_back_what_does_not_fit_and_asks_for_the_ack_that_lets_it_go) {
    EXPECT_EQ(add(10), 8U);
    EXPECT_EQ(packets[6].kind, 0);
    EXPECT_EQ(packets[7].kind, packet_kind::wants_ack);
    EXPECT_THAT(transmit(), IsEmpty());
    EXPECT_THAT(acknowledge(2), ElementsAre(0, 1));
    EXPECT_THAT(transmit(), ElementsAre(8, 9));
    EXPECT_EQ(resends, 0U);
}

TEST_F(channel_window, ignores_an_ack_that_is_old_or_for_what_was_never_sent) {
    add(5);
    acknowledge(4);
    for (const uint32_t wrong : {0U, 3U, 4U, 6U, 1U << 31}) {
        EXPECT_THAT(acknowledge(wrong), IsEmpty()) << wrong;
        EXPECT_THAT(repair(wrong), IsEmpty()) << wrong;
    }
    EXPECT_EQ(window.in_flight(), 1U);
}

TEST_F(channel_window, grows_only_if_it_was_used_and_never_past_its_limit) {
    add(3);
    acknowledge(3);
    EXPECT_EQ(window.when_idle().size, 8);
    add(8);
    acknowledge(11);
    EXPECT_EQ(window.when_idle().size, 12);
}

TEST_F(channel_window, repairs_each_gap_once_and_halves_once_for_a_flight) {
    add(8);
    EXPECT_THAT(repair(2), ElementsAre(0, 1));
    EXPECT_THAT(repair(2), IsEmpty());
    EXPECT_THAT(repair(4), ElementsAre(2, 3));
    EXPECT_EQ(window.when_idle().size, 4);
}

TEST_F(channel_window, goes_on_with_a_repair_that_found_the_ring_full) {
    add(4);
    EXPECT_THAT(repair(3, 1), ElementsAre(0));
    EXPECT_THAT(transmit(), ElementsAre(1, 2, 3));
    EXPECT_EQ(resends, 3U);
}

TEST_F(channel_window, starts_again_with_four_packets_after_a_time_out) {
    add(10);
    window.time_out();
    EXPECT_THAT(transmit(), ElementsAre(0, 1, 2, 3));
    acknowledge(7);
    EXPECT_THAT(transmit(), ElementsAre(7, 8, 9));
    EXPECT_EQ(resends, 5U);
}

// A window and a reorder buffer, joined by a network that loses, repeats and reorders packets.
class lossy_link {
public:
    explicit lossy_link(unsigned seed) : random_(seed) {}

    void take_any_step(size_t messages) {
        switch (random_() % 8) {
        case 0:
        case 1:
            if (packets_.size() < messages && sender_.add(packets_.emplace_back(), !one_in(9))) {
                data_.push_back(packets_.back().sequence);
            }
            break;
        case 2:
            if (one_in(20)) {
                sender_.time_out();
            } else if (receiver_.resume()) {
                sender_.go_back();
            }
            while (sender_.has_packet_to_transmit()) {
                data_.push_back(sender_.take_packet_to_transmit().sequence);
            }
            break;
        case 3:
        case 4:
            carry(reports_, [&](const report& heard) { hear(heard); });
            break;
        default:
            carry(data_, [&](uint32_t sequence) { receive(sequence); });
        }
    }

    uint32_t delivered = 0;
    uint32_t finished = 0;

private:
    struct report {
        uint32_t ack;
        uint32_t end_of_gap;
    };

    bool one_in(unsigned cases) { return random_() % cases == 0; }

    template <typename T>
    void carry(std::vector<T>& wire, auto&& arrive) {
        if (wire.empty()) {
            return;
        }
        const auto place =
            wire.begin() + static_cast<long>(one_in(4) ? random_() % wire.size() : 0);
        const T item = *place;
        if (!one_in(10)) {
            wire.erase(place);
        }
        if (!one_in(6)) {
            arrive(item);
        }
    }

    void receive(uint32_t sequence) {
        const arrival place = receiver_.classify(sequence);
        if (place == arrival::early) {
            receiver_.store(buffers_.emplace_back(numbered{.sequence = sequence}));
        } else if (place == arrival::in_order) {
            receiver_.accept();
            if (one_in(15)) {
                receiver_.refuse([](numbered&) {});
            } else {
                EXPECT_EQ(sequence, first + delivered++);
            }
            while (const numbered* stored = receiver_.accept_stored()) {
                EXPECT_EQ(stored->sequence, first + delivered++);
            }
        }
        const uint32_t ack = receiver_.expected();
        reports_.push_back({ack, receiver_.has_gap() ? receiver_.end_of_gap() : ack});
    }

    void hear(const report& heard) {
        sender_.acknowledge(heard.ack,
                            [&](numbered& item) { EXPECT_EQ(item.sequence, first + finished++); });
        EXPECT_LE(finished, delivered);
        sender_.repair_gap(heard.end_of_gap, [&](numbered& item) {
            return !one_in(9) && (data_.push_back(item.sequence), true);
        });
    }

    std::mt19937 random_;
    std::deque<numbered> packets_;
    std::deque<numbered> buffers_;
    send_window<numbered> sender_{{first, 8}, 32};
    reorder_buffer<numbered> receiver_{first};
    std::vector<uint32_t> data_;
    std::vector<report> reports_;
};

TEST(channel_link, delivers_and_finishes_each_packet_once_and_in_order_on_any_schedule) {
    constexpr size_t messages = 200;
    for (unsigned seed = 0; seed < 200 && !HasFailure(); ++seed) {
        lossy_link link(seed);
        for (unsigned steps = 0; link.finished < messages; ++steps) {
            ASSERT_LT(steps, 200000U) << "seed " << seed << " is stuck";
            link.take_any_step(messages);
        }
        EXPECT_EQ(link.delivered, messages) << "seed " << seed;
    }
}

TEST(channel_reorder_buffer, wants_no_packet_twice_nor_far_ahead_nor_behind_a_refused_one) {
    reorder_buffer<numbered> buffer(first);
    numbered early{.sequence = first + 5};
    EXPECT_TRUE(buffer.store(early));
    EXPECT_EQ(buffer.classify(first + 4096), arrival::early);
    for (const uint32_t sequence : {first - 1, first + 5, first + 4097}) {
        EXPECT_EQ(buffer.classify(sequence), arrival::unwanted);
    }
    buffer.accept();
    buffer.refuse([](numbered& dropped) { dropped.kind = 1; });
    EXPECT_EQ(early.kind, 1);
    EXPECT_EQ(buffer.classify(first + 1), arrival::unwanted);
    EXPECT_EQ(buffer.classify(first), arrival::in_order);
}

TEST(channel_timer, backs_off_to_its_longest_pause_and_counts_only_unbroken_silence) {
    const resend_timer::policy pauses{10ms, 50ms, 2};
    resend_timer timer;
    std::vector<int> resends;
    for (int now = 1; now <= 200; ++now) {
        if (now == 150) {
            timer.on_heard();
        }
        timer.sweep_waiting(now * 1ms, 1ms, pauses);
        if (timer.expire(now * 1ms, pauses)) {
            resends.push_back(now);
        }
    }
    EXPECT_THAT(resends, ElementsAre(11, 31, 71, 121, 171));
    EXPECT_EQ(timer.silence(), 50ms);
}

TEST(channel_handshake, tells_a_repeated_greeting_from_an_old_one_and_from_a_restart) {
    const auto of_incarnation = [](uint32_t number) {
        introduction from{};
        from.sender_token = {0xff, 0xff, be16(7), be32(9)};
        from.incarnation = be32(number);
        return from;
    };
    handshake ours({}, 1);
    EXPECT_EQ(ours.classify(of_incarnation(UINT32_MAX)), greeting::first);
    ours.connect(of_incarnation(UINT32_MAX));
    EXPECT_EQ(std::bit_cast<uint64_t>(ours.peer_token()),
              std::bit_cast<uint64_t>(link_token{wire_version, 0, be16(7), be32(9)}));
    EXPECT_EQ(ours.classify(of_incarnation(UINT32_MAX)), greeting::repeated);
    EXPECT_EQ(ours.classify(of_incarnation(UINT32_MAX - 1)), greeting::outdated);
    EXPECT_EQ(ours.classify(of_incarnation(0)), greeting::restarted);
}

struct bare_link {
    bare_link(link_token given, uint64_t id) : token(given), peer_id(id) {}
    const link_token& own_token() const { return token; }

    link_token token;
    uint64_t peer_id;
};

TEST(channel_table, reuses_an_index_but_not_its_token) {
    link_table<bare_link> table;
    bare_link& earlier = table.add(10, 0x1111111111111111, 10);
    const link_token stale = earlier.token;
    EXPECT_EQ(table.find(stale), &earlier);
    table.remove(earlier);
    const bare_link& later = table.add(20, 0x2222222222222222, 20);
    EXPECT_EQ(later.token.index(), stale.index());
    EXPECT_EQ(table.find(stale), nullptr);
    EXPECT_EQ(table.find(10), nullptr);
    EXPECT_EQ(table.find(20), &later);
    EXPECT_EQ(table.find(link_token{wire_version, 0, be16(0), be32(1)}), nullptr);
}

} // namespace
} // namespace mlx4::channel_test
