// SPDX-License-Identifier: BSD-3-Clause
// Notices when registered memory is unmapped, for stale_pages=violation.
#include "sim/kernel/stale_pages.h"

#include "sim/card/bytes.h"
#include "sim/fabric/os.h"
#include "sim/fabric/report.h"

#include <cerrno>
#include <cstring>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <sys/ioctl.h>

namespace mlx4sim {
namespace {

// userfaultfd sees every unmapping, glibc's own too. No page is ever write-protected, so it reports
// nothing else.
std::atomic<int> watcher_fd = -1;
std::atomic<pid_t> watched_process = 0;

void mark_stale(uint64_t begin, uint64_t end) {
    const pid_t self = getpid();
    for (memory_key& key : shared().keys) {
        if (key.kind == key_kind::region && begin < key.address + key.length && end > key.address &&
            key.memory->number == static_cast<uint64_t>(self)) {
            key.stale_begin = key.stale_end == 0 ? begin : std::min(key.stale_begin, begin);
            key.stale_end = std::max(key.stale_end, end);
        }
    }
}

// munmap returns as soon as its event is read, so the lock is taken first: no DMA can slip in.
void* read_events(void* /*unused*/) {
    for (pollfd ready{watcher_fd, POLLIN, 0}; poll(&ready, 1, -1) >= 0 || errno == EINTR;) {
        if ((ready.revents & (POLLNVAL | POLLERR)) != 0) {
            break;
        }
        const fabric_lock lock;
        for (uffd_msg event{}; os::read(ready.fd, &event, sizeof event) > 0;) {
            if (event.event == UFFD_EVENT_REMAP) {
                mark_stale(event.arg.remap.from, event.arg.remap.from + event.arg.remap.len);
            } else {
                mark_stale(event.arg.remove.start, event.arg.remove.end);
            }
        }
    }
    return nullptr;
}

int start() {
    constexpr int user_mode_only = 1; // all that an unprivileged process may have
    const auto fd =
        static_cast<int>(syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | user_mode_only));
    uffdio_api api{UFFD_API,
                   UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMOVE | UFFD_FEATURE_EVENT_REMAP,
                   0};
    if (fd < 0 || ioctl(fd, UFFDIO_API, &api) != 0) {
        return errno;
    }
    watcher_fd = fd;
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread{};
    const int error = pthread_create(&thread, nullptr, read_events, nullptr);
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    return error != 0 ? error : pthread_detach(thread);
}

} // namespace

void start_unmap_watcher(const context& ctx) {
    if (!ctx.card->host->set.stale_pages_violate ||
        watched_process.exchange(getpid()) == getpid()) {
        return;
    }
    watcher_fd = -1; // a parent's
    if (const int error = start()) {
        watcher_fd = -1;
        const fabric_lock lock;
        violation(*ctx.card, "emulator-limit", name_of(*ctx.card),
                  text("stale_pages=violation needs userfaultfd: %s", strerror(error)));
    }
}

void watch_for_unmapping(const context& ctx, uint64_t address, uint64_t length) {
    if (ctx.card->host->set.stale_pages_violate && watcher_fd >= 0) {
        const uint64_t start = address / os::page_size() * os::page_size();
        uffdio_register range{{start, round_up(address + length, os::page_size()) - start},
                              UFFDIO_REGISTER_MODE_WP,
                              0};
        ioctl(watcher_fd, UFFDIO_REGISTER, &range); // refused for mapped files, which go unwatched
    }
}

} // namespace mlx4sim
