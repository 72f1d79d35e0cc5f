// SPDX-License-Identifier: BSD-3-Clause
// What a rank's CPU does while it is being counted. callgrind counts the instructions and the
// system calls, and ./dev bench leaves out those of the program itself.
#pragma once

#include <valgrind/callgrind.h>

#include <cstring>
#include <utility>

namespace bench {

struct host_tally {
    // Returns whether it was being counted.
    static bool count_this_thread(bool on) {
        if (on != is_counting) {
            CALLGRIND_TOGGLE_COLLECT;
        }
        return std::exchange(is_counting, on);
    }

    static inline thread_local bool is_counting = false;
    long copied_bytes = 0;
    long wake_ups = 0; // of UCX's asynchronous thread
};

inline host_tally host;

} // namespace bench

// Comes before the C library's. Copies of payload are counted in bytes and not in instructions,
// which would depend on the CPU.
// NOLINTNEXTLINE(misc-definitions-in-headers)
extern "C" void* memcpy(void* to, const void* from, size_t length) noexcept {
    constexpr size_t longest_header = 128;
    static void* (*volatile const copy)(void*, const void*, size_t) = std::memmove;
    if (!bench::host_tally::is_counting || length <= longest_header) {
        return copy(to, from, length);
    }
    bench::host.copied_bytes += static_cast<long>(length);
    CALLGRIND_TOGGLE_COLLECT;
    copy(to, from, length);
    CALLGRIND_TOGGLE_COLLECT;
    return to;
}
