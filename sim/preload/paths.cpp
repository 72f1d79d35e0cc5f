// SPDX-License-Identifier: BSD-3-Clause
// Sends the paths of RDMA devices in /sys and /dev to the node's own tree.
#include "sim/fabric/os.h"
#include "sim/kernel/sysfs.h"
#include "sim/preload/device_file.h"
#include "sim/preload/hook.h"
#include "sim/preload/placement.h"

#include <climits>
#include <cstring>

namespace mlx4sim {
namespace {

constexpr std::string_view emulated_prefixes[] = {
    "/sys/class/infiniband",
    ("/sys/devices/pci" MLX4SIM_PCI_DOMAIN ":"),
    ("/sys/bus/pci/devices/" MLX4SIM_PCI_DOMAIN ":"),
    "/sys/bus/pci/drivers/mlx4_core",
    "/sys/bus/pci/drivers/ib_mthca",
    "/dev/infiniband",
    "/dev/char/231:", // where libibverbs looks next
};

class redirected {
public:
    explicit redirected(const char* path) : path_(path) {
        const auto leads = [&](std::string_view prefix) {
            return strncmp(path, prefix.data(), prefix.size()) == 0;
        };
        if (path == nullptr || path[0] != '/' || std::ranges::none_of(emulated_prefixes, leads) ||
            !attach_fabric()) {
            return;
        }
        // On no valid node, a process finds no devices: not the host's real ones either.
        const node* host = current_node();
        inside_ = host != nullptr ? root_of(*host) : shared().directory;
        root_size_ = inside_.size();
        path_ = inside_.add("%s", path).c_str();
    }
    redirected(const redirected&) = delete;
    redirected& operator=(const redirected&) = delete;
    ~redirected() = default;

    operator const char*() const { return path_; } // NOLINT(google-explicit-constructor)

    // Turns a resolved path back into what the program would see on a real node.
    char* hide_root(char* resolved) const {
        if (resolved != nullptr && root_size_ != 0 && strncmp(resolved, path_, root_size_) == 0) {
            memmove(resolved, resolved + root_size_, strlen(resolved + root_size_) + 1);
        }
        return resolved;
    }

private:
    const char* path_;
    size_t root_size_ = 0;
    text inside_;
};

int stat_at(const char* path, void* status, int flags) {
    return static_cast<int>(syscall(SYS_newfstatat, AT_FDCWD,
                                    static_cast<const char*>(redirected(path)), status, flags));
}

mode_t mode_argument(int flags, va_list rest) {
    return (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0;
}

} // namespace

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are parenthesised lists
// In `arguments`, `there` is the redirected path.
#define REDIRECT(result, symbol, parameters, arguments)                                            \
    MLX4SIM_HOOK(result, symbol, parameters) {                                                     \
        const redirected redirection(path);                                                        \
        const char* there = redirection;                                                           \
        return MLX4SIM_NEXT(symbol) arguments;                                                     \
    }

#define REDIRECT_OPEN(symbol, parameters, arguments)                                               \
    MLX4SIM_HOOK(int, symbol, parameters) {                                                        \
        va_list rest;                                                                              \
        va_start(rest, flags);                                                                     \
        const mode_t mode = mode_argument(flags, rest);                                            \
        va_end(rest);                                                                              \
        if (const auto device = open_device_file(path)) {                                          \
            return *device;                                                                        \
        }                                                                                          \
        const redirected redirection(path);                                                        \
        const char* there = redirection;                                                           \
        return MLX4SIM_NEXT(symbol) arguments;                                                     \
    }
// NOLINTEND(bugprone-macro-parentheses)

REDIRECT_OPEN(open, (const char* path, int flags, ...), (there, flags, mode))
REDIRECT_OPEN(open64, (const char* path, int flags, ...), (there, flags, mode))
REDIRECT_OPEN(openat, (int at, const char* path, int flags, ...), (at, there, flags, mode))
REDIRECT_OPEN(openat64, (int at, const char* path, int flags, ...), (at, there, flags, mode))
MLX4SIM_HOOK(int, __open_2, (const char* path, int flags)) {
    return hook_open(path, flags, 0);
}
MLX4SIM_HOOK(int, __open64_2, (const char* path, int flags)) {
    return hook_open64(path, flags, 0);
}

REDIRECT(void*, fopen, (const char* path, const char* mode), (there, mode))
REDIRECT(void*, fopen64, (const char* path, const char* mode), (there, mode))
REDIRECT(void*, opendir, (const char* path), (there))
REDIRECT(int, scandir, (const char* path, void* list, void* filter, void* order),
         (there, list, filter, order))
REDIRECT(int, scandir64, (const char* path, void* list, void* filter, void* order),
         (there, list, filter, order))
REDIRECT(int, access, (const char* path, int mode), (there, mode))
REDIRECT(int, faccessat, (int at, const char* path, int mode, int flags), (at, there, mode, flags))
REDIRECT(ssize_t, readlink, (const char* path, char* out, size_t size), (there, out, size))
REDIRECT(ssize_t, __readlink_chk, (const char* path, char* out, size_t size, size_t room),
         (there, out, size, room))
REDIRECT(ssize_t, readlinkat, (int at, const char* path, char* out, size_t size),
         (at, there, out, size))
REDIRECT(int, stat, (const char* path, void* status), (there, status))
REDIRECT(int, stat64, (const char* path, void* status), (there, status))
REDIRECT(int, lstat, (const char* path, void* status), (there, status))
REDIRECT(int, lstat64, (const char* path, void* status), (there, status))
REDIRECT(int, fstatat, (int at, const char* path, void* status, int flags),
         (at, there, status, flags))
REDIRECT(int, fstatat64, (int at, const char* path, void* status, int flags),
         (at, there, status, flags))
REDIRECT(int, statx, (int at, const char* path, int flags, unsigned mask, void* status),
         (at, there, flags, mask, status))

// What programs built against glibc before 2.33 call.
MLX4SIM_HOOK(int, __xstat, (int, const char* path, void* status)) {
    return stat_at(path, status, 0);
}
MLX4SIM_HOOK(int, __xstat64, (int, const char* path, void* status)) {
    return stat_at(path, status, 0);
}
MLX4SIM_HOOK(int, __lxstat, (int, const char* path, void* status)) {
    return stat_at(path, status, AT_SYMLINK_NOFOLLOW);
}
MLX4SIM_HOOK(int, __lxstat64, (int, const char* path, void* status)) {
    return stat_at(path, status, AT_SYMLINK_NOFOLLOW);
}

MLX4SIM_HOOK(char*, realpath, (const char* path, char* out)) {
    const redirected there(path);
    // In glibc 2.28, dlsym() finds realpath()'s oldest version, which does not allocate its result.
    char own[PATH_MAX];
    char* const found = there.hide_root(MLX4SIM_NEXT(realpath)(there, out != nullptr ? out : own));
    return found == own ? strdup(own) : found;
}

MLX4SIM_HOOK(char*, __realpath_chk, (const char* path, char* out, size_t room)) {
    const redirected there(path);
    return there.hide_root(MLX4SIM_NEXT(__realpath_chk)(there, out, room));
}

} // namespace mlx4sim
