// SPDX-License-Identifier: BSD-3-Clause
// Measures cells of the scorecard in a job that runs in lockstep. A cell is a line of
// FOLDER/cells, NAME PATTERN BYTES WARM_UP_STEPS STEPS PAUSES. The job has one of two
// methods: "price" reads the adapters' counters, which needs trapped doorbells, and "count" has
// callgrind count rank 0, which needs them to be plain memory.
#pragma once

#include "bench/adapter.h"
#include "bench/lockstep.h"

#include <algorithm>
#include <fstream>
#include <span>
#include <sstream>
#include <vector>

namespace bench {

struct pattern {
    std::string_view name;
    // `origin` is the rank that sends, or the root. Patterns without roles ignore it.
    void (*step)(int bytes, int origin);
    bool has_roles;
};

// Changes with each step, so that no check can pass on old data.
inline unsigned serial = 0;

inline void stamp(unsigned char* message, int bytes, int sender) {
    message[0] = message[bytes - 1] = static_cast<unsigned char>(serial * 7 + sender);
}

inline void check_stamp(const unsigned char* message, int bytes, int sender) {
    const auto wanted = static_cast<unsigned char>(serial * 7 + sender);
    if (message[0] != wanted || message[bytes - 1] != wanted) {
        fail("wrong data from rank " + std::to_string(sender));
    }
}

// What the adapters count: for most counters the sum, and for busy times the busiest node's.
class adapter_tally {
public:
    void clear() { *this = {}; }
    void start() {
        add(-1);
        posters_since_last_look();
    }
    void stop() { add(1); }
    void after_round() { batches_ += posters_since_last_look(); }

    void print(const std::string& cell) const {
        for (const auto& [counter, by_node] : sums_) {
            const bool is_busy_time =
                counter == "adapter_ns" || counter == "pcie_ns" || counter == "link_ns";
            int64_t all = 0;
            for (const int64_t value : by_node) {
                all = is_busy_time ? std::max(all, value) : all + value;
            }
            print_result(cell, counter, static_cast<double>(all));
        }
        print_result(cell, "batches", static_cast<double>(batches_));
    }

private:
    void add(int sign) {
        for (const char* counter :
             {"rc_wqes", "xrc_wqes", "ud_wqes", "cqes", "all_dma_reads", "mmio_bytes", "rnr_naks",
              "commands", "firmware_commands", "registrations", "registered_bytes", "pinned_bytes",
              "flight_ns", "critical_path_ns", "adapter_ns", "pcie_ns", "link_ns"}) {
            std::vector<int64_t>& by_node = sums_[counter];
            by_node.resize(ranks);
            for (int node = 0; node < ranks; ++node) {
                by_node[node] += sign * mlx4sim_counter(counter, node);
            }
        }
    }

    int posters_since_last_look() {
        int posters = 0;
        flights_.resize(ranks);
        for (int node = 0; node < ranks; ++node) {
            const int64_t flight = mlx4sim_counter("flight_ns", node);
            posters += std::exchange(flights_[node], flight) != flight ? 1 : 0;
        }
        return posters;
    }

    std::map<std::string, std::vector<int64_t>> sums_;
    std::vector<int64_t> flights_;
    long batches_ = 0; // what one node posts in one round is a batch
};

inline adapter_tally adapters; // the last rank's is the one that counts

inline void print_adapters(const std::string& cell) {
    if (rank == ranks - 1) {
        adapters.print(cell);
        std::fflush(stdout);
    }
}

class cell {
public:
    cell(const std::string& words, std::span<const pattern> known) {
        std::string wanted;
        std::istringstream(words) >> name_ >> wanted >> bytes_ >> warm_up_steps_ >> steps_ >>
            has_pauses_;
        const auto found = std::ranges::find(known, wanted, &pattern::name);
        if (found == known.end() || steps_ <= 0) {
            fail("'" + words + "' is no cell");
        }
        pattern_ = *found;
    }

    void price() const {
        in_steady_state(0, [this] {
            adapters.clear();
            job.meet(lockstep::order::start_tally);
            run(0, steps_, has_pauses_);
            job.meet(lockstep::order::stop_tally);
        });
        print_adapters(name_);
    }

    // Rank 0 is the origin in the first role, and a target in the second.
    void count() const {
        for (int origin = 0; origin < (pattern_.has_roles ? 2 : 1); ++origin) {
            in_steady_state(origin, [&] {
                host = {};
                polls::idle.clear();
                CALLGRIND_ZERO_STATS;
                host.count_this_thread(rank == 0);
                run(origin, steps_, has_pauses_);
                host.count_this_thread(false);
            });
            if (rank == 0) {
                print_role(name_ + "." + std::to_string(origin));
            }
        }
    }

private:
    // A verbs command is most likely for a pool that grows, or for a new eager ring. That happens
    // once, so the steps are then measured again.
    void in_steady_state(int origin, const auto& measure) const {
        constexpr int most_attempts = 2;
        run(origin, warm_up_steps_, false);
        for (int attempt = 0; attempt < most_attempts; ++attempt) {
            const int64_t commands = job.commands();
            measure();
            if (job.commands() == commands) {
                break;
            }
        }
    }

    void run(int origin, int steps, bool has_pauses) const {
        for (int step = 0; step < steps; ++step) {
            if (has_pauses) {
                job.meet(lockstep::order::compute);
            }
            ++serial;
            pattern_.step(bytes_, origin);
        }
        job.meet();
    }

    static void print_role(const std::string& role) {
        const std::string idle = role + ".idle";
        CALLGRIND_DUMP_STATS_AT(role.c_str());
        polls::repeat_the_idle();
        CALLGRIND_DUMP_STATS_AT(idle.c_str());
        print_result(role, "copied_bytes", static_cast<double>(host.copied_bytes));
        print_result(role, "wake_ups", static_cast<double>(host.wake_ups));
        std::fflush(stdout);
    }

    std::string name_;
    pattern pattern_{};
    int bytes_ = 0, warm_up_steps_ = 0, steps_ = 0;
    bool has_pauses_ = false;
};

inline std::vector<std::string> cells_in(const std::string& folder) {
    std::vector<std::string> lines;
    std::ifstream file(folder + "/cells");
    for (std::string line; std::getline(file, line);) {
        lines.push_back(line);
    }
    return lines;
}

inline void measure_cells(std::string_view method, std::span<const std::string> cells,
                          std::span<const pattern> known) {
    CALLGRIND_START_INSTRUMENTATION;
    job.begin({[] { adapters.start(); }, [] { adapters.stop(); }, [] { adapters.after_round(); }});
    for (const std::string& words : cells) {
        const cell each(words, known);
        method == "price" ? each.price() : each.count();
    }
    CALLGRIND_STOP_INSTRUMENTATION;
    job.end();
}

} // namespace bench
