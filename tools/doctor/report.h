// SPDX-License-Identifier: BSD-3-Clause
// What the doctor found, as text or JSON.
#pragma once

#include <functional>
#include <string>
#include <vector>

namespace doctor {

enum class level { ok, note, warning, problem };

class report {
public:
    void add(level, const std::string& topic, const std::string& text,
             const std::string& cure = {});

    // Runs a check. What it throws, and what UCX logs meanwhile, become findings on `topic`.
    void examine(const std::string& topic, const std::function<void()>& check);

    bool has_problem() const;
    void print_text() const;
    void print_json() const;

private:
    struct finding {
        level severity;
        std::string topic, text, cure;

        bool operator==(const finding&) const = default;
    };

    std::vector<finding> findings_;
};

[[gnu::format(printf, 1, 2)]] std::string format(const char* pattern, ...);

} // namespace doctor
