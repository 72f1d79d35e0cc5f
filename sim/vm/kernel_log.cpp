// SPDX-License-Identifier: BSD-3-Clause
// Sorts the lines of the guest's console.
#include "sim/vm/kernel_log.h"

#include "sim/fabric/os.h"
#include "sim/vm/boot_files.h"

namespace mlx4sim {
namespace {

constexpr size_t kept_lines = 60; // a panic's message comes before its stack trace

// The kernel starts each line with its level, from <0> to <7>.
bool is_warning(std::string_view line) {
    return line.size() > 3 && line[0] == '<' && line[1] <= '4' && line[2] == '>';
}

// What a busy host makes the guest say.
bool is_about_slowness(std::string_view line) {
    return line.find("hrtimer: interrupt took") != std::string_view::npos;
}

} // namespace

void kernel_log::take(std::string_view output) {
    for (const char letter : output) {
        if (letter == '\n') {
            take_line(std::exchange(partial_, {}));
        } else if (letter != '\r') {
            partial_ += letter;
        }
    }
}

void kernel_log::take_line(std::string_view line) {
    const std::string_view message = line.starts_with('<') ? line.substr(line.find('>') + 1) : line;
    if (line.ends_with(driver_marker)) {
        passing_on_ = true;
    } else if (line.find("Kernel panic") != std::string_view::npos) {
        passing_on_ = false; // the rest comes with the last lines
    }
    if (passing_on_ && is_warning(line) && !is_about_slowness(line)) {
        os::complain(text("kernel: ").add_view(message));
    }
    last_lines_.emplace_back(message);
    if (last_lines_.size() > kept_lines) {
        last_lines_.pop_front();
    }
}

void kernel_log::print_last_lines() const {
    for (const std::string& line : last_lines_) {
        fprintf(stderr, "  %s\n", line.c_str());
    }
}

} // namespace mlx4sim
