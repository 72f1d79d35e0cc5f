// SPDX-License-Identifier: BSD-3-Clause
// Adds up the reports, and compares each host with the median one.
#include "tools/doctor/summary.h"

#include "tools/doctor/json.h"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <set>
#include <sstream>

namespace doctor {
namespace {

using mlx4::report::describe_bytes;
using mlx4::report::figure;
using mlx4::report::process;

std::vector<process> read_reports(const std::string& directory, report& found) {
    std::vector<process> reports;
    std::vector<std::string> unreadable;
    std::error_code failure;
    for (const auto& file : std::filesystem::directory_iterator(directory, failure)) {
        if (file.path().extension() != ".json") {
            continue;
        }
        std::ostringstream text;
        text << std::ifstream(file.path()).rdbuf();
        try {
            reports.push_back(process_from_json(text.str()));
        } catch (const std::exception&) {
            unreadable.push_back(file.path().filename());
        }
    }
    if (failure) {
        mlx4::fail(failure.value(), "cannot read %s: %s", directory.c_str(),
                   failure.message().c_str());
    }
    if (reports.empty()) {
        mlx4::fail(ENOENT, "%s holds no report: run the job with UCX_MLX4_REPORT=%s",
                   directory.c_str(), directory.c_str());
    }
    if (!unreadable.empty()) {
        found.add(level::warning, "job", "left out, as they are no reports: " + listed(unreadable));
    }
    return reports;
}

void check_attendance(const std::vector<process>& reports, report& found) {
    std::set<std::string> jobs;
    std::set<int> ranks;
    for (const process& one : reports) {
        jobs.insert(one.job);
        ranks.insert(one.rank);
    }
    std::vector<std::string> missing;
    for (int rank = 0; rank < reports.front().ranks; ++rank) {
        if (!ranks.contains(rank)) {
            missing.push_back(std::to_string(rank));
        }
    }
    if (jobs.size() > 1) {
        found.add(level::note, "job", format("these are the reports of %zu launches", jobs.size()),
                  "give each its own directory to see it alone");
    } else if (!missing.empty()) {
        found.add(level::warning, "job", "there is no report from rank " + listed(missing),
                  "it has not started UCX, or ran without uct-mlx4, or does not share this "
                  "directory");
    }
}

struct host_figures {
    size_t processes = 0;
    mlx4::report::figures sum;
    uint64_t pinned_bytes = 0;
    uint64_t refused_registrations = 0;
};

struct measure {
    const char* name;
    level severity;
    uint64_t least; // for a process, below which a host is no outlier whatever the others have
    uint64_t (*of)(const host_figures&);
    bool in_bytes = false;
};

template <figure which>
uint64_t sum_of(const host_figures& host) {
    return host.sum[which];
}

constexpr measure measures[] = {
    {"packets resent", level::warning, 20, sum_of<figure::packets_resent>},
    {"packets lost", level::warning, 10, sum_of<figure::packets_lost>},
    {"port events", level::warning, 0, sum_of<figure::port_events>},
    {"failed connections", level::warning, 0, sum_of<figure::endpoint_failures>},
    {"refused registrations", level::warning, 0,
     [](const host_figures& host) { return host.refused_registrations; }},
    {"waits", level::note, 100, [](const host_figures& host) { return host.sum.waits(); }},
    {"messages received", level::note, 1000, sum_of<figure::messages_received>},
    {"pinned memory", level::note, 64 << 20,
     [](const host_figures& host) { return host.pinned_bytes; }, true}};

// Hosts are compared by their figures for a process, since they may run different numbers.
void name_outliers(const std::map<std::string, host_figures>& hosts, const measure& what,
                   report& found) {
    constexpr double factor = 4;
    std::vector<std::pair<double, std::string>> ranking;
    ranking.reserve(hosts.size());
    for (const auto& [name, host] : hosts) {
        ranking.emplace_back(static_cast<double>(what.of(host)) / host.processes, name);
    }
    std::ranges::sort(ranking, std::greater());
    const double median = ranking[ranking.size() / 2].first;
    const auto shown = [&](double amount) {
        return what.in_bytes ? describe_bytes(amount)
                             : format(amount < 10 ? "%.2g" : "%.0f", amount);
    };
    std::vector<std::string> outliers;
    for (const auto& [amount, name] : ranking) {
        if (amount > factor * median && amount >= what.least) {
            outliers.push_back(name + " (" + shown(amount) + ')');
        }
    }
    if (!outliers.empty()) {
        found.add(what.severity, "outliers",
                  format("%s for each process: %s; the median host has %s", what.name,
                         listed(outliers, 4).c_str(), shown(median).c_str()));
    }
}

} // namespace

job_summary summarize(const std::string& directory) {
    job_summary job;
    const std::vector<process> reports = read_reports(directory, job.found);
    check_attendance(reports, job.found);

    std::map<std::string, host_figures> hosts;
    for (const process& one : reports) {
        host_figures& host = hosts[one.host];
        ++host.processes;
        host.pinned_bytes += one.peak_pinned_bytes;
        host.refused_registrations += one.refused_registrations;
        for (const auto& [lane, counts] : one.lanes) {
            host.sum += counts;
            job.sum.lanes[lane] += counts;
        }
        job.sum.peak_pinned_bytes = std::max(job.sum.peak_pinned_bytes, one.peak_pinned_bytes);
        job.sum.refused_registrations += one.refused_registrations;
        job.sum.seconds = std::max(job.sum.seconds, one.seconds);
        job.unfinished += one.finished ? 0 : 1;
        if (!one.version.empty()) {
            job.programs.insert(one.program);
            job.versions.insert(one.version);
        }
    }
    if (job.unfinished > 0) {
        job.found.add(level::note, "job",
                      format("%zu of %zu processes had not finished: they still run, or were "
                             "killed, or ended with _exit. Their last %jd seconds may be missing",
                             job.unfinished, reports.size(),
                             intmax_t{mlx4::report::refresh_period.count()}));
    }
    job.processes = reports.size();
    job.hosts = hosts.size();
    for (const measure& what : measures) {
        name_outliers(hosts, what, job.found);
    }
    for (const mlx4::report::advice& item : advise(job.sum)) {
        job.found.add(level::warning, "advice", item.topic + ": " + item.observation, item.cure);
    }
    return job;
}

void print(const job_summary& job) {
    std::printf("%zu process%s on %zu host%s; each pinned at most %s\n", job.processes,
                job.processes == 1 ? "" : "es", job.hosts, job.hosts == 1 ? "" : "s",
                describe_bytes(job.sum.peak_pinned_bytes).c_str());
    if (!job.versions.empty()) {
        std::puts(mlx4::report::describe_run(listed({job.programs.begin(), job.programs.end()}),
                                             job.sum.seconds,
                                             listed({job.versions.begin(), job.versions.end()}))
                      .c_str());
    }
    for (const std::string& line : describe(job.sum.lanes)) {
        std::puts(line.c_str());
    }
    std::puts(job.found.findings().empty() ? "\nNo host stands out, and nothing calls for advice."
                                           : "");
    job.found.print_findings();
}

} // namespace doctor
