// SPDX-License-Identifier: BSD-3-Clause
// The descriptors of /dev/infiniband/uverbsN: write, mmap, fstat and close.
#include "sim/preload/device_file.h"

#include "sim/fabric/network.h"
#include "sim/fabric/os.h"
#include "sim/fabric/parse.h"
#include "sim/kernel/channels.h"
#include "sim/kernel/stale_pages.h"
#include "sim/kernel/sysfs.h"
#include "sim/kernel/uverbs.h"
#include "sim/preload/hook.h"
#include "sim/preload/placement.h"
#include "sim/preload/traps.h"

#include <cerrno>
#include <cstring>
#include <sys/mman.h>
#include <sys/sysmacros.h>

namespace mlx4sim {
namespace {

enum page_number : uint8_t { doorbell_page = 0, blueflame_page = 1, clock_page = 3, page_count };

// A forked child inherits this table, and must leave its parent's contexts alone.
struct open_device {
    std::atomic<pid_t> opener;
    context* ctx;
    ino_t inode;
};
open_device devices[os::max_descriptors];

int fail(int error) {
    errno = error;
    return -1;
}

// The inode shows whether the number still means our file: dup2 and close_range pass the hooks by.
open_device* device_behind(int fd) {
    if (fd < 0 || fd >= os::max_descriptors || devices[fd].opener == 0) {
        return nullptr;
    }
    struct stat status {};
    return os::fstat(fd, &status) == 0 && status.st_ino == devices[fd].inode ? &devices[fd]
                                                                             : nullptr;
}

// The descriptor is a real file, so that ioctl answers ENOTTY by itself and libibverbs falls back
// on write().
int open_adapter(adapter& card) {
    const int fd = memfd_create("uverbs", MFD_CLOEXEC);
    struct stat status {};
    if (fd < 0) {
        return -1;
    }
    context* ctx = nullptr;
    if (fd < os::max_descriptors &&
        ftruncate(fd, static_cast<off_t>(page_count * os::page_size())) == 0 &&
        os::fstat(fd, &status) == 0) {
        const fabric_lock lock;
        ctx = open_context(card);
    }
    if (ctx == nullptr) {
        os::close(fd);
        return fail(ENOMEM);
    }
    devices[fd].ctx = ctx;
    devices[fd].inode = status.st_ino;
    devices[fd].opener = getpid();
    return fd;
}

void* map_clock(int protection) {
    if ((protection & PROT_WRITE) != 0) {
        errno = EPERM;
        return MAP_FAILED;
    }
    const int fd = os::open(text("%s/fabric", shared().directory.c_str()).c_str(), O_RDONLY);
    void* page = mmap(nullptr, os::page_size(), PROT_READ, MAP_SHARED, fd, 0);
    os::close(fd);
    return page;
}

bool may_map(context& ctx, uint64_t page) {
    const fabric_lock lock;
    const settings& set = ctx.card->host->set;
    if (page == clock_page) {
        return !set.traits().virtual_function;
    }
    if (page > blueflame_page || (page == blueflame_page && !set.has_blueflame()) ||
        (ctx.mapped[page] && set.blueflame == blueflame_mode::single_map)) {
        return false;
    }
    ctx.mapped[page] = true;
    // InfiniHost's doorbells say what no ring or record does, so its queues cannot be polled.
    const bool polled = shared().stepped && !ctx.card->is_mthca();
    if (!polled && can_trap_stores && !ctx.page->trapped) {
        ctx.page->trapped = true;
        ++kernel().trapped_contexts;
    }
    return true;
}

void* map_page(context& ctx, void* hint, size_t length, int protection, int flags, int fd,
               off_t offset, auto real_mmap) {
    // ib_mthca has one page, and gives it at any offset.
    const uint64_t page = ctx.card->is_mthca() ? uint64_t{doorbell_page}
                                               : static_cast<uint64_t>(offset) / os::page_size();
    if (length != os::page_size() || (flags & MAP_SHARED) == 0 || !may_map(ctx, page)) {
        errno = EINVAL;
        return MAP_FAILED;
    }
    if (page == clock_page) {
        return map_clock(protection);
    }
    void* address =
        real_mmap(hint, length, ctx.page->trapped ? PROT_NONE : protection, flags, fd, offset);
    if (address != MAP_FAILED && ctx.page->trapped &&
        !trap_page(address, ctx,
                   page == doorbell_page ? uar_page::doorbell : uar_page::blueflame)) {
        munmap(address, length);
        errno = ENOMEM;
        return MAP_FAILED;
    }
    return address;
}

void warn_of_unseen_doorbells() {
    static std::atomic_flag said;
    if (!said.test_and_set()) {
        os::complain(text("something has diverted mmap (UCX_MEM_MMAP_HOOK_MODE=reloc does), so "
                          "doorbells cannot be trapped: queues are polled, as with --stepped"));
    }
}

int disguise(int fd, struct stat* status, int result) {
    if (const context* ctx = result == 0 ? context_behind(fd) : nullptr) {
        status->st_mode = S_IFCHR | 0666;
        status->st_rdev = makedev(uverbs_major, first_uverbs_minor + ctx->card->index);
    }
    return result;
}

} // namespace

std::optional<int> open_device_file(const char* path) {
    constexpr std::string_view prefix = "/dev/infiniband/uverbs";
    if (path == nullptr || strncmp(path, prefix.data(), prefix.size()) != 0 || !attach_fabric()) {
        return std::nullopt;
    }
    const node* host = current_node();
    const auto index = parse_number(path + prefix.size(), 0, max_adapters - 1);
    if (host == nullptr || !index || *index >= host->set.adapters) {
        return fail(ENODEV);
    }
    return open_adapter(adapter_of(*host, static_cast<unsigned>(*index)));
}

context* context_behind(int fd) {
    const open_device* device = device_behind(fd);
    return device != nullptr && device->opener == getpid() ? device->ctx : nullptr;
}

MLX4SIM_HOOK(ssize_t, write, (int fd, const void* data, size_t size)) {
    const open_device* device = device_behind(fd);
    if (device == nullptr) {
        return MLX4SIM_NEXT(write)(fd, data, size);
    }
    if (device->opener != getpid()) {
        return fail(EACCES); // as the kernel answers a process that inherited the descriptor
    }
    context& ctx = *device->ctx;
    start_unmap_watcher(ctx);
    if (ctx.page->trapped) {
        keep_trap_handler();
    } else if (ctx.card->is_mthca() && ctx.async_channel != 0) {
        os::complain(
            text("an InfiniHost needs its doorbells trapped, which takes x86-64 and an mmap "
                 "that nothing has diverted (UCX_MEM_MMAP_HOOK_MODE=reloc does)"));
        return fail(EOPNOTSUPP);
    } else if (ctx.objects != 0 && can_trap_stores && !shared().stepped) {
        warn_of_unseen_doorbells();
    }
    const fabric_lock lock;
    const int error = run_command(ctx, {static_cast<const uint8_t*>(data), size});
    return error != 0 ? fail(error) : static_cast<ssize_t>(size);
}

MLX4SIM_HOOK(int, close, (int fd)) {
    const int cause = errno; // libibverbs closes the device on its way out of a refused command
    if (context* ctx = context_behind(fd)) {
        devices[fd].opener = 0;
        untrap_pages(*ctx);
        const fabric_lock lock;
        close_context(*ctx);
    }
    remove_channel_behind(fd);
    errno = cause;
    return MLX4SIM_NEXT(close)(fd);
}

// UCX and Open MPI overwrite the code of whichever mmap dlsym finds. Ours is a non-default version
// of the symbol: calls bind to it, but dlsym passes it over.
MLX4SIM_HOOK(void*, mlx4sim_mmap,
             (void* hint, size_t length, int protection, int flags, int fd, off_t offset)) {
    const auto real_mmap = hidden_definition<hook_mlx4sim_mmap>("mmap");
    if (context* ctx = (flags & MAP_ANONYMOUS) == 0 ? context_behind(fd) : nullptr) {
        return map_page(*ctx, hint, length, protection, flags, fd, offset, real_mmap);
    }
    return real_mmap(hint, length, protection, flags, fd, offset);
}
#if defined(__x86_64__)
__asm__(".symver mlx4sim_mmap, mmap@GLIBC_2.2.5");
__asm__(".symver mlx4sim_mmap, mmap64@GLIBC_2.2.5");
#else
__asm__(".globl mmap\n.set mmap, mlx4sim_mmap");
#endif

MLX4SIM_HOOK(int, fstat, (int fd, struct stat* status)) {
    return disguise(fd, status, MLX4SIM_NEXT(fstat)(fd, status));
}

MLX4SIM_HOOK(int, fstat64, (int fd, struct stat* status)) {
    return disguise(fd, status, MLX4SIM_NEXT(fstat64)(fd, status));
}

// What programs built against glibc before 2.33 call.
MLX4SIM_HOOK(int, __fxstat, (int /*version*/, int fd, struct stat* status)) {
    return disguise(fd, status, os::fstat(fd, status));
}

MLX4SIM_HOOK(int, __fxstat64, (int version, int fd, struct stat* status)) {
    return hook___fxstat(version, fd, status);
}

} // namespace mlx4sim
