// SPDX-License-Identifier: BSD-3-Clause
// Uses only what is atomic on network file systems too: mkdir and rename.
#include "tools/doctor/fabric/meeting.h"

#include "base/files.h"
#include "base/host_name.h"
#include "base/launcher.h"

#include <algorithm>
#include <thread>
#include <utility>

namespace doctor::fabric {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

constexpr auto poll_interval = 200ms;
constexpr auto progress_interval = 2s;

// A folder for each launch keeps out what an interrupted one has left.
std::string folder_name() {
    const std::string job = mlx4::launcher_job();
    return job.empty() ? "uct-mlx4-fabric" : "uct-mlx4-fabric-" + job;
}

void nap() {
    std::this_thread::sleep_for(poll_interval / 4);
}

} // namespace

meeting::meeting(const fs::path& directory, size_t expected, clock::duration patience)
    : folder_(directory / folder_name()),
      name_(format("%06d-%s-%d", mlx4::launcher_rank() + 1, mlx4::host_name().c_str(), getpid())),
      expected_(expected), patience_(patience) {
    std::error_code failure;
    fs::create_directories(folder_, failure);
    if (failure) {
        mlx4::fail(failure.value(), "cannot create %s: %s; name a directory that all nodes share",
                   folder_.c_str(), failure.message().c_str());
    }
}

std::vector<std::string> meeting::gather(const std::string& card) {
    const auto has_roster = [this] { return !files_ending(".roster").empty(); };
    leave(name_ + ".card", card);
    await(".card", expected_, "have come", patience_, has_roster, nap);
    if (fs::create_directory(folder_ / "roster.claim")) {
        write_roster();
    }
    await(".roster", 1, nullptr, patience_, has_roster, nap);

    std::vector<std::string> cards;
    std::ifstream roster(folder_ / "all.roster");
    for (std::string name, line; std::getline(roster, name) && std::getline(roster, line);) {
        names_.push_back(name);
        cards.push_back(line);
    }
    place_ = std::ranges::find(names_, name_) - names_.begin();
    if (place_ == names_.size()) {
        mlx4::fail(ETIMEDOUT,
                   "the test began without this node: raise --wait, or if an earlier test was "
                   "interrupted, remove %s",
                   folder_.c_str());
    }
    return cards;
}

std::optional<std::vector<std::string>> meeting::conclude(const std::string& result,
                                                          const std::function<void()>& serve) {
    leave(name_ + ".result", result);
    // A member with a silent partner takes `patience_` longer than the others.
    await(
        ".result", names_.size(), "have finished", 2 * patience_,
        [this] { return files_ending(".roster").empty(); }, serve);

    const fs::path taken = folder_.string() + '.' + name_;
    std::error_code other_was_first;
    fs::rename(folder_, taken, other_was_first);
    if (other_was_first) {
        return std::nullopt;
    }
    std::vector<std::string> results;
    results.reserve(names_.size());
    for (const std::string& name : names_) {
        results.push_back(mlx4::read_line(taken / (name + ".result")));
    }
    std::error_code still_open; // on another node: leaving it does no harm
    fs::remove_all(taken, still_open);
    return results;
}

// Opening the folder makes NFS look again, where it would remember that a name was absent.
std::vector<std::string> meeting::files_ending(const std::string& suffix) const {
    std::vector<std::string> names;
    std::error_code gone;
    for (fs::directory_iterator file(folder_, gone); file != end(file); file.increment(gone)) {
        if (file->path().extension() == suffix) {
            names.push_back(file->path().stem());
        }
    }
    std::ranges::sort(names);
    return names;
}

void meeting::leave(const std::string& file, const std::string& content) const {
    const fs::path draft = folder_ / (name_ + ".draft");
    std::ofstream stream(draft);
    stream << content << '\n';
    stream.close();
    if (!stream) {
        mlx4::fail(errno, "cannot write %s: %m", draft.c_str());
    }
    fs::rename(draft, folder_ / file);
}

void meeting::await(const std::string& suffix, size_t count, const char* what,
                    clock::duration patience, const std::function<bool()>& over,
                    const std::function<void()>& idle) const {
    clock::time_point changed = clock::now(), shown = changed;
    for (size_t seen = 0;;) {
        const std::vector<std::string> present = files_ending(suffix);
        const clock::time_point now = clock::now();
        changed = std::exchange(seen, present.size()) == present.size() ? changed : now;
        if (seen >= count || now - changed > patience || over()) {
            return;
        }
        // One voice is enough.
        if (what != nullptr && seen > 0 && present.front() == name_ &&
            now - shown > progress_interval) {
            std::fprintf(stderr, "uct-mlx4-doctor: %zu of %zu nodes %s; waiting %ld s for more\n",
                         seen, count, what, (changed + patience - now) / 1s + 1);
            shown = now;
        }
        while (clock::now() < now + poll_interval) {
            idle();
        }
    }
}

void meeting::write_roster() const {
    std::string roster;
    for (const std::string& name : files_ending(".card")) {
        roster += name + '\n' + mlx4::read_line(folder_ / (name + ".card")) + '\n';
    }
    leave("all.roster", roster);
}

} // namespace doctor::fabric
