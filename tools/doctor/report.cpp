// SPDX-License-Identifier: BSD-3-Clause
// Collects findings, UCX's log messages among them, and prints them.
#include "tools/doctor/report.h"

#include <ucs/debug/log_def.h>

#include <algorithm>
#include <cstdarg>
#include <cstdio>
#include <mutex>

namespace doctor {
namespace {

std::mutex log_lock; // UCX also logs from its own thread
std::vector<std::pair<level, std::string>> logged;

ucs_log_func_rc_t keep_complaint(const char*, unsigned, const char*, ucs_log_level_t severity,
                                 const ucs_log_component_config_t*, const char* pattern,
                                 va_list arguments) {
    if (severity != UCS_LOG_LEVEL_ERROR && severity != UCS_LOG_LEVEL_WARN) {
        return UCS_LOG_FUNC_RC_CONTINUE;
    }
    char text[1024];
    std::vsnprintf(text, sizeof(text), pattern, arguments);
    const std::lock_guard guard(log_lock);
    logged.emplace_back(severity == UCS_LOG_LEVEL_ERROR ? level::problem : level::warning, text);
    return UCS_LOG_FUNC_RC_STOP;
}

} // namespace

const char* name_of(level severity) {
    constexpr const char* names[] = {"ok", "note", "warning", "problem"};
    return names[static_cast<int>(severity)];
}

void report::add(level severity, const std::string& topic, const std::string& text,
                 const std::string& cure) {
    const finding found{severity, topic, text, cure};
    if (std::find(findings_.begin(), findings_.end(), found) == findings_.end()) {
        findings_.push_back(found);
    }
}

void report::examine(const std::string& topic, const std::function<void()>& check) {
    ucs_log_push_handler(keep_complaint);
    std::string failure;
    try {
        check();
    } catch (const std::exception& error) {
        failure = error.what();
    }
    ucs_log_pop_handler();

    const std::lock_guard guard(log_lock);
    for (const auto& [severity, text] : logged) {
        add(severity, topic, text);
        if (severity == level::problem) {
            failure.clear(); // the logged message has the cause and the cure
        }
    }
    logged.clear();
    if (!failure.empty()) {
        add(level::problem, topic, failure);
    }
}

level report::worst() const {
    const auto gravest = std::ranges::max_element(findings_, {}, &finding::severity);
    return gravest == findings_.end() ? level::ok : gravest->severity;
}

report report::about(const std::string& topic) const {
    report part = *this;
    std::erase_if(part.findings_, [&](const finding& f) { return f.topic != topic; });
    return part;
}

void report::print_findings() const {
    for (const finding& f : findings_) {
        std::printf("%-8s %-10s %s\n", name_of(f.severity), f.topic.c_str(), f.text.c_str());
        if (!f.cure.empty()) {
            std::printf("%-19s -> %s\n", "", f.cure.c_str());
        }
    }
}

void report::print_brief(const std::string& node) const {
    const auto complaints = std::ranges::count_if(
        findings_, [](const finding& f) { return f.severity >= level::warning; });
    if (complaints == 0) {
        std::printf("%s: ok\n", node.c_str());
        return;
    }
    const finding& gravest = *std::ranges::max_element(findings_, {}, &finding::severity);
    std::printf("%s: %s: %s%s%s\n", node.c_str(), name_of(gravest.severity),
                gravest.topic == node ? "" : (gravest.topic + ": ").c_str(), gravest.text.c_str(),
                complaints > 1 ? format(" (and %td more)", complaints - 1).c_str() : "");
}

std::string listed(const std::vector<std::string>& items, size_t most) {
    std::string text;
    for (size_t i = 0; i < std::min(items.size(), most); ++i) {
        text += i == 0 ? "" : i + 1 == items.size() ? " and " : ", ";
        text += items[i];
    }
    return items.size() > most ? text + format(" and %zu more", items.size() - most) : text;
}

} // namespace doctor
