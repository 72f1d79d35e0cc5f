// SPDX-License-Identifier: BSD-3-Clause
// Ranks in real processes or threads send each other random, checked traffic through UCP, while
// they sleep, compute, close endpoints and die. The first thread is the watchdog.
//
//   ucp_random_traffic SEED SECONDS PATIENCE [OPTION...]
//
// The options are kills, threads, queued-atomics, over-ud and no-atomics: see `plan`; and
// soft-roce, in that guest. A rank that waits for one thing for PATIENCE seconds hangs.
#include "sim/mlx4sim.h"
#include "tests/traffic/peer.h"
#include "uct_mlx4/component.h"

#include <sys/prctl.h>
#include <sys/wait.h>

#include <cinttypes>
#include <csignal>
#include <set>

namespace {

using namespace random_traffic;

// There the two devices stand for the nodes, and there is no emulator to ask.
bool on_soft_roce = false;

ucp_context_h context_on(unsigned node) {
    constexpr uint64_t memory = UCP_FEATURE_RMA | UCP_FEATURE_AMO32 | UCP_FEATURE_AMO64;
    if (on_soft_roce) {
        setenv("UCX_NET_DEVICES", node % 2 == 0 ? "rxe0:1" : "rxe1:1", 1);
    } else {
        mlx4sim_set_node(static_cast<int>(node));
    }
    return ucp_test::open_context(UCP_FEATURE_AM | UCP_FEATURE_WAKEUP | memory);
}

class rank {
public:
    rank(const plan& drawn, const shared_memory& memory, ucp_context_h context, unsigned number)
        : plan_(drawn), board_(*memory.watched), entry_(board_.ranks.at(number)), number_(number),
          dice_(drawn.seed * most_ranks + number), context_(context),
          worker_(context, drawn.way_of(number), board_, number), inbox_(worker_.handle(), entry_) {
        for (unsigned to = 0; to < drawn.ranks(); ++to) {
            if (drawn.sends(number, to)) {
                peers_.emplace_back(drawn, memory, worker_, dice_, number, to);
            }
        }
        publish(memory.registered->windows.at(number));
    }

    void run() {
        meet(phase::published);
        if (!plan_.closes()) {
            greet_all();
        }
        meet(phase::ready);
        worker_.begin();
        while (!board_.is_over) {
            step();
        }
        if (number_ == 0) {
            greet_all(); // which wakes those that sleep
        }
        for (peer& each : peers_) {
            each.flush();
        }
        worker_.end();
        meet(phase::flushed);
        check_totals();
        meet(phase::checked);
        for (peer& each : peers_) {
            each.disconnect();
        }
        meet(phase::disconnected);
        check(ucp_mem_unmap(context_, window_) == UCS_OK, "deregister the window");
    }

private:
    void publish(window& own) {
        auto [handle, key] = ucp_test::register_memory(context_, &own, sizeof own);
        check(key.size() <= sizeof entry_.key, "publish the window's key");
        window_ = handle;
        key.copy(entry_.key, key.size());
        size_t length = 0;
        ucp_address_t* address = nullptr;
        check(ucp_worker_get_address(worker_.handle(), &address, &length) == UCS_OK &&
                  length <= sizeof entry_.address,
              "get an address");
        std::memcpy(entry_.address, address, length);
        ucp_worker_release_address(worker_.handle(), address);
    }

    void greet_all() {
        for (peer& each : peers_) {
            if (each.connect()) {
                each.send_burst();
                each.flush();
            }
        }
    }

    void meet(phase next) {
        worker_.expect(nullptr, 0);
        entry_.reached = next;
        for (unsigned other = 0; other < plan_.ranks(); ++other) {
            const rank_entry& theirs = board_.ranks.at(other);
            // Whatever holds the other rank up, the watchdog learns it from that rank.
            worker_.poll_until(nullptr, other,
                               [&] { return theirs.reached >= next || theirs.is_killed; });
        }
    }

    void step() {
        const size_t choice = dice_.below(100);
        if (peers_.empty() || (number_ != 0 && choice < 15)) {
            const uint64_t before = inbox_.count();
            worker_.idle_until(nullptr, 0,
                               [&] { return inbox_.count() > before || board_.is_over; });
            return;
        }
        peer& target = peers_.at(dice_.below(peers_.size()));
        if (!target.connect() || choice < 20) {
            worker_.poll();
        } else if (choice < 22) { // long enough for timers to fire and for pollers to give up
            std::this_thread::sleep_for(dice_.below(dice_.one_in(8) ? 300 : 20) * 1ms);
        } else if (choice < 26 && plan_.closes()) {
            target.send_burst();
            target.disconnect();
        } else if (choice < 55) {
            target.post_chain_and_compute();
        } else if (choice < 80) {
            target.send_burst();
        } else {
            choice < 90 ? target.contend() : target.fetch();
        }
        worker_.expect("a call to return", 0);
    }

    // What a killed rank had posted may have arrived or not.
    void check_totals() {
        uint64_t least32 = 0, least64 = 0, most32 = 0, most64 = 0;
        for (unsigned from = 0; from < plan_.ranks(); ++from) {
            most32 += entry_.added32.at(from);
            most64 += entry_.added64.at(from);
            if (!board_.ranks.at(from).is_killed) {
                least32 += entry_.added32.at(from);
                least64 += entry_.added64.at(from);
                worker_.poll_until("flushed messages", from, [&] {
                    return entry_.received.at(from) == entry_.sent.at(from);
                });
            }
        }
        const window& own = board_.windows.at(number_);
        check(own.counter32.value >= least32 && own.counter32.value <= most32 &&
                  own.counter64 >= least64 && own.counter64 <= most64,
              "count each flushed atomic once");
    }

    const plan& plan_;
    board& board_;
    rank_entry& entry_;
    const unsigned number_;
    dice dice_;
    ucp_context_h context_;
    ucp_mem_h window_ = nullptr;
    worker worker_;
    inbox inbox_;
    std::deque<peer> peers_;
};

// Starts the ranks, ends the run, and fails it if a rank hangs or ends unasked.
class job {
public:
    job(const plan& drawn, steady_clock::duration patience) : plan_(drawn), patience_(patience) {
        // Threads share their node's context, as those of a hybrid program do.
        for (unsigned number = 0; number < plan_.ranks() && plan_.threads;
             number += ranks_per_node) {
            contexts_.push_back(context_on(number / ranks_per_node));
        }
        for (unsigned number = 0; number < plan_.ranks(); ++number) {
            plan_.threads ? start_thread(number) : start_process(number);
        }
    }

    void run(steady_clock::duration length) {
        watch_until([&] { return have_all_reached(phase::ready); });
        const auto start = steady_clock::now();
        if (plan_.kills) {
            dice luck(plan_.seed);
            const auto moment = start + length / 100 * (10 + luck.below(50));
            watch_until([&] { return steady_clock::now() > moment; });
            kill(1 + luck.below(plan_.ranks() - 1));
        }
        // On a busy machine it takes longer for each thing to happen once.
        watch_until([&] {
            const bool has_all =
                board_.has_seen(event::sleep) && board_.has_seen(event::computation);
            return steady_clock::now() > start + length + (has_all ? 0s : patience_);
        });
        for (rank_entry& entry : board_.ranks) {
            entry.waits_since = steady_clock::now();
        }
        board_.is_over = true;
        watch_until([&] { return have_all_reached(phase::gone) && processes_.empty(); });
        threads_.clear();
        std::ranges::for_each(contexts_, ucp_cleanup);
        for (size_t i = 0; i < event_names.size(); ++i) {
            std::printf("%s %" PRIu64 "\n", event_names.at(i), board_.events.at(i).load());
        }
    }

private:
    void start_thread(unsigned number) {
        threads_.emplace_back([this, number] {
            rank(plan_, memory_, contexts_.at(number / ranks_per_node), number).run();
            board_.ranks.at(number).reached = phase::gone;
        });
    }

    void start_process(unsigned number) {
        if (const pid_t child = fork(); child != 0) {
            check(child > 0, "start a rank");
            processes_[child] = number;
            return;
        }
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        ucp_context_h context = context_on(number / ranks_per_node);
        rank(plan_, memory_, context, number).run();
        ucp_cleanup(context);
        board_.ranks.at(number).reached = phase::gone;
        std::exit(EXIT_SUCCESS);
    }

    void kill(unsigned victim) {
        board_.ranks.at(victim).is_killed = true;
        board_.count(event::death);
        for (const auto& [process, number] : processes_) {
            check(number != victim ||
                      (on_soft_roce
                           ? ::kill(process, SIGKILL)
                           : mlx4sim_inject(("kill pid=" + std::to_string(process)).c_str())) == 0,
                  "kill a rank");
        }
    }

    bool have_all_reached(phase wanted) const {
        return std::all_of(
            &board_.ranks[0], &board_.ranks[0] + plan_.ranks(),
            [&](const rank_entry& each) { return each.reached >= wanted || each.is_killed; });
    }

    void watch_until(const std::function<bool()>& is_done) {
        for (; !is_done(); std::this_thread::sleep_for(10ms)) {
            int status = 0;
            if (const pid_t ended = waitpid(-1, &status, WNOHANG); processes_.contains(ended)) {
                const unsigned number = processes_.extract(ended).mapped();
                if (status != 0 && !board_.ranks.at(number).is_killed) {
                    fail(number, "has ended");
                }
            }
            for (unsigned number = 0; number < plan_.ranks(); ++number) {
                if (hangs(board_.ranks.at(number))) {
                    fail(number, "hangs");
                }
            }
        }
    }

    // A rank may wait for a message for as long as the run lasts, but must wake at its end.
    bool hangs(const rank_entry& entry) const {
        const bool expects =
            entry.waits_for != nullptr || (board_.is_over && entry.reached == phase::ready);
        return expects && !entry.is_killed && entry.reached != phase::gone &&
               steady_clock::now() - entry.waits_since.load() > patience_;
    }

    [[noreturn]] void fail(unsigned culprit, const char* how) const {
        std::fprintf(stderr, "seed %" PRIu64 ": rank %u %s\n", plan_.seed, culprit, how);
        for (unsigned number = 0; number < plan_.ranks(); ++number) {
            const rank_entry& entry = board_.ranks.at(number);
            std::fprintf(stderr, "  rank %u%s, which %s, ", number,
                         entry.is_killed ? " (killed)" : "",
                         idling_names.at(static_cast<size_t>(plan_.way_of(number))));
            if (const char* what = entry.waits_for) {
                std::fprintf(stderr, "waits for %s (rank %u)\n", what, entry.waits_on.load());
            } else {
                std::fprintf(stderr, "is idle\n");
            }
        }
        std::_Exit(EXIT_FAILURE);
    }

    const plan plan_;
    const steady_clock::duration patience_;
    const shared_memory memory_;
    board& board_ = *memory_.watched;
    std::vector<ucp_context_h> contexts_;
    std::vector<std::jthread> threads_;
    std::map<pid_t, unsigned> processes_;
};

} // namespace

int main(int count, char** arguments) {
#ifdef MLX4_LINKED_IN
    mlx4::register_component();
#endif
    check(count >= 4, "find SEED SECONDS PATIENCE");
    std::set<std::string> words(arguments + 4, arguments + count);
    on_soft_roce = words.erase("soft-roce") > 0;
    check(on_soft_roce || &mlx4sim_inject != nullptr, "find mlx4sim");
    const plan drawn{.seed = std::stoull(arguments[1]),
                     .kills = words.erase("kills") > 0,
                     .threads = words.erase("threads") > 0,
                     .queued_atomics = words.erase("queued-atomics") > 0,
                     .over_ud = words.erase("over-ud") > 0,
                     .no_atomics = words.erase("no-atomics") > 0};
    check(words.empty() && !(drawn.kills && drawn.threads), "understand the options");
    job(drawn, std::stoi(arguments[3]) * 1s).run(std::stoi(arguments[2]) * 1s);
}
