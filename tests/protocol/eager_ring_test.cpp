// SPDX-License-Identifier: BSD-3-Clause
// The eager ring's writer and reader over plain memory, and the policy that hands rings out.
#include "protocol/eager_ring.h"
#include "protocol/ring_policy.h"

#include <gtest/gtest.h>

#include <deque>
#include <random>

namespace mlx4::eager_ring_test {
namespace {

using head = ring_reader::head;

// One sender and its receiver. The adapter between them lands each write byte by byte.
class ring_pair {
public:
    ring_pair() {
        status.address = be64(0);
        status.size = be32(memory.size());
        status.serial = be32(1);
        writer.on_status(status);
        EXPECT_EQ(writer.take_answer(), control::kind::ring_accepted);
    }

    // Every byte looks like the last of a valid footer. The ring is used if it has room.
    void send(unsigned length, bool may_use_ring) {
        const auto id = static_cast<uint8_t>(sent_++ % 32);
        lengths_.push_back(length);
        if (!may_use_ring || !writer.has_room()) {
            writer.count_send();
            under_way_.push_back({});
            return;
        }
        const unsigned size = eager_ring::slot_size(length);
        std::vector<std::byte> bytes(eager_ring::lead + size, filler(id));
        std::fill_n(bytes.begin(), eager_ring::lead, std::byte{0});
        const eager_ring::footer footer = writer.footer_for(id, length);
        std::memcpy(&bytes[bytes.size() - sizeof footer], &footer, sizeof footer);
        under_way_.push_back({writer.claim(size), std::move(bytes)});
        ++written;
        if (!writer.has_room()) {
            writer.enter_next_segment();
        }
    }

    void land(size_t most) {
        for (; most > 0 && !under_way_.empty(); --most) {
            request& next = under_way_.front();
            if (next.bytes.empty()) {
                ++cqes_;
            } else {
                memory.at(next.address + next.landed) = next.bytes[next.landed];
                ++next.landed;
            }
            if (next.landed == next.bytes.size()) {
                under_way_.pop_front();
            }
        }
    }

    void poll_ring() {
        ring_reader::message next{};
        head found = head::ready;
        while ((found = reader.peek(next)) == head::ready) {
            ASSERT_FALSE(lengths_.empty());
            ASSERT_EQ(next.id, received_ % 32);
            ASSERT_EQ(next.length, lengths_.front());
            ASSERT_EQ(std::count(next.data, next.data + next.length, filler(next.id)), next.length);
            reader.consume(next);
            reader.leave_full_segment();
            count_message();
        }
        ASSERT_NE(found, head::malformed);
    }
    void poll_cq() {
        if (cqes_ > 0) {
            --cqes_;
            poll_ring();
            reader.count_send();
            count_message();
        }
    }
    void report_room() { writer.on_room(1, reader.segments_read()); }

    bool finish() {
        land(SIZE_MAX);
        while (cqes_ > 0) {
            poll_cq();
        }
        poll_ring();
        return lengths_.empty();
    }

    std::vector<std::byte> memory = std::vector<std::byte>(2 * eager_ring::least_size);
    control::ring_status status{};
    ring_writer writer;
    ring_reader reader{memory};
    unsigned written = 0;

private:
    struct request {
        uint64_t address = 0;
        std::vector<std::byte> bytes; // none for a send
        size_t landed = 0;
    };

    static std::byte filler(unsigned id) { return static_cast<std::byte>(0x80 | id); }
    void count_message() {
        lengths_.pop_front();
        ++received_;
    }

    std::deque<request> under_way_;
    std::deque<unsigned> lengths_;
    unsigned sent_ = 0;
    unsigned received_ = 0;
    unsigned cqes_ = 0;
};

TEST(eager_ring, gives_each_message_whole_and_in_order_with_the_sends_under_any_schedule) {
    for (unsigned seed = 0; seed < 20; ++seed) {
        std::mt19937 random(seed);
        ring_pair link;
        const unsigned longest = seed % 2 == 0 ? eager_ring::longest_in(link.memory.size()) : 100;
        for (int step = 0; step < 12'000 && !HasFailure(); ++step) {
            const unsigned what = random() % 16;
            what < 3    ? link.send(random() % (longest + 1), random() % 8 != 0)
            : what < 9  ? link.land(random() % (2 * longest))
            : what < 12 ? link.poll_ring()
            : what < 15 ? link.poll_cq()
                        : link.report_room();
        }
        ASSERT_TRUE(link.finish()) << "seed " << seed;
        EXPECT_GT(link.reader.segments_read(), 4U) << "seed " << seed;
    }
}

TEST(eager_ring, is_never_written_over_what_is_unread_whatever_room_is_claimed) {
    ring_pair link;
    while (link.writer.has_room()) {
        link.send(100, true);
    }
    link.writer.on_room(1, 3);   // more than was written
    link.writer.on_room(1, -1U); // less than nothing
    link.writer.on_room(2, 1);   // of another ring
    EXPECT_TRUE(link.writer.is_full());
    ASSERT_TRUE(link.finish());
    link.report_room();
    EXPECT_TRUE(link.writer.has_room());
}

TEST(eager_ring, refuses_a_footer_with_a_bad_length_id_or_count) {
    constexpr uint32_t valid = eager_ring::footer::valid;
    for (const eager_ring::footer bad : {eager_ring::footer{0, valid | 2048},
                                         {0, valid | 32U << eager_ring::footer::id_shift},
                                         {-1U, valid | 8}}) {
        ring_pair link;
        const std::array words{eager_ring::little_endian(bad.sends_before),
                               eager_ring::little_endian(bad.valid_id_length)};
        std::memcpy(&link.memory[link.memory.size() / 2 - sizeof words], &words, sizeof words);
        ring_reader::message next{};
        EXPECT_EQ(link.reader.peek(next), head::malformed) << bad.valid_id_length;
    }
}

TEST(eager_ring, is_released_once_after_a_recall_and_not_revived_by_a_late_offer) {
    ring_pair link;
    const control::ring_status offer = link.status;
    link.status.is_recalled = be32(1);
    link.writer.on_status(link.status);
    EXPECT_FALSE(link.writer.has_room());
    EXPECT_EQ(link.writer.take_answer(), control::kind::ring_released);
    link.writer.on_status(link.status);
    link.writer.on_status(offer);
    EXPECT_EQ(link.writer.current(), ring_writer::state::none);
}

TEST(eager_ring, of_an_impossible_size_is_given_back_unused) {
    for (const unsigned size : {0U, eager_ring::least_size + 8, 2 * eager_ring::most_size}) {
        control::ring_status offer{};
        offer.serial = be32(1);
        offer.size = be32(size);
        ring_writer writer;
        writer.on_status(offer);
        EXPECT_EQ(writer.take_answer(), control::kind::ring_released) << size;
    }
}

TEST(ring_policy, offers_a_ring_to_a_busy_sender_and_none_among_hundreds_of_equals) {
    ring_policy policy(4);
    ring_policy::history busy;
    EXPECT_TRUE(policy.on_report(busy, 32, true, 0).offer);
    EXPECT_FALSE(policy.on_report(busy, 32, true, 4).offer) << "all are taken";
    std::vector<ring_policy::history> equals(200);
    for (ring_policy::history& each : equals) {
        policy.on_report(each, 32, true, 0);
    }
    for (ring_policy::history& each : equals) {
        EXPECT_FALSE(policy.on_report(each, 32, true, 0).offer);
    }
}

TEST(ring_policy, offers_none_for_a_while_after_its_user_has_slept) {
    ring_policy policy(4);
    ring_policy::history busy;
    policy.on_report(busy, 32, false, 0);
    policy.on_arm();
    unsigned messages = 32;
    for (; messages < 10'000 && !policy.on_report(busy, 32, true, 0).offer; messages += 32) {
    }
    EXPECT_EQ(messages, 4096U);
}

} // namespace
} // namespace mlx4::eager_ring_test
