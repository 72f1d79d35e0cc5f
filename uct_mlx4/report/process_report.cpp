// SPDX-License-Identifier: BSD-3-Clause
// The report of one process, as lines on stderr or as a JSON file.
#include "uct_mlx4/report/process_report.h"

#include "base/host_name.h"
#include "base/launcher.h"
#include "engine/error.h"
#include "md/pinning.h"
#include "uct_mlx4/setting_types.h"

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <mutex>
#include <set>

namespace mlx4::report {
namespace {

// Leaves out what would need escaping in JSON or in a file's name.
std::string plain(std::string name) {
    std::ranges::replace_if(
        name, [](char c) { return c < ' ' || c > '~' || c == '"' || c == '\\' || c == '/'; }, '_');
    return name;
}

std::string as_json(const process& self) {
    std::string text =
        format(R"({"host": "%s", "job": "%s", "pid": %d, "rank": %d, "ranks": %d,)"
               "\n"
               R"( "peak_pinned_bytes": %ju, "refused_registrations": %ju, "interfaces": [)",
               self.host.c_str(), self.job.c_str(), self.pid, self.rank, self.ranks,
               uintmax_t{self.peak_pinned_bytes}, uintmax_t{self.refused_registrations});
    const char* separator = "\n  ";
    for (const auto& [where, counts] : self.lanes) {
        text += format(R"(%s{"transport": "%s", "port": "%s")", separator, where.first.c_str(),
                       plain(where.second).c_str());
        for (size_t i = 0; i < figure_count; ++i) {
            text += format(R"(, "%s": %ju)", figure_names[i], uintmax_t{counts.values[i]});
        }
        text += '}';
        separator = ",\n  ";
    }
    return text + "\n]}\n";
}

std::string prefix_for(const process& self) {
    return format("uct-mlx4 [%s:%d%s] ", self.host.c_str(), self.pid,
                  self.rank >= 0 ? format(", rank %d", self.rank).c_str() : "");
}

// Prints with one write, so that the lines of many ranks do not mix.
void print(const process& self) {
    std::vector<std::string> lines = describe(self.lanes);
    lines.push_back((lines.empty() ? "no traffic; pinned at most " : "pinned at most ") +
                    describe_bytes(self.peak_pinned_bytes));
    for (const advice& item : advise(self)) {
        lines.push_back("advice: " + item.topic + ": " + item.observation + "; " + item.cure);
    }
    std::string text;
    for (const std::string& line : lines) {
        text += prefix_for(self) + line + '\n';
    }
    std::fputs(text.c_str(), stderr);
}

// Returns 0 or an errno value. The file gets its name only when it is complete, since the doctor
// may be summarizing the directory meanwhile.
int write_file(const process& self, const std::filesystem::path& directory) {
    const std::filesystem::path file =
        directory / format("%s.%d.json", self.host.c_str(), self.pid);
    const std::string draft = file.string() + ".draft";
    std::error_code failure;
    std::filesystem::create_directories(directory, failure);
    if (failure) {
        return failure.value();
    }
    std::ofstream stream(draft);
    stream << as_json(self);
    stream.close();
    return stream && std::rename(draft.c_str(), file.c_str()) == 0 ? 0 : errno;
}

// The figures of all interfaces that the process has opened.
struct ledger {
    // Never destroyed, since other handlers of the exit may still close interfaces.
    static ledger& instance() {
        static ledger& only = *new ledger;
        return only;
    }

    process snapshot() {
        const std::lock_guard guard(lock);
        process self = totals;
        for (const figure_source* source : open) {
            self.lanes[source->where] += source->read();
        }
        self.host = plain(host_name());
        self.job = plain(launcher_job());
        self.rank = launcher_rank();
        self.ranks = launcher_size();
        self.peak_pinned_bytes = peak_pinned_bytes();
        self.refused_registrations = mlx4::refused_registrations();
        return self;
    }

    void conclude() noexcept try {
        if (totals.pid != getpid()) {
            return; // a child of fork(), whose figures are its parent's
        }
        const process self = snapshot();
        if (directory.empty()) {
            print(self);
        } else if (const int err = write_file(self, directory)) {
            std::fprintf(stderr,
                         "%scannot write to %s: %s; set UCX_MLX4_REPORT to y, or to a directory "
                         "that every node can write\n",
                         prefix_for(self).c_str(), directory.c_str(), std::strerror(err));
            print(self);
        }
    } catch (const std::exception& error) {
        std::fprintf(stderr, "uct-mlx4: cannot make the report: %s\n", error.what());
    }

    std::mutex lock;
    std::filesystem::path directory; // empty for stderr
    process totals;                  // of the interfaces that have closed
    std::set<const figure_source*> open;
};

} // namespace

bool is_wanted(std::string_view setting) noexcept {
    return parse_switch(setting).value_or(!trim(setting).empty());
}

void enlist(const figure_source& source, std::string_view setting) {
    ledger& all = ledger::instance();
    const std::lock_guard guard(all.lock);
    all.totals.lanes[source.where];
    if (all.totals.pid == 0) {
        if (!parse_switch(setting)) {
            // The program may change its directory before it exits.
            std::error_code no_directory;
            all.directory = std::filesystem::current_path(no_directory) / trim(setting);
        }
        all.totals.pid = getpid();
        std::atexit([] { ledger::instance().conclude(); });
    }
    all.open.insert(&source);
}

void retire(const figure_source& source) noexcept {
    ledger& all = ledger::instance();
    const std::lock_guard guard(all.lock);
    if (all.open.erase(&source) != 0) {
        all.totals.lanes.find(source.where)->second += source.read();
    }
}

} // namespace mlx4::report
