// SPDX-License-Identifier: BSD-3-Clause
// Starting a command, and reporting its end, as a shell would.
#pragma once

#include "sim/fabric/os.h"

#include <cerrno>
#include <cstring>
#include <string>
#include <sys/wait.h>
#include <vector>

namespace mlx4sim {

inline constexpr int not_executable_status = 126;
inline constexpr int not_found_status = 127;
inline constexpr int signal_status_base = 128;

// Points into `words`, and ends in null.
inline std::vector<char*> argument_vector(std::vector<std::string>& words) {
    std::vector<char*> pointers(words.size() + 1);
    std::ranges::transform(words, pointers.begin(), [](std::string& word) { return word.data(); });
    return pointers;
}

[[noreturn]] inline void exec_or_exit(char** command) {
    execvp(command[0], command);
    const int error = errno;
    os::complain(text("cannot run %s: %s", command[0], strerror(error)));
    _exit(error == ENOENT ? not_found_status : not_executable_status);
}

inline int shell_status(int wait_status) {
    return WIFSIGNALED(wait_status) ? signal_status_base + WTERMSIG(wait_status)
                                    : WEXITSTATUS(wait_status);
}

} // namespace mlx4sim
