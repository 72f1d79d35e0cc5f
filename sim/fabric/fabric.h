// SPDX-License-Identifier: BSD-3-Clause
// The fabric: one file that every process of a run maps, under one lock.
#pragma once

#include "sim/fabric/contexts.h"
#include "sim/fabric/text.h"

#include <csignal>
#include <pthread.h>
#include <sys/types.h>
#include <utility>

namespace mlx4sim {

inline constexpr const char* directory_variable = "MLX4SIM_DIR";
inline constexpr uint32_t first_multicast_lid = 0xc000;
inline constexpr uint64_t microsecond = 1000;
inline constexpr uint64_t millisecond = 1000 * microsecond;
inline constexpr uint64_t core_clock_khz = 427'000;

// SplitMix64: its whole state is one word, and every seed is a good one.
struct random_stream {
    uint64_t state;

    uint64_t next() {
        uint64_t z = state += 0x9e3779b97f4a7c15;
        z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9;
        z = (z ^ (z >> 27)) * 0x94d049bb133111eb;
        return z ^ (z >> 31);
    }
    bool chance(double probability) {
        return probability > 0 && static_cast<double>(next() >> 11) * 0x1p-53 < probability;
    }
    void fill(void* data, size_t size);
};

// Counts down to an injected fault. `node` narrows it to one node unless it is negative.
struct countdown {
    uint64_t remaining;
    int node;

    bool strikes(uint32_t on_node) {
        return remaining != 0 && (node < 0 || node == static_cast<int>(on_node)) &&
               --remaining == 0;
    }
};

// Never constructed: it starts as a file of zeroes.
struct fabric {
    uint32_t core_clock[2]; // first, so that the page can be mapped as the adapter's clock
    uint64_t layout;        // tells a library from another build
    pthread_mutex_t mutex;
    pid_t supervisor;
    text directory;
    text trace_path;
    unsigned ranks_per_node;
    bool stepped, held, jitter;

    uint64_t now;          // the adapter's clock, as of the last time the lock was taken
    uint64_t clock_offset; // from the host's
    uint64_t progress;     // rises with everything that the adapters do
    random_stream choices, junk;

    countdown drop_datagram;
    countdown fail_command;
    int failing_command; // negative: any
    int failure_errno;

    uint64_t open_violations;
    text first_violation;
    counters counted;
    critical_path path;

    uint64_t earliest_wake;
    uint32_t waiting_count;
    uint32_t waiting[qp_table_size]; // slots of the QPs that have work to come back to
    bool is_waiting[qp_table_size];

    ref<port> port_by_lid[first_multicast_lid];
    node nodes[max_nodes];
    adapter adapters[max_nodes * max_adapters];

    table<address_space, 1U << 12> address_spaces;
    table<uar, 1U << 13> uars;
    table<memory_key, key_table_size> keys;
    table<cq, 1U << 16> cqs;
    table<srq, 1U << 14> srqs;
    table<qp, qp_table_size> qps;
    table<steering_rule, 1U << 14> steering;
    table<work, 1U << 20> works;
    table<delayed_datagram, 1U << 8> delayed;

    uint8_t bounce[256 * 1024]; // payloads pass through here on their way between processes

    alignas(uint64_t) std::byte front_end_state[size_t{160} << 20U]; // the card never looks here
};
static_assert(std::in_range<uint32_t>(sizeof(fabric)), "a ref holds a 32-bit offset");

inline fabric& shared() {
    return *reinterpret_cast<fabric*>(shared_base);
}
inline uint64_t now() {
    return shared().now;
}
inline uint64_t core_clock_cycles() {
    return now() / microsecond * core_clock_khz / 1000;
}

// Makes a fabric in an empty directory; given null, in this process's memory alone. Returns what
// went wrong, or nothing.
text create_fabric(const char* directory);

// Maps the fabric of the run that this process is part of. False if there is none.
bool attach_fabric();

// The node that MLX4SIM_NODE or the launcher's rank puts this process on; negative if invalid.
int node_from_environment();

// Holds the fabric's lock with all signals blocked, so that no handler can run into it.
class fabric_lock {
public:
    enum class mode : uint8_t { wait, in_signal_handler, give_up_soon };

    explicit fabric_lock(mode how = mode::wait);
    ~fabric_lock();
    fabric_lock(const fabric_lock&) = delete;
    fabric_lock& operator=(const fabric_lock&) = delete;

    bool held() const { return held_; }

private:
    mode how_;
    bool held_ = false;
    uint64_t old_mask_ = 0;
};

void count(adapter& card, counter which, int64_t amount = 1);
void count(port& via, counter which, int64_t amount = 1);

} // namespace mlx4sim
