// SPDX-License-Identifier: BSD-3-Clause
// Lets processes on many nodes meet through a shared directory, with no leader that could be
// absent.
//
// Each leaves a card. The first to see all cards, or to tire of waiting, lists them in a roster,
// which all adopt. Each then leaves its result. The first to see all results, or to tire again,
// takes the folder away and gives the verdict.
#pragma once

#include "tools/doctor/prober.h"

#include <filesystem>
#include <optional>

namespace doctor::fabric {

class meeting {
public:
    // `patience` is how long to wait for the next member to come. Throws if `directory` is
    // unusable.
    meeting(const std::filesystem::path& directory, size_t expected, clock::duration patience);

    // Returns the card of each member that came. A card is one line.
    std::vector<std::string> gather(const std::string& card);
    size_t own_place() const { return place_; }

    // For one member it returns each one's result, empty where there is none; for the others,
    // nothing. It keeps calling `serve`, since slower members are still testing.
    std::optional<std::vector<std::string>> conclude(const std::string& result,
                                                     const std::function<void()>& serve);

private:
    std::vector<std::string> files_ending(const std::string& suffix) const;
    void leave(const std::string& file, const std::string& content) const;
    // Waits for `count` files with that suffix, for as long as more come, or until `over`.
    void await(const std::string& suffix, size_t count, const char* what, clock::duration patience,
               const std::function<bool()>& over, const std::function<void()>& idle) const;
    void write_roster() const;

    std::filesystem::path folder_;
    std::string name_;
    size_t expected_;
    clock::duration patience_;
    std::vector<std::string> names_; // in the roster's order
    size_t place_ = 0;
};

} // namespace doctor::fabric
