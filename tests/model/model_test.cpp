// SPDX-License-Identifier: BSD-3-Clause
// Runs seeds: MODEL_SEEDS of them from MODEL_SEED on, or as many as MODEL_SECONDS allow.
#include "tests/model/world.h"
#include "tests/open_descriptors.h"

#include <malloc.h>

#include <cinttypes>
#include <fstream>

namespace uct_test {
namespace {

uint64_t from_environment(const char* name, uint64_t otherwise) {
    const char* text = getenv(name);
    return text != nullptr ? std::stoull(text) : otherwise;
}

struct footprint {
    size_t heap_kib = mallinfo2().uordblks / 1024;
    size_t resident_kib = [] {
        size_t pages = 0;
        std::ifstream("/proc/self/statm") >> pages >> pages;
        return pages * getpagesize() / 1024;
    }();
    long descriptors = open_descriptors();
};

MLX4_ON_EVERY_TRANSPORT(model);

TEST_P(model, holds) {
    const uint64_t first = from_environment("MODEL_SEED", 1);
    const uint64_t count = from_environment("MODEL_SEEDS", getenv("MODEL_SEED") != nullptr ? 1 : 8);
    for (uint64_t seed = first; seed < first + count && !HasFailure(); ++seed) {
        run_seed(seed);
    }
}

TEST_P(model, replays_exactly) {
    const std::array digests{run_seed(1001), run_seed(1002), run_seed(1003)};
    EXPECT_NE(digests[0], digests[1]);
    EXPECT_EQ(run_seed(1003), digests[2]);
    EXPECT_EQ(run_seed(1002), digests[1]);
    EXPECT_EQ(run_seed(1001), digests[0]);
}

// Between seeds nothing is open, so whatever grows after the first tenth is a leak.
TEST_P(model, DISABLED_soaks_with_flat_memory) {
    constexpr int reports = 10;
    constexpr size_t heap_slack_kib = 256;
    constexpr size_t resident_slack_kib = 16384;
    const auto period = milliseconds(from_environment("MODEL_SECONDS", 10) * 1000) / reports;
    const uint64_t first = from_environment("MODEL_SEED", 1);
    uint64_t seed = first;
    std::vector<footprint> samples;
    samples.reserve(reports);
    auto due = std::chrono::steady_clock::now();
    while (samples.size() < reports && !HasFailure()) {
        for (due += period; std::chrono::steady_clock::now() < due && !HasFailure();) {
            run_seed(seed++);
        }
        malloc_trim(0);
        const footprint& now = samples.emplace_back();
        std::printf("%s: %" PRIu64 " seeds, heap %zu KiB, resident %zu KiB, %ld descriptors\n",
                    GetParam().c_str(), seed - first, now.heap_kib, now.resident_kib,
                    now.descriptors);
        std::fflush(stdout);
    }
    EXPECT_LE(samples.back().heap_kib, samples.front().heap_kib + heap_slack_kib);
    EXPECT_LE(samples.back().resident_kib, samples.front().resident_kib + resident_slack_kib);
    EXPECT_EQ(samples.back().descriptors, samples.front().descriptors);
}

} // namespace
} // namespace uct_test
