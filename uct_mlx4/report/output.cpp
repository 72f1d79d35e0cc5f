// SPDX-License-Identifier: BSD-3-Clause
// Formats a process's figures, and puts them out in one piece.
#include "uct_mlx4/report/output.h"

#include "engine/error.h"

#include <algorithm>
#include <cerrno>
#include <cstdio>

namespace mlx4::report {
namespace {

// Leaves out what would need escaping in JSON or in a file's name.
std::string plain(std::string name) {
    std::ranges::replace_if(
        name, [](char c) { return c < ' ' || c > '~' || c == '"' || c == '\\' || c == '/'; }, '_');
    return name;
}

std::string as_json(const process& self) {
    // "%f" would write the decimal comma of the program's locale.
    const auto milliseconds = static_cast<uintmax_t>(self.seconds * 1000);
    std::string text =
        format(R"({"host": "%s", "job": "%s", "pid": %d, "rank": %d, "ranks": %d,)"
               "\n"
               R"( "program": "%s", "version": "%s", "seconds": %ju.%03ju, "finished": %s,)"
               "\n"
               R"( "peak_pinned_bytes": %ju, "refused_registrations": %ju, "interfaces": [)",
               plain(self.host).c_str(), plain(self.job).c_str(), self.pid, self.rank, self.ranks,
               plain(self.program).c_str(), self.version.c_str(), milliseconds / 1000,
               milliseconds % 1000, self.finished ? "true" : "false",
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
    return format("uct-mlx4 [%s:%d%s] ", plain(self.host).c_str(), self.pid,
                  self.rank >= 0 ? format(", rank %d", self.rank).c_str() : "");
}

} // namespace

// Prints with one write, so that the lines of many ranks do not mix.
void print(const process& self) {
    std::vector<std::string> lines = describe(self.lanes);
    lines.push_back((lines.empty() ? "no traffic; pinned at most " : "pinned at most ") +
                    describe_bytes(self.peak_pinned_bytes));
    lines.push_back(describe_run(plain(self.program), self.seconds, self.version));
    for (const advice& item : advise(self)) {
        lines.push_back("advice: " + item.topic + ": " + item.observation + "; " + item.cure);
    }
    std::string text;
    for (const std::string& line : lines) {
        text += prefix_for(self) + line + '\n';
    }
    std::fputs(text.c_str(), stderr);
}

void complain(const process& self, const std::string& text) {
    std::fputs((prefix_for(self) + text + '\n').c_str(), stderr);
}

// The file gets its name only when it is complete, since the doctor may be summarizing the
// directory meanwhile, and the process may be killed at any moment.
int write_file(const process& self, const std::filesystem::path& directory) {
    const std::filesystem::path file =
        directory / format("%s.%d.json", plain(self.host).c_str(), self.pid);
    const std::string draft = file.string() + ".draft";
    const std::string text = as_json(self);
    std::error_code failure;
    std::filesystem::create_directories(directory, failure);
    if (failure) {
        return failure.value();
    }
    std::FILE* const stream = std::fopen(draft.c_str(), "we");
    if (stream == nullptr) {
        return errno;
    }
    const bool is_written = std::fputs(text.c_str(), stream) >= 0;
    if (std::fclose(stream) == 0 && is_written && std::rename(draft.c_str(), file.c_str()) == 0) {
        return 0;
    }
    const int err = errno;
    std::remove(draft.c_str());
    return err;
}

} // namespace mlx4::report
