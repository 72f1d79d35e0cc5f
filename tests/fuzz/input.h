// SPDX-License-Identifier: BSD-3-Clause
// What the fuzz targets share: their input, and the interface under test.
#pragma once

#include "protocol/wire.h"
#include "tests/uct/rank.h"

#include <fuzzer/FuzzedDataProvider.h>

namespace uct_test::fuzz {

using input = FuzzedDataProvider;

inline constexpr unsigned most_steps = 64;

inline unsigned below(unsigned limit, input& from) {
    return from.ConsumeIntegralInRange(0U, limit - 1);
}

template <mlx4::wire_format T>
bytes to_bytes(const T& value) {
    return {reinterpret_cast<const char*>(&value), sizeof value};
}

template <mlx4::wire_format T>
T from_bytes(bytes content) {
    content.resize(sizeof(T));
    return *mlx4::read_wire<T>(std::as_bytes(std::span(content)));
}

// Replaces a few bytes. Starting from something valid gets past the first checks.
bytes damage(bytes content, input& from);

// Aborts, which is how libFuzzer learns of a failure.
void require(bool condition, const char* what);

// A new interface for each input, so that an input is all that is needed to repeat a failure.
class victim : public rank {
public:
    explicit victim(const std::string& transport);

    // Lets the adapter and the interface work, and `milliseconds` pass.
    void run(unsigned milliseconds = 0) const;
};

void addresses(input& from);
void remote_keys(input& from);
void ud_packets(input& from);
void xrc_control(input& from);
void remote_atomics(input& from);
void ring_contents(input& from);
void forged_requests(input& from);

} // namespace uct_test::fuzz
