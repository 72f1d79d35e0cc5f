// SPDX-License-Identifier: BSD-3-Clause
// Runs an MPI or OpenSHMEM job in rounds, so that it repeats exactly and no rank spins. In a round,
// each rank that has news runs until it finds nothing to do, and then the adapters run all that was
// posted. UCX's asynchronous thread runs only when its rank lends it the turn. Each rank must have
// a node to itself. This file defines functions that come before the libraries' own, so a program
// includes it once and is linked with -rdynamic.
#pragma once

#include "bench/host_tally.h"
#include "bench/stopped_clock.h"
#include "sim/mlx4sim.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <poll.h>
#include <semaphore.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdio>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <thread>

namespace bench {

using namespace std::chrono_literals;

inline int rank, ranks;

[[noreturn]] inline void fail(const std::string& why) {
    std::fprintf(stderr, "rank %d: %s\n", rank, why.c_str());
    std::_Exit(EXIT_FAILURE);
}

// The function that one of ours comes before. Open MPI loads some libraries out of dlsym's sight.
template <class Function>
Function* original(const char* name, const char* library = nullptr) {
    void* scope = library != nullptr ? dlopen(library, RTLD_NOW | RTLD_NOLOAD) : RTLD_NEXT;
    return reinterpret_cast<Function*>(dlsym(scope, name));
}

extern "C" int opal_progress();

// Between threads, or between processes if it lies in memory that they share.
class semaphore {
public:
    semaphore() { sem_init(&count_, 1, 0); }
    void release() { sem_post(&count_); }
    void acquire() {
        while (sem_wait(&count_) != 0) {
        }
    }

private:
    sem_t count_;
};

// UCX's asynchronous thread, which can be parked in epoll_wait.
class async_thread {
public:
    void park() {
        is_wanted_ = true;
        if (exists_) {
            parked_.acquire();
        }
    }

    void release() {
        is_wanted_ = false;
        woken_.release();
    }

    bool has_events() const {
        pollfd events{.fd = fd_, .events = POLLIN, .revents = 0};
        return exists_ && poll(&events, 1, 0) > 0;
    }

    // Lets it handle its events, and its timers if they are due.
    void run_once(bool is_counted) {
        if (exists_) {
            is_counted_ = is_counted;
            host.wake_ups += is_counted ? 1 : 0;
            woken_.release();
            parked_.acquire();
        }
    }

    // Called by that thread. Returns the time-out with which it may go on.
    int before_waiting(int fd, int timeout_ms) {
        constexpr int longest_wait_ms = 10; // so that it soon sees that it is wanted
        host.count_this_thread(false);
        has_the_turn = false;
        fd_ = fd;
        exists_ = true;
        if (!is_wanted_) {
            return timeout_ms < 0 ? longest_wait_ms : std::min(timeout_ms, longest_wait_ms);
        }
        parked_.release();
        woken_.acquire();
        has_the_turn = is_wanted_;
        host.count_this_thread(std::exchange(is_counted_, false));
        return 0;
    }

    static inline thread_local bool has_the_turn = false;

private:
    std::atomic<bool> exists_ = false, is_wanted_ = false;
    std::atomic<int> fd_ = -1;
    bool is_counted_ = false;
    semaphore parked_, woken_;
};

class lockstep {
public:
    // What the conductor does once all ranks have come to a meeting.
    enum class order : uint8_t { go_on, start_tally, stop_tally, compute, end };

    // Sums what the adapters do. Its calls come from the conductor, a thread of the last rank.
    struct observer {
        std::function<void()> start, stop, after_round;
    };

    void open(const std::string& folder) {
        const int file = ::open((folder + "/board").c_str(), O_RDWR | O_CREAT, S_IRUSR | S_IWUSR);
        if (file < 0 || ftruncate(file, sizeof(board)) != 0 || ranks > most_ranks) {
            fail("cannot share a file in " + folder + " among the ranks");
        }
        board_ = static_cast<board*>(
            mmap(nullptr, sizeof(board), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0));
        std::construct_at(&board_->seats[rank]);
    }

    // Lets wire-up end, while the ranks still run freely.
    void settle() {
        for (int nap = 0; nap < 3; ++nap) {
            std::this_thread::sleep_for(20ms);
            meet();
        }
    }

    // From here on, the ranks take turns.
    void begin(observer adapters) {
        settle();
        // Open MPI would poll its sockets whenever 10 ms have passed. openib needs that to connect.
        original<void(int)>("opal_progress_set_event_poll_rate")(INT32_MAX);
        async.park();
        clock_start_ = stopped_clock::at.emplace(std::chrono::steady_clock::now());
        ++board_->seated;
        if (rank == ranks - 1) {
            adapters_ = std::move(adapters);
            conductor_ = std::thread([this] { conduct(); });
        }
        await_turn();
        is_on = true;
    }

    void end() {
        meet(order::end);
        is_on = false;
        stopped_clock::at.reset();
        async.release();
        if (conductor_.joinable()) {
            conductor_.join();
        }
    }

    // A barrier that sends nothing, in which the rank goes on serving its peers.
    void meet(order next = order::go_on) {
        board_->next = next;
        ++meetings_;
        if (++board_->arrivals == meetings_ * ranks && !is_on) {
            board_->meetings_over = meetings_;
        }
        while (board_->meetings_over < meetings_) {
            opal_progress();
            if (!is_on) {
                std::this_thread::sleep_for(1ms);
            }
        }
    }

    // The verbs commands of all nodes, up to the latest meeting.
    int64_t commands() const { return board_->commands; }

    // The rank has polled and found nothing. A thread takes a few rounds to wake, and its work is
    // counted only if the job has to wait for it.
    void on_idle() {
        constexpr int turns_to_wake = 3;
        const bool was_counting = host.count_this_thread(false);
        turns_with_events_ = async.has_events() ? turns_with_events_ + 1 : 0;
        if (turns_with_events_ > (board_->is_stuck ? 0 : turns_to_wake)) {
            turns_with_events_ = 0;
            async.run_once(was_counting && board_->is_stuck);
        } else {
            board_->seats[rank].turn_over.release();
            await_turn();
        }
        host.count_this_thread(was_counting);
    }

    static inline thread_local bool is_on = false;
    async_thread async;

private:
    static constexpr int most_ranks = 64;
    static constexpr std::chrono::nanoseconds round_time = 2us, tick = 10ms, pause = 300ms;

    struct seat {
        semaphore turn, turn_over;
    };

    struct board {
        std::atomic<long> seated, arrivals, meetings_over;
        std::atomic<order> next;
        std::chrono::nanoseconds time; // what our transports' clock has gained
        int64_t commands;
        bool is_stuck;
        bool is_computing; // a turn is only for the asynchronous thread
        std::array<seat, most_ranks> seats;
    };

    void await_turn() {
        for (seat& own = board_->seats[rank];; own.turn_over.release()) {
            own.turn.acquire();
            stopped_clock::at = clock_start_ + board_->time;
            if (!board_->is_computing) {
                return;
            }
            async.run_once(false);
        }
    }

    void give_turn(int to) {
        board_->seats[to].turn.release();
        board_->seats[to].turn_over.acquire();
    }

    // Real time must pass too, for UCX's timers.
    void let_time_pass(std::chrono::nanoseconds length) {
        board_->is_computing = true;
        for (; length > 0ns; length -= tick) {
            std::this_thread::sleep_for(tick);
            board_->time += tick;
            mlx4sim_advance(tick.count());
            do {
                for (int each = 0; each < ranks; ++each) {
                    give_turn(each);
                }
            } while (mlx4sim_step() != 0);
        }
        board_->is_computing = false;
    }

    // Returns false after the last meeting.
    bool close_meeting() {
        const order next = board_->next;
        if (is_tallying_ && next != order::go_on) {
            adapters_.stop();
        }
        if (next == order::compute) {
            let_time_pass(pause);
        }
        mlx4sim_advance(0); // all ranks leave at the same predicted time
        is_tallying_ = next == order::start_tally || (is_tallying_ && next != order::stop_tally);
        if (is_tallying_ && next != order::go_on) {
            adapters_.start();
        }
        board_->commands = mlx4sim_counter("commands", MLX4SIM_ALL);
        ++board_->meetings_over;
        return next != order::end;
    }

    void conduct() {
        // A rank may poll a few times without waiting for anything.
        constexpr int most_quiet_rounds = 256, most_ticks = 1000;
        while (board_->seated < ranks) {
            std::this_thread::sleep_for(1ms);
        }
        mlx4sim_hold();
        std::array<int64_t, most_ranks> news_seen{};
        for (int quiet_rounds = 1;;) {
            board_->is_stuck = quiet_rounds > 2;
            for (int each = 0; each < ranks; ++each) {
                const int64_t news = mlx4sim_counter("dma_writes", each) +
                                     mlx4sim_counter("completion_events", each);
                if (std::exchange(news_seen[each], news) != news || quiet_rounds != 0) {
                    give_turn(each);
                }
            }
            board_->time += round_time;
            quiet_rounds = mlx4sim_step() != 0 ? 0 : quiet_rounds + 1;
            if (is_tallying_ && quiet_rounds == 0) {
                adapters_.after_round();
            }
            if (quiet_rounds != 0 && board_->arrivals == (board_->meetings_over + 1) * ranks) {
                quiet_rounds = 1;
                if (!close_meeting()) {
                    break;
                }
            } else if (quiet_rounds > most_quiet_rounds + most_ticks) {
                fail("the job hangs");
            } else if (quiet_rounds > most_quiet_rounds) {
                if (is_tallying_) {
                    fail("the job waits for a timer, so its time cannot be predicted");
                }
                let_time_pass(tick);
            } else if (quiet_rounds > most_quiet_rounds / 2) {
                // For an RNR retry. It has no price, since a real receiver keeps up with a burst.
                mlx4sim_advance(tick.count());
            }
        }
        mlx4sim_resume();
        for (int each = 0; each < ranks; ++each) {
            board_->seats[each].turn.release();
        }
    }

    board* board_ = nullptr;
    long meetings_ = 0;
    int turns_with_events_ = 0;
    std::chrono::steady_clock::time_point clock_start_;
    std::thread conductor_;
    observer adapters_;
    bool is_tallying_ = false;
};

inline lockstep job;

// How Open MPI waits: by opal_progress, or on one of UCP's workers. A poll that finds nothing ends
// the rank's turn. It is noted, so that its cost can be taken out again.
struct polls {
    static inline auto* const opal = original<int()>("opal_progress");
    static inline unsigned (*ucp)(void*) = nullptr;
    static inline thread_local bool is_in_opal = false, found_nothing = false;
    static inline unsigned ucp_events = 0;
    static inline std::map<void*, long> idle; // by worker; null for opal_progress

    static void was_idle(void* worker) {
        const bool was_counting = host.count_this_thread(false);
        idle[worker] += was_counting ? 1 : 0;
        host.count_this_thread(was_counting);
        job.on_idle();
    }

    // Makes as many idle polls again, with nothing in between.
    static void repeat_the_idle() {
        is_in_opal = true;
        for (auto& [worker, left] : idle) {
            host.count_this_thread(true);
            for (; left > 0; --left) {
                worker != nullptr ? static_cast<void>(ucp(worker)) : static_cast<void>(opal());
            }
            host.count_this_thread(false);
        }
        is_in_opal = false;
    }
};

} // namespace bench

// NOLINTBEGIN(misc-definitions-in-headers)
extern "C" {

// Open MPI 4's returns nothing, and its callers ignore the result.
int opal_progress() {
    using bench::polls;
    if (!bench::lockstep::is_on || std::exchange(polls::is_in_opal, true)) {
        return polls::opal();
    }
    polls::found_nothing = false;
    polls::ucp_events = 0;
    const int events = polls::opal();
    polls::is_in_opal = false;
    if (polls::found_nothing && polls::ucp_events == 0) {
        polls::was_idle(nullptr);
    }
    return events;
}

// With mpi_yield_when_idle, this is how opal_progress says that it found nothing.
int sched_yield() noexcept {
    bench::polls::found_nothing = true;
    return bench::polls::is_in_opal ? 0 : static_cast<int>(syscall(SYS_sched_yield));
}

unsigned ucp_worker_progress(void* worker) {
    using bench::polls;
    if (polls::ucp == nullptr) {
        polls::ucp = bench::original<unsigned(void*)>("ucp_worker_progress", "libucp.so.0");
    }
    const unsigned events = polls::ucp(worker);
    polls::ucp_events += events;
    if (events == 0 && !polls::is_in_opal) {
        bench::lockstep::is_on ? polls::was_idle(worker) : static_cast<void>(sched_yield());
    }
    return events;
}

// A transport naps while it waits for a request to its own memory, which a held adapter would
// never run. The critical path has the price of that wait, and the nap is free.
int nanosleep(const timespec* length, timespec* left) {
    static auto* const real = bench::original<decltype(nanosleep)>("nanosleep");
    if (!bench::lockstep::is_on && !bench::async_thread::has_the_turn) {
        return real(length, left);
    }
    const bool was_counting = bench::host.count_this_thread(false);
    mlx4sim_step();
    bench::host.count_this_thread(was_counting);
    return 0;
}

int epoll_wait(int fd, epoll_event* events, int most, int timeout_ms) {
    static auto* const real = bench::original<decltype(epoll_wait)>("epoll_wait");
    static thread_local const bool is_ucx_thread = [](void* caller) {
        Dl_info library{};
        return gettid() != getpid() && dladdr(caller, &library) != 0 &&
               std::string_view(library.dli_fname).find("libucs.so") != std::string_view::npos;
    }(__builtin_return_address(0));
    return real(fd, events, most,
                is_ucx_thread ? bench::job.async.before_waiting(fd, timeout_ms) : timeout_ms);
}
}
// NOLINTEND(misc-definitions-in-headers)
