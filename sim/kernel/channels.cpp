// SPDX-License-Identifier: BSD-3-Clause
// Event files: FIFOs, so that any process can signal any other.
#include "sim/kernel/channels.h"

#include "sim/fabric/os.h"
#include "sim/fabric/report.h"

#include <cerrno>
#include <cstring>
#include <rdma/ib_user_verbs.h>

namespace mlx4sim {
namespace {

struct open_event_file {
    std::atomic<pid_t> opener; // a forked child finds its parent's pid here
    int writer;                // see prepare_channel_for_signals(); 0 if there is none
};
open_event_file event_files[os::max_descriptors];

open_event_file* event_file_behind(int fd) {
    const bool is_ours = fd >= 0 && fd < os::max_descriptors && event_files[fd].opener != 0 &&
                         event_files[fd].opener == getpid();
    return is_ours ? &event_files[fd] : nullptr;
}

// dup2 and close_range pass the hooks by, so a number may have come to mean another file.
bool is_same_file(int one, int other) {
    struct stat first {};
    struct stat second {};
    return os::fstat(one, &first) == 0 && os::fstat(other, &second) == 0 &&
           first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

// Gives `to` the signal and the receiver that `from` has.
void copy_signal_settings(int from, int to) {
    f_owner_ex owner{};
    os::fcntl(from, F_GETOWN_EX, &owner);
    os::fcntl(to, F_SETOWN_EX, &owner);
    os::fcntl(to, F_SETSIG, os::fcntl(from, F_GETSIG, 0));
}

text path_of(uint64_t channel) {
    return text("%s/channel%llu", shared().directory.c_str(),
                static_cast<unsigned long long>(channel));
}

// Opened for reading too, so that it neither blocks nor raises SIGPIPE once its owner has gone.
int open_for_adapter(uint64_t channel) {
    return channel != 0 ? os::open(path_of(channel).c_str(), O_RDWR | O_NONBLOCK) : -1;
}

// The kernel's queues have no limit. Ours grow as far as the bounce buffer can filter them.
bool post(uint64_t channel, const void* event, size_t size) {
    const int fd = open_for_adapter(channel);
    if (fd < 0) {
        return false;
    }
    const bool posted =
        os::write(fd, event, size) > 0 ||
        (os::fcntl(fd, F_SETPIPE_SZ, sizeof(fabric::bounce)) > 0 && os::write(fd, event, size) > 0);
    os::close(fd);
    return posted;
}

// Both kinds of event start with the object's handle.
uint32_t withdraw(uint64_t channel, const event_source& source, size_t event_size) {
    const int fd = source.queued != 0 ? open_for_adapter(channel) : -1;
    if (fd < 0) {
        return 0;
    }
    uint8_t* events = shared().bounce;
    const auto size =
        static_cast<size_t>(std::max(os::read(fd, events, sizeof(fabric::bounce)), 0L));
    size_t kept = 0;
    for (size_t at = 0; at < size; at += event_size) {
        if (memcmp(events + at, &source.user_handle, sizeof source.user_handle) != 0) {
            memmove(events + kept, events + at, event_size);
            kept += event_size;
        }
    }
    os::write(fd, events, kept);
    os::close(fd);
    return source.queued - static_cast<uint32_t>((size - kept) / event_size);
}

} // namespace

int open_channel(uint64_t& channel) {
    const text fresh = path_of(0);
    mkfifo(fresh.c_str(), 0600);
    const int fd = os::open(fresh.c_str(), O_RDWR);
    if (struct stat status{}; fd >= 0 && os::fstat(fd, &status) == 0) {
        channel = status.st_ino;
        open_event_file& file = event_files[fd % os::max_descriptors];
        file.writer = 0;
        file.opener = getpid();
        rename(fresh.c_str(), path_of(channel).c_str());
    }
    return fd;
}

uint64_t channel_behind(int fd) {
    struct stat status {};
    return os::fstat(fd, &status) == 0 && S_ISFIFO(status.st_mode) &&
                   syscall(SYS_faccessat, AT_FDCWD, path_of(status.st_ino).c_str(), F_OK) == 0
               ? status.st_ino
               : 0;
}

void remove_channel(uint64_t channel) {
    unlink(path_of(channel).c_str());
}

void remove_channel_behind(int fd) {
    open_event_file* file = event_file_behind(fd);
    if (file == nullptr) {
        return;
    }
    file->opener = 0;
    if (const uint64_t channel = channel_behind(fd)) {
        remove_channel(channel);
    }
    if (file->writer != 0 && is_same_file(fd, file->writer)) {
        os::fcntl(fd, F_SETFL, O_NONBLOCK); // or the last writer's leaving raises a signal
        os::close(file->writer);
    }
}

// The program's descriptor is open for writing too, or the FIFO would read as ended. But a FIFO
// signals its writers at every read, even one that finds nothing, so a handler that reads would
// call itself for ever. The writing end therefore moves to a descriptor of its own. Only such
// channels pay for one, so that a program's count of descriptors is otherwise what it is on Linux.
bool prepare_channel_for_signals(int fd) {
    open_event_file* file = event_file_behind(fd);
    const uint64_t channel = file != nullptr && file->writer == 0 ? channel_behind(fd) : 0;
    if (channel == 0) {
        return true;
    }
    const int reader = os::open(path_of(channel).c_str(), O_RDONLY);
    if (reader < 0) {
        return false;
    }
    const int writer = os::fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    if (writer >= 0) {
        file->writer = writer;
        copy_signal_settings(fd, reader);
        dup3(reader, fd, O_CLOEXEC);
    }
    os::close(reader);
    return writer >= 0;
}

uint32_t withdraw_completion_events(uint64_t channel, const event_source& source) {
    return withdraw(channel, source, sizeof(ib_uverbs_comp_event_desc));
}

uint32_t withdraw_async_events(const context& ctx, const event_source& source) {
    return withdraw(ctx.async_channel, source, sizeof(ib_uverbs_async_event_desc));
}

bool post_async(const context& ctx, uint64_t element, ibv_event_type type) {
    const ib_uverbs_async_event_desc event{element, type, 0};
    return post(ctx.async_channel, &event, sizeof event);
}

void post_async(const context& ctx, event_source& source, ibv_event_type type) {
    source.queued += post_async(ctx, source.user_handle, type) ? 1 : 0;
}

void post_completion(uint64_t channel, event_source& source) {
    const ib_uverbs_comp_event_desc event{source.user_handle};
    source.queued += post(channel, &event, sizeof event) ? 1 : 0;
}

} // namespace mlx4sim
