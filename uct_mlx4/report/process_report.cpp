// SPDX-License-Identifier: BSD-3-Clause
// The report of one process, as lines on stderr or as a JSON file.
#include "uct_mlx4/report/process_report.h"

#include "base/host_name.h"
#include "base/launcher.h"
#include "engine/error.h"
#include "md/pinning.h"

#include <strings.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <mutex>
#include <set>

namespace mlx4::report {
namespace {

bool is_one_of(const std::string& word, std::initializer_list<const char*> choices) {
    return std::ranges::any_of(
        choices, [&](const char* choice) { return strcasecmp(word.c_str(), choice) == 0; });
}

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

// In one write, so that the lines of many ranks do not mix.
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

// Returns an errno value. The file appears whole, since a summary may be made meanwhile.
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

class ledger {
public:
    // Never destroyed, since other handlers of the exit may still close interfaces.
    static ledger& instance() {
        static ledger& only = *new ledger;
        return only;
    }

    void enlist(const figure_source& source, const destination& to) {
        const std::lock_guard guard(lock_);
        totals_.lanes[source.where()];
        open_.insert(&source);
        if (to_.is_off()) {
            to_ = to;
            totals_.pid = getpid();
            std::atexit([] { instance().conclude(); });
        }
    }

    void retire(const figure_source& source) noexcept {
        const std::lock_guard guard(lock_);
        if (open_.erase(&source) != 0) {
            totals_.lanes.find(source.where())->second += source.read();
        }
    }

private:
    process snapshot() {
        const std::lock_guard guard(lock_);
        process self = totals_;
        for (const figure_source* source : open_) {
            self.lanes[source->where()] += source->read();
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
        if (totals_.pid != getpid()) {
            return; // a child of fork(), whose figures are its parent's
        }
        const process self = snapshot();
        if (to_.directory().empty()) {
            print(self);
        } else if (const int err = write_file(self, to_.directory())) {
            std::fprintf(stderr,
                         "%scannot write to %s: %s; set UCX_MLX4_REPORT to y, or to a directory "
                         "that every node can write\n",
                         prefix_for(self).c_str(), to_.directory().c_str(), std::strerror(err));
            print(self);
        }
    } catch (const std::exception& error) {
        std::fprintf(stderr, "uct-mlx4: cannot make the report: %s\n", error.what());
    }

    std::mutex lock_;
    destination to_;
    process totals_; // of the interfaces that have closed
    std::set<const figure_source*> open_;
};

} // namespace

destination::destination(std::string_view setting) {
    constexpr const char* padding = " \t\r\n\"'"; // which files of settings leave around a value
    setting.remove_prefix(std::min(setting.find_first_not_of(padding), setting.size()));
    const std::string value(setting.substr(0, setting.find_last_not_of(padding) + 1));
    on_ = !is_one_of(value, {"", "n", "no", "off", "false", "0"});
    if (on_ && !is_one_of(value, {"y", "yes", "on", "true", "1"})) {
        // The program may change its directory before it exits.
        std::error_code no_directory;
        const std::filesystem::path absolute = std::filesystem::absolute(value, no_directory);
        directory_ = no_directory ? value : absolute.string();
    }
}

void enlist(const figure_source& source, const destination& to) {
    if (!to.is_off()) {
        ledger::instance().enlist(source, to);
    }
}

void retire(const figure_source& source) noexcept {
    ledger::instance().retire(source);
}

} // namespace mlx4::report
