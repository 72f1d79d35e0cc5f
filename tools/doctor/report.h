// SPDX-License-Identifier: BSD-3-Clause
// What the doctor found, and how it is printed.
#pragma once

#include "engine/error.h"

#include <functional>
#include <string>
#include <vector>

namespace doctor {

using mlx4::format;

enum class level { ok, note, warning, problem };

const char* name_of(level);

struct finding {
    level severity;
    std::string topic, text, cure;

    bool operator==(const finding&) const = default;
};

class report {
public:
    void add(level, const std::string& topic, const std::string& text,
             const std::string& cure = {});

    // Runs a check. What it throws, and what UCX logs meanwhile, become findings on `topic`.
    void examine(const std::string& topic, const std::function<void()>& check);

    const std::vector<finding>& findings() const { return findings_; }
    level worst() const;
    bool has_problem() const { return worst() == level::problem; }
    report about(const std::string& topic) const;

    void print_findings() const;
    // One line that starts with `node`, and has the gravest finding.
    void print_brief(const std::string& node) const;

private:
    std::vector<finding> findings_;
};

// "a, b and c". A list longer than `most` ends in "and 5 more".
std::string listed(const std::vector<std::string>& items, size_t most = 6);

} // namespace doctor
