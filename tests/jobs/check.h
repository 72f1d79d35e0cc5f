// SPDX-License-Identifier: BSD-3-Clause
// What the MPI and OpenSHMEM test programs share: data patterns, and a way to fail.
#pragma once

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <span>
#include <vector>

// The launcher ends the other ranks when one exits with an error.
#define CHECK_EQ(actual, expected) check_equal((actual), (expected), #actual, __FILE__, __LINE__)

inline void check_equal(long long actual, long long expected, const char* what, const char* file,
                        int line) {
    if (actual != expected) {
        std::fprintf(stderr, "%s:%d: %s is %#llx, not %#llx\n", file, line, what, actual, expected);
        std::_Exit(EXIT_FAILURE);
    }
}

using bytes = std::vector<uint8_t>;

// Has no short period, so a fragment in the wrong place shows.
inline uint8_t pattern_at(unsigned seed, size_t offset) {
    constexpr uint64_t golden_ratio = 0x9e3779b97f4a7c15;
    return ((offset + 1 + (uint64_t{seed} << 24)) * golden_ratio) >> 56;
}

inline void fill(std::span<uint8_t> data, unsigned seed) {
    for (size_t i = 0; i < data.size(); ++i) {
        data[i] = pattern_at(seed, i);
    }
}

inline bytes pattern(size_t size, unsigned seed) {
    bytes data(size);
    fill(data, seed);
    return data;
}

inline void verify(std::span<const uint8_t> data, unsigned seed) {
    for (size_t i = 0; i < data.size(); ++i) {
        if (data[i] != pattern_at(seed, i)) {
            std::fprintf(stderr, "byte %zu of %zu (pattern %u) is %#x, not %#x\n", i, data.size(),
                         seed, data[i], pattern_at(seed, i));
            std::_Exit(EXIT_FAILURE);
        }
    }
}

// Zero, and each power of two up to `largest` with the sizes on either side of it.
inline std::vector<int> sizes_up_to(int largest) {
    std::vector<int> sizes{0, 1, 2};
    for (int power = 4; power < largest; power *= 2) {
        sizes.insert(sizes.end(), {power - 1, power, power + 1});
    }
    sizes.push_back(largest);
    return sizes;
}
