// SPDX-License-Identifier: BSD-3-Clause
// Drives the ranks, the adapter and the clocks.
#include "tests/uct/cluster.h"

#include "iface/clock.h"

#include <cstring>
#include <mutex>
#include <random>
#include <thread>

namespace uct_test {
namespace {

std::mutex log_lock;
std::vector<std::string> log_lines;
std::vector<std::string> port_notices;
mlx4::duration test_time{1s};
std::mt19937_64 test_random; // NOLINT(cert-msc*): it is seeded for each test
const auto real_clock = mlx4::protocol_clock.load();
const auto real_random = mlx4::protocol_random.load();

ucs_log_func_rc_t capture(const char*, unsigned, const char*, ucs_log_level_t level,
                          const ucs_log_component_config_t*, const char* pattern,
                          va_list arguments) {
    if (level > UCS_LOG_LEVEL_WARN || level == UCS_LOG_LEVEL_FATAL) {
        return UCS_LOG_FUNC_RC_CONTINUE;
    }
    std::array<char, 2048> text{};
    std::vsnprintf(text.data(), text.size(), pattern, arguments);
    const std::lock_guard guard(log_lock);
    const bool is_notice = std::strstr(pattern, "%s:%d: the port ") == pattern;
    (is_notice ? port_notices : log_lines).emplace_back(text.data());
    return UCS_LOG_FUNC_RC_STOP;
}

void set_on(int node, const std::string& assignment) {
    ASSERT_EQ(mlx4sim_set(("node" + std::to_string(node) + "." + assignment).c_str()), 0);
}

} // namespace

void seed_everything(uint64_t seed) {
    test_random.seed(seed);
    mlx4sim_seed(seed);
}

void cluster::SetUp() {
    ASSERT_NE(&mlx4sim_step, nullptr) << "run this under mlx4sim";
    ucs_log_push_handler(capture);
    seed_everything(1);
    if (async_mode_ == UCS_ASYNC_MODE_POLL) {
        mlx4::protocol_clock = +[] { return test_time; };
        mlx4::protocol_random = +[]() -> uint64_t { return test_random(); };
    }
}

void cluster::TearDown() {
    mlx4sim_jitter(0);
    mlx4sim_resume();
    ranks_.clear();
    mlx4sim_set("ud_loss=0");
    mlx4sim_set("ud_dup=0");
    mlx4sim_set("ud_reorder=0");
    mlx4::protocol_clock = real_clock;
    mlx4::protocol_random = real_random;
    ucs_log_pop_handler();
    EXPECT_THAT(take_log(), IsEmpty());
    take_port_notices();
    for (const char* kind :
         {"contexts", "pds", "mrs", "cqs", "srqs", "xrcds", "qps", "pinned_bytes"}) {
        EXPECT_EQ(counter(kind), 0) << kind << " were leaked";
    }
    std::array<char, 1024> report{};
    EXPECT_EQ(mlx4sim_take_violations(report.data(), report.size()), 0) << report.data();
}

int cluster::new_node(std::initializer_list<std::string> changes) {
    static int last = 7; // the first few are for tests that change nothing
    ++last;
    for (const std::string& change : changes) {
        set_on(last, change);
    }
    return last;
}

void cluster::inject(const std::string& action, int node) {
    ASSERT_EQ(mlx4sim_inject((action + " node=" + std::to_string(node)).c_str()), 0);
}

void cluster::refuse_registrations(int node) {
    set_on(node, "mtt_bytes=1");
}

void cluster::allow_registrations(int node) {
    set_on(node, "mtt_bytes=unlimited");
}

int64_t cluster::counter(const char* name, int node) {
    return mlx4sim_counter(name, node);
}

std::vector<std::string> cluster::take_log() {
    const std::lock_guard guard(log_lock);
    return std::exchange(log_lines, {});
}

std::vector<std::string> cluster::take_port_notices() {
    const std::lock_guard guard(log_lock);
    return std::exchange(port_notices, {});
}

rank& cluster::add(int node, const settings& chosen, const uct_iface_params_t& params) {
    settings all = chosen;
    all.insert({{"FAILURE", "warn"}, {"MLX4_RCACHE", "n"}, {"RC_TIMEOUT", "30ms"}});
    if (async_mode_ == UCS_ASYNC_MODE_POLL) {
        // Nobody could answer a goodbye while its sender waits.
        all.insert(
            {{"MLX4_CLOSE_TIMEOUT", "0"}, {"MLX4_CHANNEL_TIMEOUT", "3s"}, {"UD_TIMEOUT", "3s"}});
    }
    mlx4sim_resume(); // for the self-test
    rank& added = ranks_.emplace_back(GetParam(), node, all, async_mode_, params);
    mlx4sim_step();
    return added;
}

void cluster::remove(rank& leaving) {
    mlx4sim_resume();
    ranks_.remove_if([&](const rank& candidate) { return &candidate == &leaving; });
    mlx4sim_step();
}

void cluster::kill(rank& victim) {
    mlx4sim_set("ud_loss=1");
    remove(victim);
    mlx4sim_set("ud_loss=0");
}

uct_ep_h cluster::begin_connecting(rank& from, rank& to) {
    uct_ep_h ep = from.connect(to);
    if (is("xrc_mlx4")) {
        start_joining(ep);
    }
    return ep;
}

uct_ep_h cluster::connect(rank& from, rank& to) {
    uct_ep_h ep = begin_connecting(from, to);
    EXPECT_TRUE(run_until([&] { return from.is_flushed(); }));
    settle();
    return ep;
}

bool cluster::turn() {
    unsigned work = mlx4sim_step();
    for (const rank& each : ranks_) {
        if (each.doing == rank::activity::running) {
            const size_t before = each.deliveries;
            const unsigned events = each.progress();
            EXPECT_TRUE(events > 0 || each.deliveries == before)
                << "progress delivered a message and returned 0";
            work += events;
        }
        if (each.doing != rank::activity::stopped && async_mode_ == UCS_ASYNC_MODE_POLL) {
            each.run_async_handlers();
        }
    }
    return work > 0;
}

void cluster::settle() {
    // A stopped receiver makes the adapter retry for ever.
    for (int quiet = 0, retries = 10; quiet < 3;) {
        quiet = turn() ? 0 : quiet + 1;
        if (quiet == 1 && retries-- > 0) {
            mlx4sim_advance(std::chrono::nanoseconds(200us).count());
        }
    }
}

bool cluster::run_until(const condition& done, milliseconds limit) {
    for (milliseconds passed{0}; !done(); passed += 1ms) {
        if (passed == limit) {
            return false;
        }
        if (async_mode_ != UCS_ASYNC_MODE_POLL) {
            if (!turn()) {
                std::this_thread::sleep_for(1ms);
            }
        } else {
            turn();
            test_time += 1ms;
            mlx4sim_advance(std::chrono::nanoseconds(1ms).count());
        }
    }
    return true;
}

void cluster::run_for(milliseconds time) {
    EXPECT_FALSE(run_until([] { return false; }, time));
}

ucs_status_t cluster::retry(const operation& attempt) {
    ucs_status_t status = UCS_OK;
    EXPECT_TRUE(run_until([&] { return (status = attempt()) != UCS_ERR_NO_RESOURCE; }));
    return status;
}

ucs_status_t cluster::flush(uct_ep_h ep) {
    completion done;
    const ucs_status_t status = retry([&] { return uct_ep_flush(ep, 0, &done); });
    if (status != UCS_INPROGRESS) {
        return status;
    }
    EXPECT_TRUE(run_until([&] { return done.calls > 0; }));
    return done.status;
}

std::vector<bytes> cluster::stream(uct_ep_h ep, unsigned count, size_t length) {
    constexpr size_t short_everywhere = 64;
    std::vector<bytes> sent;
    while (sent.size() < count && !HasFailure()) {
        const bytes& message = sent.emplace_back(pattern(next_message_++, length));
        EXPECT_EQ(retry([&] {
                      return length <= short_everywhere ? send_short(ep, message)
                                                        : send_packed(ep, message);
                  }),
                  UCS_OK);
    }
    return sent;
}

} // namespace uct_test
