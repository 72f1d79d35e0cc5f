// SPDX-License-Identifier: BSD-3-Clause
// libFuzzer's entry. FUZZ_TARGET names the target; the program runs under `mlx4sim run --stepped`.
#include "iface/clock.h"
#include "sim/mlx4sim.h"
#include "tests/fuzz/input.h"
#include "tests/model/lockstep.h"

#include <random>

namespace uct_test::fuzz {
namespace {

using namespace std::chrono_literals;

mlx4::duration time_now{1s};
std::mt19937_64 random_numbers; // NOLINT(cert-msc*): it is seeded for each input

// Keeps the memory domain open. Its self-test runs before the adapter is held.
const rank& host() {
    static const rank* const only = new rank("rc_mlx4", 0, {}, UCS_ASYNC_MODE_POLL);
    return *only;
}

auto chosen_target() {
    const std::map<std::string, void (*)(input&)> targets{{"addresses", addresses},
                                                          {"remote_keys", remote_keys},
                                                          {"ud_packets", ud_packets},
                                                          {"xrc_control", xrc_control},
                                                          {"remote_atomics", remote_atomics},
                                                          {"ring_contents", ring_contents},
                                                          {"forged_requests", forged_requests}};
    const char* name = getenv("FUZZ_TARGET");
    require(name != nullptr && targets.contains(name), "FUZZ_TARGET names no target");
    return targets.at(name);
}

// Messages are formatted, since they quote a peer's bytes, and then dropped.
ucs_log_func_rc_t swallow(const char*, unsigned, const char*, ucs_log_level_t,
                          const ucs_log_component_config_t*, const char* pattern,
                          va_list arguments) {
    std::vsnprintf(nullptr, 0, pattern, arguments);
    return UCS_LOG_FUNC_RC_STOP;
}

void set_up() {
    require(&mlx4sim_step != nullptr, "run this under mlx4sim");
    static const scoped_settings small_and_impatient({{"FAILURE", "warn"},
                                                      {"MLX4_RCACHE", "n"},
                                                      {"MLX4_CLOSE_TIMEOUT", "0"},
                                                      {"MLX4_EAGER_RING_SIZE", "8k"},
                                                      {"XRC_MLX4_RX_SMALL_QUEUE_LEN", "256"},
                                                      {"MLX4_CHANNEL_TIMEOUT", "1s"},
                                                      {"UD_TIMEOUT", "1s"},
                                                      {"RC_TIMEOUT", "1ms"},
                                                      {"RC_RNR_RETRY_COUNT", "1"},
                                                      {"RC_TX_CQ_LEN", "64"},
                                                      {"IB_SEG_SIZE", "2048"},
                                                      {"IB_TX_QUEUE_LEN", "64"},
                                                      {"IB_RX_QUEUE_LEN", "32"}});
    mlx4::protocol_clock = +[] { return time_now; };
    mlx4::protocol_random = +[]() -> uint64_t { return random_numbers(); };
    host();
    ucs_log_push_handler(swallow);
    mlx4sim_step();
}

auto adapter_objects() {
    return std::array{mlx4sim_counter("qps", MLX4SIM_ALL), mlx4sim_counter("cqs", MLX4SIM_ALL),
                      mlx4sim_counter("srqs", MLX4SIM_ALL), mlx4sim_counter("mrs", MLX4SIM_ALL)};
}

} // namespace

void require(bool condition, const char* what) {
    if (!condition) {
        std::fprintf(stderr, "fuzz: %s\n", what);
        std::abort();
    }
}

bytes damage(bytes content, input& from) {
    constexpr unsigned most_changes = 8;
    for (unsigned left = from.ConsumeIntegralInRange(0U, most_changes); left > 0; --left) {
        const auto where = from.ConsumeIntegralInRange<size_t>(0, content.size() - 1);
        content[where] = from.ConsumeIntegral<char>();
    }
    return content;
}

victim::victim(const std::string& transport) : rank(transport, host(), UCS_ASYNC_MODE_POLL) {
    on_message = [this](const bytes& message) {
        constexpr size_t largest_mtu = 4096;
        require(message.size() <= largest_mtu, "a message is longer than any buffer");
        keeps_messages = !message.empty() && message[0] == 'k';
    };
}

void victim::run(unsigned milliseconds) const {
    time_now += milliseconds * 1ms;
    mlx4sim_advance(std::chrono::nanoseconds(milliseconds * 1ms).count());
    if (milliseconds > 0) {
        run_async_handlers();
        lockstep::read_device_events();
    }
    mlx4sim_step();
    progress();
    mlx4sim_step();
}

} // namespace uct_test::fuzz

// NOLINTNEXTLINE(readability-identifier-naming,bugprone-exception-escape): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    using namespace uct_test::fuzz;
    static const auto target = (set_up(), chosen_target());
    static const auto at_rest = adapter_objects();
    random_numbers.seed(1); // NOLINT(cert-msc*)
    input from(data, size);
    target(from);
    std::array<char, 1024> report{};
    require(mlx4sim_take_violations(report.data(), report.size()) == 0, report.data());
    require(adapter_objects() == at_rest, "an object of the adapter's was leaked");
    return 0;
}
