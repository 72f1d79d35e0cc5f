// SPDX-License-Identifier: BSD-3-Clause
// What the ranks of the random traffic test share outside the fabric: the plan that a seed draws,
// and a board on which they publish addresses, counts and what they are waiting for.
#pragma once

#include "tests/uct/ucp_side.h"

#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <random>

namespace random_traffic {

using std::chrono::steady_clock;
using ucp_test::check;

inline constexpr unsigned most_ranks = 5;
inline constexpr unsigned ranks_per_node = 2;
inline constexpr unsigned longest_chain = 4;
inline constexpr size_t longest_put = 20000;

class dice {
public:
    explicit dice(uint64_t seed) : engine_(seed) {}

    size_t below(size_t bound) { return engine_() % bound; }
    bool one_in(size_t count) { return below(count) == 0; }

private:
    std::mt19937_64 engine_;
};

// What a rank does when progress has found no work. No sleep has a time-out, so a lost wake-up
// is a hang.
enum class idling : uint8_t {
    polls,
    polls_with_a_second_thread,
    in_worker_wait,
    in_worker_wait_with_own_epoll,
    in_own_epoll,
};
inline constexpr std::array idling_names{
    "polls", "polls in two threads", "sleeps in ucp_worker_wait",
    "sleeps in ucp_worker_wait with its own epoll", "sleeps in its own epoll"};

struct plan {
    uint64_t seed = 0;
    bool kills = false;          // one rank, with UCP's error handling on
    bool threads = false;        // the ranks are threads of one process
    bool queued_atomics = false; // they are UCP's messages, which may wait for their sender
    bool over_ud = false;
    bool no_atomics = false;

    unsigned ranks() const { return 3 + seed % 3; }
    // From 1.16, UCP has no atomics on an endpoint that handles failures, over any transport.
    bool has_atomics() const {
        return !no_atomics && (!kills || UCP_API_VERSION < UCP_VERSION(1, 16));
    }
    // Otherwise all endpoints are connected at the start, and stay.
    bool closes() const { return seed % 2 == 0; }
    // Rank 0 never sleeps, and so keeps the others busy. Successive seeds turn the rest.
    idling way_of(unsigned rank) const {
        const auto way =
            static_cast<idling>(rank == 0 ? seed / 2 % 2 : (seed + rank) % idling_names.size());
        // That wait watches only the descriptors of active interfaces. So it misses wire-up, UCP's
        // keepalive timer, and a UD interface, which wakes its user by a callback.
        return way == idling::in_worker_wait_with_own_epoll && (closes() || kills || over_ud)
                   ? idling::in_worker_wait
                   : way;
    }
    // UCP joins the two endpoints of a pair, and closing one races with reopening the other.
    bool sends(unsigned from, unsigned to) const { return closes() ? from < to : from != to; }
};

// The memory that a rank lets the others write. A 32-bit word has an aligned 8 bytes to itself.
struct window {
    struct alignas(8) word32 {
        std::atomic<uint32_t> value;
    };
    // What one step of one sender's chain may change.
    struct place {
        word32 flag32;
        std::atomic<uint64_t> flag64;
        char data[longest_put];
    };

    word32 counter32; // these two are everybody's
    std::atomic<uint64_t> counter64;
    place places[most_ranks][longest_chain];
};

enum class phase : uint8_t { starting, published, ready, flushed, checked, disconnected, gone };
enum class event : uint8_t { message, chain, computation, fetch, sleep, close, death, failure };
inline constexpr std::array event_names{"messages", "chains", "computations", "fetches",
                                        "sleeps",   "closes", "deaths",       "failures"};

struct rank_entry {
    char address[4096];
    char key[512];
    std::atomic<phase> reached;
    std::atomic<bool> is_killed;
    std::atomic<bool> is_computing;

    std::atomic<const char*> waits_for; // null while it has no reason to expect anything
    std::atomic<unsigned> waits_on;
    std::atomic<steady_clock::time_point> waits_since;

    // Indexed by the sender.
    std::array<std::atomic<uint64_t>, most_ranks> sent, received, added32, added64;
};

struct board {
    std::atomic<bool> is_over;
    std::array<rank_entry, most_ranks> ranks;
    std::array<std::atomic<uint64_t>, event_names.size()> events;
    std::array<window, most_ranks> windows;

    void count(event what) { ++events.at(static_cast<size_t>(what)); }
    bool has_seen(event what) const { return events.at(static_cast<size_t>(what)) > 0; }
};

// The board is mapped twice. UCX is given the windows of `registered` alone, so that a race
// detector does not take a sender's look at a window for a race with UCP's copy into it.
struct shared_memory {
    shared_memory() {
        const int file = memfd_create("board", MFD_CLOEXEC);
        check(file >= 0 && ftruncate(file, sizeof(board)) == 0, "create the board");
        for (board** view : {&watched, &registered}) {
            void* pages = mmap(nullptr, sizeof(board), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
            check(pages != MAP_FAILED, "map the board");
            *view = static_cast<board*>(pages);
        }
        close(file);
    }

    board* watched = nullptr;
    board* registered = nullptr;
};

} // namespace random_traffic
