// SPDX-License-Identifier: BSD-3-Clause
// Keeps workers and UCX's asynchronous thread busy with the same interfaces, for TSan to watch.
#include "tests/uct/cluster.h"

#include <atomic>
#include <thread>

namespace uct_test {
namespace {

constexpr size_t rounds = 20;
constexpr size_t burst = 40;

// One rank's thread. While it computes, the asynchronous thread answers its peer.
class talker {
public:
    talker(rank& self, uct_ep_h ep, const memory& counter)
        : self_(self), ep_(ep), counter_(counter) {}

    void talk(const bytes& peer_address) {
        for (size_t round = 0; round < rounds; ++round) {
            uct_ep_h brief = self_.connects_to_ep() ? self_.create_endpoint()
                                                    : self_.create_endpoint(peer_address);
            for (size_t i = 0; i < burst; ++i) {
                repeat([&] { return send_packed(ep_, pattern(i, 1000)) == UCS_OK; });
                if (self_.attr.cap.atomic32.op_flags != 0) {
                    repeat([&] {
                        return uct_ep_atomic32_post(ep_, UCT_ATOMIC_OP_ADD, 1, counter_.address(),
                                                    counter_.key()) == UCS_OK;
                    });
                }
            }
            std::this_thread::sleep_for(round % 4 * 5ms);
            self_.destroy(brief);
        }
        repeat([&] { return self_.is_flushed() && self_.received.size() == rounds * burst; });
    }

    void repeat(const condition& done) const {
        while (!done() && std::chrono::steady_clock::now() < deadline_) {
            if (self_.progress() == 0) {
                std::this_thread::sleep_for(100us);
            }
        }
    }

private:
    rank& self_;
    uct_ep_h ep_;
    const memory& counter_;
    std::chrono::steady_clock::time_point deadline_ = std::chrono::steady_clock::now() + 90s;
};

class live_threads : public live_cluster {};
MLX4_ON_EVERY_TRANSPORT(live_threads);

TEST_P(live_threads, share_each_interface_with_the_asynchronous_thread) {
    const settings busy{{"UD_ASYNC_TIMER_TICK", "1ms"}, {"IB_RX_QUEUE_LEN", "16"}};
    const std::array pair{&add(0, busy), &add(1, busy)};
    const std::array counters{&pair[0]->allocate(4), &pair[1]->allocate(4)};
    const std::array addresses{pair[0]->iface_address(), pair[1]->iface_address()};
    const std::array eps{connect(*pair[0], *pair[1]), connect(*pair[1], *pair[0])};
    mlx4sim_set("ud_loss=0.02");
    mlx4sim_resume();

    std::atomic<size_t> finished = 0;
    const auto run = [&](size_t side) {
        talker self(*pair[side], eps[side], *counters[1 - side]);
        self.talk(addresses[1 - side]);
        ++finished;
        self.repeat([&] { return finished == pair.size(); });
    };
    std::thread other(run, 1);
    run(0);
    other.join();

    mlx4sim_set("ud_loss=0");
    for (size_t side = 0; side < pair.size(); ++side) {
        EXPECT_THAT(pair[side]->received, SizeIs(rounds * burst));
        EXPECT_EQ(std::atomic_ref(counters[side]->word<uint32_t>(0)).load(),
                  is("ud_mlx4") ? 0 : rounds * burst);
    }
}

} // namespace
} // namespace uct_test
