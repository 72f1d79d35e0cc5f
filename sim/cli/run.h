// SPDX-License-Identifier: BSD-3-Clause
// `mlx4sim run` and `mlx4sim vm`: each makes a fabric, runs a command on it and removes it.
#pragma once

#include "sim/vm/soft_roce.h"

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace mlx4sim {

struct run_options {
    unsigned ranks_per_node = 1;
    bool stepped = false;
    bool jitter = false;
    uint64_t seed = 0;
    std::vector<std::string> settings;
    std::optional<std::string> stats_file;
    std::optional<std::string> trace_file;
    char** command = nullptr;

    // For a guest only.
    unsigned nodes = 1;
    std::optional<std::string> kernel, busybox;
    std::optional<unsigned> user;
    uint64_t hang_timeout = 120; // seconds
    std::optional<link_faults> soft_roce;
    unsigned cpus = 1;
};

// These return the exit status, and throw std::runtime_error if the run cannot be set up.
int run(const run_options& options);
int run_in_vm(const run_options& options);

} // namespace mlx4sim
