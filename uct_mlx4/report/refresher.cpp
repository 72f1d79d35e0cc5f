// SPDX-License-Identifier: BSD-3-Clause
// Starts and paces the thread that keeps a report's file current.
#include "uct_mlx4/report/refresher.h"

#include "uct_mlx4/report/figures.h"

#include <pthread.h>

#include <algorithm>
#include <csignal>
#include <thread>

namespace mlx4::report {
namespace {

// A thread that is created meanwhile inherits the mask, and so never takes the program's signals.
class signals_blocked {
public:
    signals_blocked() noexcept {
        sigset_t all;
        sigfillset(&all);
        pthread_sigmask(SIG_SETMASK, &all, &before_);
    }
    ~signals_blocked() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }
    signals_blocked(const signals_blocked&) = delete;
    signals_blocked& operator=(const signals_blocked&) = delete;

private:
    sigset_t before_;
};

} // namespace

void refresher::start(std::function<bool()> refresh) {
    const signals_blocked meanwhile;
    std::thread(&refresher::run, this, std::move(refresh)).detach();
}

// The first pauses are short, so that a job that dies young leaves figures too. A round that found
// something new is always followed by another. That one sees the counts which no call of wake()
// announces, such as resends, and any whose call raced with the clearing of the flag.
void refresher::run(const std::function<bool()>& refresh) {
    using std::chrono::milliseconds;
    pthread_setname_np(pthread_self(), "uct-mlx4-report");
    for (milliseconds pause(250);; pause = std::min<milliseconds>(2 * pause, refresh_period)) {
        is_due_ = false;
        if (!refresh()) {
            is_due_.wait(false);
        }
        std::this_thread::sleep_for(pause);
    }
}

} // namespace mlx4::report
