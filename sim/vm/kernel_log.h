// SPDX-License-Identifier: BSD-3-Clause
// The guest's console.
#pragma once

#include <deque>
#include <string>

namespace mlx4sim {

// Passes on the kernel's warnings from the time that the driver is loaded, and keeps its last
// lines.
class kernel_log {
public:
    void take(std::string_view output);
    void print_last_lines() const;

private:
    void take_line(std::string_view line);

    std::string partial_;
    std::deque<std::string> last_lines_;
    bool passing_on_ = false;
};

} // namespace mlx4sim
