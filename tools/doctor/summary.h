// SPDX-License-Identifier: BSD-3-Clause
// uct-mlx4-doctor --summarize: one screen for the reports of a job's processes.
#pragma once

#include "tools/doctor/report.h"
#include "uct_mlx4/report/figures.h"

#include <set>

namespace doctor {

struct job_summary {
    size_t processes = 0;
    size_t hosts = 0;
    size_t unfinished = 0; // processes that still run, or died
    std::set<std::string> programs, versions;
    mlx4::report::process sum; // but its seconds and its peak of pinned memory are the highest
    report found;              // the outliers, and the advice
};

// Throws if the directory holds no report.
job_summary summarize(const std::string& directory);

void print(const job_summary& job);

} // namespace doctor
