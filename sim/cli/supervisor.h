// SPDX-License-Identifier: BSD-3-Clause
// Starts the command, and is the fabric's ticker until it ends.
#pragma once

#include <csignal>

namespace mlx4sim {

class supervisor {
public:
    // Holds back the signals that would end this process.
    supervisor();

    // Returns the command's exit status as a shell would.
    int run(char** command);

private:
    pid_t start(char** command) const;

    sigset_t handled_{};
    sigset_t original_mask_{};
};

} // namespace mlx4sim
