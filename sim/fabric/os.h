// SPDX-License-Identifier: BSD-3-Clause
// System calls that bypass the preloaded hooks and are not cancellation points.
#pragma once

#include "sim/fabric/text.h"

#include <cstdint>
#include <ctime>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace mlx4sim::os {

// Linux's default ceiling, and the size of the tables that are indexed by descriptor.
inline constexpr int max_descriptors = 1 << 20;

inline int open(const char* path, int flags) {
    return static_cast<int>(syscall(SYS_openat, AT_FDCWD, path, flags | O_CLOEXEC, 0644));
}
inline void close(int fd) {
    syscall(SYS_close, fd);
}
inline long read(int fd, void* data, size_t size) {
    return syscall(SYS_read, fd, data, size);
}
inline long write(int fd, const void* data, size_t size) {
    return syscall(SYS_write, fd, data, size);
}
inline int fstat(int fd, struct stat* status) {
    return static_cast<int>(syscall(SYS_fstat, fd, status));
}
inline int fcntl(int fd, int command, auto argument) {
    return static_cast<int>(syscall(SYS_fcntl, fd, command, argument));
}
inline uint64_t page_size() {
    return static_cast<uint64_t>(getpagesize());
}

inline uint64_t monotonic_ns() {
    timespec time{};
    clock_gettime(CLOCK_MONOTONIC, &time);
    return static_cast<uint64_t>(time.tv_sec) * 1'000'000'000 + static_cast<uint64_t>(time.tv_nsec);
}

inline void complain(const text& message) {
    const text line("mlx4sim: %s\n", message.c_str());
    write(STDERR_FILENO, line.c_str(), line.size());
}

// The scheduler's letter for a process ('R', 'S', 'T', 'Z', ...), or 'X' if there is none.
inline char process_state(pid_t pid) {
    char status[128];
    const int fd = open(text("/proc/%d/stat", pid).c_str(), O_RDONLY);
    if (fd < 0) {
        return 'X';
    }
    const long size = read(fd, status, sizeof status);
    close(fd);
    const std::string_view line(status, static_cast<size_t>(std::max(size, 0L)));
    const size_t name_end = line.rfind(") ");
    return name_end != std::string_view::npos && name_end + 2 < line.size() ? line[name_end + 2]
                                                                            : 'X';
}

template <class T = void>
T* pointer_to(uint64_t address) {
    return reinterpret_cast<T*>(address); // NOLINT(performance-no-int-to-ptr)
}

} // namespace mlx4sim::os
