// SPDX-License-Identifier: BSD-3-Clause
// One measuring method for one transport. ./dev bench runs this under mlx4sim.
#include "bench/async_pause.h"
#include "bench/commands.h"
#include "bench/footprint.h"
#include "bench/rows.h"
#include "bench/stopped_clock.h"
#include "sim/mlx4sim.h"

#include <benchmark/benchmark.h>

#include <algorithm>
#include <cstdio>
#include <optional>
#include <stdexcept>
#include <thread>
#include <utility>

namespace {

using namespace bench;
using words = std::span<char*>;

constexpr const char* usage =
    "usage: mlx4sim run [--stepped] -- uct_bench METHOD TRANSPORT ...\n"
    "  count TRANSPORT ROW...       instructions; stepped, under callgrind\n"
    "  time TRANSPORT ROW...        host nanoseconds; stepped\n"
    "  bus TRANSPORT ROW...         the adapter's counters; not stepped\n"
    "  footprint TRANSPORT NODES RANKS_PER_NODE\n"
    "  commands TRANSPORT NODES RANKS_PER_NODE\n";

const row& row_named(const std::string& name) {
    const auto rows = all_rows();
    const auto found =
        std::find_if(rows.begin(), rows.end(), [&](const row& r) { return r.name == name; });
    if (found == rows.end()) {
        throw std::runtime_error("no row is called " + name);
    }
    return *found;
}

// Calls `method` for each named row that the transport can do, on a rig of its own. Only rows
// with many endpoints share one, since it takes long to build.
void for_each_row(const std::string& transport, words names, void (*method)(const row&, rig&)) {
    std::optional<rig> r;
    for (int endpoints = 0; const char* name : names) {
        const row& chosen = row_named(name);
        if (std::exchange(endpoints, chosen.endpoints) != chosen.endpoints ||
            endpoints < many_endpoints) {
            r.reset();
            r.emplace(transport, endpoints, chosen.may_use_rings);
        }
        if ((r->sender.attr.cap.flags & chosen.needs) == chosen.needs) {
            method(chosen, *r);
        }
    }
}

meter repeat(const row& chosen, rig& r) {
    meter m;
    for (int i = 0; i < chosen.iterations; ++i) {
        chosen.iteration(r, m);
    }
    return m;
}

// The naps let UCX's asynchronous thread finish the handshakes, and then the offer or recall of
// eager rings. A dozen recalls take it several round trips, and a lost one a tick of its timer.
void warm_up(const row& chosen, rig& r) {
    using namespace std::chrono_literals;
    std::this_thread::sleep_for(chosen.endpoints > 1 ? 400ms : 20ms);
    if (chosen.prepare != nullptr) {
        chosen.prepare(r);
    }
    repeat(chosen, r);
    for (int naps = chosen.prepare != nullptr ? 25 : 1; naps > 0; --naps) {
        std::this_thread::sleep_for(20ms);
        r.settle();
    }
}

void count_row(const row& chosen, rig& r) {
    warm_up(chosen, r);
    const async_pause pause;
    std::optional<stopped_clock> stopped;
    if ((r.sender.attr.cap.flags & UCT_IFACE_FLAG_GET_ZCOPY) != 0) { // UD works by its timers
        stopped.emplace();
    }
    // A row that is not prepared earns its ring in the first warm-up, and needs one more with it.
    const bool is_warm = chosen.prepare != nullptr;
    count_instructions(
        chosen.name, chosen.iterations, [&](meter& m) { chosen.iteration(r, m); }, is_warm);
}

void print_bus_work(const row& chosen, rig& r) {
    warm_up(chosen, r);
    const adapter_work work;
    work.print(chosen.name, repeat(chosen, r).operations);
}

// An iteration's time is that of one operation, less the clock's own cost.
void time_row(benchmark::State& state, const std::string& transport, const row* chosen) {
    using seconds = std::chrono::duration<double>;
    rig r(transport, chosen->endpoints, chosen->may_use_rings);
    warm_up(*chosen, r);
    for ([[maybe_unused]] const auto iteration : state) {
        const meter empty = repeat(row_named("nothing"), r);
        const meter m = repeat(*chosen, r);
        const seconds net =
            seconds(m.elapsed) - seconds(empty.elapsed) * m.brackets / empty.brackets;
        state.SetIterationTime(net.count() / static_cast<double>(m.operations));
    }
}

void time_rows(const std::string& transport, words names) {
    constexpr int iterations = 4, repetitions = 15;
    for (const char* name : names) {
        benchmark::RegisterBenchmark(name, time_row, transport, &row_named(name))
            ->UseManualTime()
            ->Iterations(iterations)
            ->Repetitions(repetitions)
            ->ReportAggregatesOnly();
    }
    benchmark::RunSpecifiedBenchmarks();
}

bool run(const std::string& method, const std::string& transport, words rest) {
    if (method == "count") {
        for_each_row(transport, rest, count_row);
    } else if (method == "bus") {
        for_each_row(transport, rest, print_bus_work);
    } else if (method == "time") {
        time_rows(transport, rest);
    } else if (method == "footprint" && rest.size() == 2) {
        const footprint f = all_to_all_footprint(transport, std::stoi(rest[0]), std::stoi(rest[1]));
        print_result("rank", "qps", f.qps);
        print_result("rank", "pinned_bytes", f.pinned_bytes);
        print_result("rank", "heap_bytes", f.heap_bytes);
    } else if (method == "commands" && rest.size() == 2) {
        print_result("rank", "commands",
                     commands_of_a_rank(transport, std::stoi(rest[0]), std::stoi(rest[1])));
    } else {
        return false;
    }
    return true;
}

} // namespace

int main(int argc, char** argv) try {
    benchmark::Initialize(&argc, argv);
    if (mlx4sim_step == nullptr || argc < 4 || !run(argv[1], argv[2], words(argv + 3, argc - 3))) {
        std::fputs(usage, stderr);
        return 2;
    }
    return 0;
} catch (const std::exception& error) {
    std::fprintf(stderr, "uct_bench: %s\n", error.what());
    return 1;
}
