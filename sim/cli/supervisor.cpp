// SPDX-License-Identifier: BSD-3-Clause
// Starts the command, and is the fabric's ticker until it ends.
#include "sim/cli/supervisor.h"

#include "sim/card/scheduler.h"
#include "sim/cli/process.h"
#include "sim/kernel/stand_in.h"

#include <cerrno>
#include <cstring>
#include <stdexcept>
#include <sys/prctl.h>
#include <sys/wait.h>

namespace mlx4sim {
namespace {

constexpr uint64_t tick_period = millisecond;
constexpr uint64_t busy_tick_period = 200 * microsecond; // while work is about to fall due
constexpr uint64_t doorbell_patience = 1050 * millisecond;
constexpr uint64_t longest_pause = 100 * millisecond;

// Returns how long to pause. Polling many queues is slow, and then gets a fifth of the time.
uint64_t tick_once() {
    // A process that was stopped with the lock must not keep us from its end, or from Ctrl-C.
    const fabric_lock lock(fabric_lock::mode::give_up_soon);
    if (!lock.held() || shared().held) {
        return tick_period;
    }
    const uint64_t start = os::monotonic_ns();
    const uint64_t before = shared().progress;
    stand_in().tick();
    const bool worked = shared().progress != before;
    watch_for_unrung_wqes(doorbell_patience);
    const bool busy = worked || shared().jitter || shared().earliest_wake < now() + tick_period;
    const uint64_t idle_cost = worked ? 0 : os::monotonic_ns() - start;
    return std::clamp(4 * idle_cost, busy ? busy_tick_period : tick_period, longest_pause);
}

} // namespace

supervisor::supervisor() {
    sigemptyset(&handled_);
    for (const int number : {SIGCHLD, SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2}) {
        sigaddset(&handled_, number);
    }
    signal(SIGCHLD, SIG_DFL); // if it were ignored, there would be no status to wait for
    sigprocmask(SIG_BLOCK, &handled_, &original_mask_);
}

pid_t supervisor::start(char** command) const {
    const pid_t child = fork();
    if (child < 0) {
        throw std::runtime_error(text("cannot fork: %s", strerror(errno)).c_str());
    }
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL); // without its ticker, the command would hang
        sigprocmask(SIG_SETMASK, &original_mask_, nullptr);
        exec_or_exit(command);
    }
    return child;
}

int supervisor::run(char** command) {
    const pid_t child = start(command);
    int status = 0;
    for (;;) {
        const timespec pause{0, static_cast<long>(tick_once())};
        siginfo_t info{};
        const int number = sigtimedwait(&handled_, &info, &pause);
        if (number == SIGCHLD && waitpid(child, &status, WNOHANG) == child) {
            return shell_status(status);
        }
        // What comes from the terminal has reached the command already.
        if (number > 0 && number != SIGCHLD && info.si_code != SI_KERNEL) {
            kill(child, number);
        }
    }
}

} // namespace mlx4sim
