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

constexpr const char* level_names[] = {"ok", "note", "warning", "problem"};

std::mutex log_lock; // UCX also logs from its own thread
std::vector<std::pair<level, std::string>> logged;

std::string vformat(const char* pattern, va_list arguments) {
    char text[1024];
    std::vsnprintf(text, sizeof(text), pattern, arguments);
    return text;
}

ucs_log_func_rc_t keep_complaint(const char*, unsigned, const char*, ucs_log_level_t severity,
                                 const ucs_log_component_config_t*, const char* pattern,
                                 va_list arguments) {
    if (severity != UCS_LOG_LEVEL_ERROR && severity != UCS_LOG_LEVEL_WARN) {
        return UCS_LOG_FUNC_RC_CONTINUE;
    }
    const std::lock_guard guard(log_lock);
    logged.emplace_back(severity == UCS_LOG_LEVEL_ERROR ? level::problem : level::warning,
                        vformat(pattern, arguments));
    return UCS_LOG_FUNC_RC_STOP;
}

std::string quoted(const std::string& text) {
    std::string json = "\"";
    for (const char c : text) {
        const bool plain = c >= ' ' && c <= '~' && c != '"' && c != '\\';
        json += plain ? std::string(1, c) : format("\\u%04x", static_cast<unsigned char>(c));
    }
    return json + '"';
}

} // namespace

std::string format(const char* pattern, ...) {
    va_list arguments;
    va_start(arguments, pattern);
    std::string text = vformat(pattern, arguments);
    va_end(arguments);
    return text;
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

bool report::has_problem() const {
    return std::any_of(findings_.begin(), findings_.end(),
                       [](const finding& f) { return f.severity == level::problem; });
}

void report::print_text() const {
    for (const finding& f : findings_) {
        std::printf("%-8s %-10s %s\n", level_names[static_cast<int>(f.severity)], f.topic.c_str(),
                    f.text.c_str());
        if (!f.cure.empty()) {
            std::printf("%-19s -> %s\n", "", f.cure.c_str());
        }
    }
    std::puts(has_problem() ? "\nuct-mlx4 is NOT working here." : "\nuct-mlx4 is working here.");
}

void report::print_json() const {
    std::printf("{\"working\": %s, \"findings\": [", has_problem() ? "false" : "true");
    for (const finding& f : findings_) {
        std::printf("%s\n  {\"level\": \"%s\", \"topic\": %s, \"text\": %s, \"cure\": %s}",
                    &f == findings_.data() ? "" : ",", level_names[static_cast<int>(f.severity)],
                    quoted(f.topic).c_str(), quoted(f.text).c_str(), quoted(f.cure).c_str());
    }
    std::puts("\n]}");
}

} // namespace doctor
