// SPDX-License-Identifier: BSD-3-Clause
// Runs the tools of the user's MPI.
#pragma once

#include <cstdio>
#include <string>
#include <vector>

namespace doctor {

// What a shell command prints, without the line ends.
inline std::vector<std::string> output_of(const std::string& command) {
    std::vector<std::string> lines;
    if (FILE* pipe = popen(command.c_str(), "r")) {
        for (char line[4096]; std::fgets(line, sizeof(line), pipe) != nullptr;) {
            const std::string_view text = line;
            lines.emplace_back(text.substr(0, text.find('\n')));
        }
        pclose(pipe);
    }
    return lines;
}

inline std::string shell_word(const std::string& text) {
    std::string word = "'";
    for (const char c : text) {
        word += c == '\'' ? "'\\''" : std::string(1, c);
    }
    return word + '\'';
}

} // namespace doctor
