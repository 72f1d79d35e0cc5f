// SPDX-License-Identifier: BSD-3-Clause
// What needs real threads, real processes or the adapter's registers: run without --stepped.
#include "tests/uct/cluster.h"

#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <thread>

namespace uct_test {
namespace {

class live : public live_cluster {
protected:
    struct bus_work {
        int64_t pushes, doorbells, bytes, reads;
        bool operator==(const bus_work&) const = default;
    };

    static bus_work bus_work_of(const std::function<void()>& action) {
        const auto now = [] {
            return bus_work{counter("blueflame_posts", 0), counter("doorbells", 0),
                            counter("mmio_bytes", 0), counter("dma_reads", 0)};
        };
        const bus_work before = now();
        action();
        const bus_work after = now();
        return {after.pushes - before.pushes, after.doorbells - before.doorbells,
                after.bytes - before.bytes, after.reads - before.reads};
    }
};
MLX4_ON_EVERY_TRANSPORT(live);

TEST_P(live, a_lone_small_message_is_one_push_and_no_read) {
    rank& sender = add(0);
    uct_ep_h ep = connect(sender, add(1));
    run_for(300ms); // until the handshake's last acknowledgement has passed
    const bus_work expected{1, 0, is("ud_mlx4") ? 128 : 64, 0};
    EXPECT_TRUE(bus_work_of([&] { ASSERT_EQ(send_short(ep, pattern(1, 32)), UCS_OK); }) ==
                expected);
    EXPECT_TRUE(bus_work_of([&] { ASSERT_EQ(send_packed(ep, pattern(1, 32)), UCS_OK); }) ==
                expected);
}

// The adapter reports two writers of one register as a violation.
TEST_P(live, more_threads_than_blueflame_registers_each_have_an_interface) {
    MLX4_NEEDS_NATIVE("BlueFlame registers to lend");
    constexpr size_t threads = 9;
    constexpr size_t count = 300;
    rank& first = add(0);
    std::vector<std::pair<rank*, uct_ep_h>> users;
    std::list<rank> sharing;
    for (size_t i = 0; i < threads; ++i) {
        rank& each = sharing.emplace_back(GetParam(), first, async_mode_);
        users.emplace_back(&each, each.connect(each));
    }
    mlx4sim_resume(); // under TSan it is stepped
    std::vector<std::jthread> running;
    running.reserve(threads);
    for (const auto& [user, ep] : users) {
        running.emplace_back([user = user, ep = ep] {
            const auto deadline = std::chrono::steady_clock::now() + 60s;
            for (size_t sent = 0;
                 user->received.size() < count && std::chrono::steady_clock::now() < deadline;) {
                sent += sent < count && send_short(ep, pattern(sent)) == UCS_OK ? 1 : 0;
                if (user->progress() == 0) {
                    std::this_thread::yield();
                }
            }
        });
    }
    running.clear();
    for (const rank& each : sharing) {
        EXPECT_THAT(each.received, SizeIs(count));
    }
}

TEST_P(live, fork_and_system_under_traffic_harm_nothing) {
    rank& sender = add(0);
    rank& receiver = add(1);
    uct_ep_h ep = connect(sender, receiver);
    std::vector<bytes> sent;
    for (int round = 0; round < 6; ++round) {
        std::ranges::copy(stream(ep, 50, 2000), std::back_inserter(sent));
        int status = -1;
        if (round % 2 == 0) {
            status = std::system("exit 3");
        } else if (const pid_t child = std::fflush(nullptr) == 0 ? fork() : -1; child == 0) {
            std::exit(3); // which runs the destructors of every library
        } else {
            waitpid(child, &status, 0);
        }
        EXPECT_EQ(WEXITSTATUS(status), 3);
    }
    ASSERT_TRUE(run_until([&] { return receiver.received.size() == sent.size(); }));
    EXPECT_TRUE(receiver.received == sent);
}

TEST_P(live, memory_that_is_mapped_again_is_not_sent_through_its_old_registration) {
    constexpr size_t size = 4096;
    rank& sender = add(new_node({"stale_pages=violation"}), {{"MLX4_RCACHE", "y"}});
    rank& receiver = add(1);
    uct_ep_h ep = connect(sender, receiver);
    std::vector<bytes> sent;
    for (uint64_t round = 0; round < 5; ++round) {
        memory fresh(sender.home(), size); // at the last one's address
        fresh.write(0, sent.emplace_back(pattern(round, 1000)));
        const uct_iov_t piece = fresh.piece(0, 1000);
        ASSERT_EQ(retry([&] {
                      return uct_ep_am_zcopy(ep, rank::am_id, nullptr, 0, &piece, 1, 0, nullptr);
                  }),
                  UCS_INPROGRESS);
        ASSERT_EQ(flush(ep), UCS_OK);
    }
    ASSERT_TRUE(run_until([&] { return receiver.received.size() == sent.size(); }));
    EXPECT_TRUE(receiver.received == sent);
}

class live_connected : public live {};
MLX4_ON_RC_AND_XRC(live_connected);

TEST_P(live_connected, draining_a_pending_queue_rings_once) {
    MLX4_NEEDS_NATIVE("way to post now and ring later");
    constexpr int waiting = 10;
    rank& sender = add(0, {{"IB_TX_QUEUE_LEN", "64"}});
    uct_ep_h ep = connect(sender, add(1));
    run_for(300ms);
    int sent = 0;
    const auto put = [&] {
        const ucs_status_t status = uct_ep_put_short(ep, nullptr, 0, 0, 0);
        sent += status == UCS_OK ? 1 : 0;
        return status;
    };
    while (put() == UCS_OK) {
    }
    std::list<request> requests;
    for (int i = 0; i < waiting; ++i) {
        ASSERT_EQ(uct_ep_pending_add(ep, &requests.emplace_back(put), 0), UCS_OK);
    }
    sent = 0;
    const bus_work work = bus_work_of([&] { sender.progress(); });
    EXPECT_EQ(sent, waiting);
    EXPECT_EQ(work.doorbells, 1);
    EXPECT_EQ(work.pushes, 0);
}

// This program again, as a receiver on node 1. It says its address and then only makes progress.
class receiver_process {
public:
    explicit receiver_process(const std::string& domain) {
        std::array<int, 2> ends{};
        EXPECT_EQ(pipe(ends.data()), 0);
        const scoped_settings environment(settings{{"MLX4_XRC_DOMAIN", domain}});
        std::string name = "receiver";
        std::string fd = std::to_string(ends[1]);
        std::array<char*, 4> arguments{name.data(), name.data(), fd.data(), nullptr};
        EXPECT_EQ(posix_spawn(&pid, "/proc/self/exe", nullptr, nullptr, arguments.data(), environ),
                  0);
        close(ends[1]);
        address.resize(std::max<ssize_t>(read(ends[0], address.data(), address.size()), 0));
        close(ends[0]);
    }
    ~receiver_process() {
        ::kill(pid, SIGKILL);
        waitpid(pid, nullptr, 0);
    }
    receiver_process(const receiver_process&) = delete;
    receiver_process& operator=(const receiver_process&) = delete;

    pid_t pid = -1;
    bytes address = bytes(64, '\0');
};

class live_xrc : public live {};
MLX4_ON(live_xrc, "xrc_mlx4");

TEST_P(live_xrc, sigkill_of_the_targets_creator_under_traffic_spares_its_neighbour) {
    const std::string domain = "/proc/" + std::to_string(getpid()) + "/exe";
    const receiver_process creator(domain);
    rank& neighbour = add(1, {{"MLX4_XRC_DOMAIN", domain}});
    rank& sender = add(0, {{"MLX4_CHANNEL_TIMEOUT", "1s"}});
    uct_ep_h to_creator = sender.create_endpoint(creator.address);
    stream(to_creator, 1);
    uct_ep_h to_neighbour = connect(sender, neighbour);
    ASSERT_EQ(counter("qps", 0), 2) << "they must share a QP";

    std::vector<bytes> sent;
    for (int round = 0; sender.failures.empty() || round < 600; ++round) {
        ASSERT_LT(round, 1000000);
        if (round == 300) {
            ASSERT_EQ(mlx4sim_inject(("kill pid=" + std::to_string(creator.pid)).c_str()), 0);
        }
        uct_ep_put_short(to_creator, nullptr, 0, 0, 0);
        std::ranges::copy(stream(to_neighbour, 1), std::back_inserter(sent));
    }
    ASSERT_TRUE(run_until([&] { return neighbour.received.size() >= sent.size(); }));
    EXPECT_EQ(neighbour.received.size(), sent.size());
    EXPECT_TRUE(neighbour.received == sent);
    ASSERT_THAT(sender.failures, SizeIs(1));
    EXPECT_EQ(sender.failures[0].ep, to_creator);
    EXPECT_THAT(take_log(), SizeIs(1));
}

[[noreturn]] void be_receiver(int fd) {
    const rank self("xrc_mlx4", 1, {}, UCS_ASYNC_MODE_THREAD_SPINLOCK);
    const bytes address = self.iface_address();
    if (write(fd, address.data(), address.size()) > 0) {
        for (int naps = 0; naps < 60000; ++naps) {
            self.progress();
            std::this_thread::sleep_for(1ms);
        }
    }
    std::_Exit(EXIT_FAILURE);
}

} // namespace
} // namespace uct_test

// NOLINTNEXTLINE(bugprone-exception-escape): an exception should end a test program
int main(int argc, char** argv) {
    if (argc == 3 && argv[1] == std::string("receiver")) {
        uct_test::be_receiver(std::stoi(argv[2]));
    }
    testing::InitGoogleMock(&argc, argv);
    return RUN_ALL_TESTS();
}
