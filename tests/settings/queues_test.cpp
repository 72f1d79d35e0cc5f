// SPDX-License-Identifier: BSD-3-Clause
// The settings that size queues and buffers.
#include "tests/settings/fixture.h"

#include "base/files.h"

namespace uct_test {
namespace {

constexpr size_t copied_length = 2000; // too long to be inline, or for an eager ring
const settings no_rings{{"MLX4_EAGER_RINGS", "0"}};

class queues : public setting {
protected:
    // How many messages a warmed-up endpoint takes without any progress.
    size_t longest_burst(const settings& chosen, size_t length = 8) {
        open(chosen);
        EXPECT_TRUE(delivers(*messages, 1000, length));
        EXPECT_EQ(flush(messages->ep), UCS_OK);
        settle();
        return messages->burst(10000, length);
    }

    size_t longest_burst_of_puts(const settings& chosen) {
        open_and_talk(chosen);
        const memory& target = receiver->allocate(4096);
        size_t posted = 0;
        while (uct_ep_put_short(messages->ep, "", 1, target.address(), target.key()) == UCS_OK) {
            ++posted;
        }
        return posted;
    }

    // What a node's counter gains while a stream of messages passes.
    int64_t counted(const char* name, int node, const settings& chosen, size_t length) {
        close_all();
        const int64_t before = counter(name, node);
        open(chosen);
        EXPECT_TRUE(delivers(*messages, 2000, length));
        return counter(name, node) - before;
    }

    // How much of this process's memory can get transparent huge pages: it has asked for them, and
    // is aligned to them.
    static size_t huge_kibibytes() {
        std::ifstream mappings("/proc/self/smaps");
        size_t total = 0;
        size_t size = 0;
        for (std::string line; std::getline(mappings, line);) {
            if (const size_t dash = line.find('-'); dash < line.find(' ')) { // "start-end rights"
                constexpr size_t huge_page = 2 << 20;
                const size_t first = (std::stoul(line, nullptr, 16) + huge_page - 1) / huge_page;
                const size_t end = std::stoul(line.substr(dash + 1), nullptr, 16) / huge_page;
                size = end > first ? (end - first) * huge_page / 1024 : 0;
            }
            total += line.starts_with("VmFlags:") && line.find(" hg") != bytes::npos ? size : 0;
        }
        return total;
    }
};
class reliable_queues : public queues {};
class xrc_queues : public queues {};
class ud_queues : public queues {};
MLX4_ON_EVERY_TRANSPORT(queues);
MLX4_ON_RC_AND_XRC(reliable_queues);
MLX4_ON(xrc_queues, "xrc_mlx4");
MLX4_ON(ud_queues, "ud_mlx4");

TEST_P(queues, MAX_NUM_EPS) {
    EXPECT_EQ(add(0, with("77")).attr.max_num_eps, 77);
}

TEST_P(queues, SEG_SIZE) {
    EXPECT_GT(add(0).attr.cap.am.max_bcopy, 4000);
    EXPECT_THAT(add(0, with("2k")).attr.cap.am.max_bcopy,
                AllOf(testing::Gt(2000), testing::Le(2048)));
}

// UD takes more messages than it can post, so its send queue shows as memory.
TEST_P(queues, TX_QUEUE_LEN) {
    if (is("ud_mlx4")) {
        const int64_t usual = counted("pinned_bytes", sending_node, {}, 8);
        EXPECT_GT(counted("pinned_bytes", sending_node, with("8192"), 8), usual + (1 << 20));
    } else {
        EXPECT_LT(longest_burst_of_puts({}), 256);
        EXPECT_GT(longest_burst_of_puts(with("1024")), 1000);
    }
}

// The CQ is rounded up to a power of two, with the receives, and sends get all that is left.
TEST_P(reliable_queues, TX_CQ_LEN) {
    const settings few_receives{{"IB_RX_QUEUE_LEN", "16"}};
    EXPECT_GT(longest_burst_of_puts(few_receives), 200);
    EXPECT_LT(longest_burst_of_puts(with("16", few_receives)), 100);
}

TEST_P(reliable_queues, TX_CQ_MODERATION) {
    EXPECT_LT(counted("send_cqes", sending_node, no_rings, 8), 500);
    EXPECT_GE(counted("send_cqes", sending_node, with("2", no_rings), 8), 1000);
}

TEST_P(queues, TX_MAX_BUFS) {
    EXPECT_GT(longest_burst({}, copied_length), 8);
    EXPECT_LE(longest_burst(with("8"), copied_length), 8);
}

TEST_P(queues, TX_BUFS_GROW) {
    const int64_t usual = counted("registrations", sending_node, {}, copied_length);
    EXPECT_GT(counted("registrations", sending_node, with("1"), copied_length), usual + 10);
}

TEST_P(queues, RX_QUEUE_LEN) {
    const int64_t usual = counted("pinned_bytes", receiving_node, {}, copied_length);
    EXPECT_LT(counted("pinned_bytes", receiving_node, with("16"), copied_length),
              usual - (256 << 10));
}

TEST_P(xrc_queues, RX_SMALL_QUEUE_LEN) {
    EXPECT_GT(longest_burst(no_rings), 16);
    EXPECT_LE(longest_burst(with("16", no_rings)), 16);
}

TEST_P(queues, RX_MAX_BUFS) {
    const int64_t usual = counted("pinned_bytes", receiving_node, {}, copied_length);
    EXPECT_LT(counted("pinned_bytes", receiving_node, with("16"), copied_length),
              usual - (256 << 10));
}

TEST_P(queues, RX_MAX_POLL) {
    const auto deliveries_of_one_progress = [&](const settings& chosen) {
        EXPECT_GT(longest_burst(chosen), 16);
        sender->progress();
        while (mlx4sim_step() != 0) {
        }
        const size_t before = receiver->deliveries;
        receiver->progress();
        return receiver->deliveries - before;
    };
    EXPECT_EQ(deliveries_of_one_progress(no_rings), 16);
    EXPECT_EQ(deliveries_of_one_progress(with("3", no_rings)), 3);
}

TEST_P(reliable_queues, MAX_RD_ATOMIC) {
    open_and_talk(with("2"));
    EXPECT_EQ(last_calls.send.max_rd_atomic, 2);
}

TEST_P(reliable_queues, FC_ENABLE) {
    const settings narrow{{"MLX4_EAGER_RINGS", "0"}, {"RC_FC_WND_SIZE", "8"}};
    EXPECT_LE(longest_burst(narrow), 8);
    EXPECT_GT(longest_burst(with("n", narrow)), 16);
}

TEST_P(reliable_queues, FC_WND_SIZE) {
    EXPECT_GT(longest_burst(no_rings), 16);
    EXPECT_LE(longest_burst(with("8", no_rings)), 8);
}

// A message that takes an eager ring costs its receiver no CQE.
TEST_P(reliable_queues, EAGER_RINGS) {
    EXPECT_GE(counted("cqes", receiving_node, with("0"), 8), 2000);
    EXPECT_LT(counted("cqes", receiving_node, with("1"), 8), 1000);
}

TEST_P(reliable_queues, EAGER_RING_SIZE) {
    const settings one_ring{{"MLX4_EAGER_RINGS", "1"}};
    const int64_t usual = counted("pinned_bytes", receiving_node, one_ring, 8);
    EXPECT_EQ(counted("pinned_bytes", receiving_node, with("256k", one_ring), 8),
              usual + (128 << 10));
}

TEST_P(ud_queues, MAX_WINDOW) {
    EXPECT_GT(longest_burst({}), 16);
    EXPECT_LE(longest_burst(with("4")), 4);
}

// RC and XRC start with 16 send buffers of SEG_SIZE. UD must grow to a window of them.
TEST_P(queues, ALLOC) {
    if (mlx4::read_line("/sys/kernel/mm/transparent_hugepage/enabled").empty()) {
        GTEST_SKIP() << "this kernel has no transparent huge pages";
    }
    const settings large{{"RC_SEG_SIZE", "256k"},
                         {"UD_TX_QUEUE_LEN", "4096"},
                         {"UD_TX_BUFS_GROW", "1024"},
                         {"UD_RX_QUEUE_LEN", "8192"},
                         {"UD_MAX_WINDOW", "4096"}};
    const auto huge_kibibytes_with = [&](const char* methods) {
        open(with(methods, large));
        EXPECT_TRUE(delivers(*messages, is("ud_mlx4") ? 8000 : 1, copied_length));
        return huge_kibibytes();
    };
    const size_t of_others = huge_kibibytes();
    EXPECT_EQ(huge_kibibytes_with("mmap,thp"), of_others);
    EXPECT_EQ(huge_kibibytes_with("heap,thp"), of_others);
    EXPECT_GE(huge_kibibytes_with("md,thp"), of_others + 2048);

    // Buffers of the usual size, in pools that grow step by step. Bursts fill the sender's
    // buffers, and then those of a receiver that computes.
    open(with("thp", {{"IB_TX_QUEUE_LEN", "4096"},
                      {"RC_FC_WND_SIZE", "4096"},
                      {"UD_MAX_WINDOW", "4096"},
                      {"MLX4_EAGER_RINGS", "0"}}));
    for (int more = 0; more < 3; ++more) {
        add_flow(*sender, *receiver);
    }
    EXPECT_TRUE(all_deliver(1, {copied_length}));
    const int64_t pinned_at_first = counter("pinned_bytes", MLX4SIM_ALL);
    const auto huge_at_first = static_cast<int64_t>(huge_kibibytes());
    for (flow& each : flows_) {
        each.burst(1000, copied_length);
    }
    receiver->doing = rank::activity::computing;
    settle();
    receiver->doing = rank::activity::running;
    EXPECT_TRUE(delivers(*messages, is("ud_mlx4") ? 8000 : 1, copied_length)); // UD starts slowly
    const int64_t growth = (counter("pinned_bytes", MLX4SIM_ALL) - pinned_at_first) / 1024;
    const int64_t huge_growth = static_cast<int64_t>(huge_kibibytes()) - huge_at_first;
    EXPECT_GT(growth, 8 * 1024);
    EXPECT_GT(huge_growth, growth * 2 / 3) << "all but the first 2 MiB of each pool";
}

// The manual says that it has no effect. It is there so that stock's value is no error.
TEST_P(queues, TX_INLINE_RESP) {
    const int64_t usual = counted("pinned_bytes", sending_node, {}, 8);
    EXPECT_EQ(counted("pinned_bytes", sending_node, with("64"), 8), usual);
}

} // namespace
} // namespace uct_test
