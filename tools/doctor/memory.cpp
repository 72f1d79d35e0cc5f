// SPDX-License-Identifier: BSD-3-Clause
// How much memory a job may pin, and how much an adapter can translate.
#include "tools/doctor/checks.h"
#include "tools/doctor/verbs_port.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

namespace doctor {
namespace {

constexpr size_t mebibyte = 1 << 20;
// OpenSHMEM's default heap. A node that cannot pin this much fails ordinary jobs.
constexpr size_t least_bytes = 256 * mebibyte;
constexpr size_t piece_bytes = 64 * mebibyte;

rlim_t locked_memory_limit() {
    rlimit limit{};
    getrlimit(RLIMIT_MEMLOCK, &limit);
    return limit.rlim_cur;
}

// Registers one piece again and again: each time takes translation entries, but no more memory.
size_t registrable_bytes(ibv_context* adapter, size_t wanted) {
    const engine::pd_ptr pd(created(ibv_alloc_pd(adapter), "a protection domain"));
    const auto unmap = [](void* pages) { munmap(pages, piece_bytes); };
    void* pages =
        mmap(nullptr, piece_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    const std::unique_ptr<void, decltype(unmap)> piece(
        created(pages == MAP_FAILED ? nullptr : pages, "a buffer to register"), unmap);
    madvise(pages, piece_bytes, MADV_NOHUGEPAGE); // a huge page may take a single entry

    std::vector<engine::mr_ptr> regions;
    while (regions.size() * piece_bytes < wanted) {
        engine::mr_ptr region(ibv_reg_mr(pd.get(), pages, piece_bytes, IBV_ACCESS_LOCAL_WRITE));
        if (!region) {
            break;
        }
        regions.push_back(std::move(region));
    }
    return regions.size() * piece_bytes;
}

} // namespace

bool check_locked_memory(report& found) {
    const rlim_t limit = locked_memory_limit();
    if (limit == RLIM_INFINITY) {
        found.add(level::ok, "memory", "locked memory is unlimited");
        return true;
    }
    const bool enough = limit >= 2 * least_bytes;
    found.add(enough ? level::warning : level::problem, "memory",
              format("locked memory is limited to %ju KiB", uintmax_t{limit} / 1024),
              "set 'ulimit -l unlimited' for jobs: in limits.conf, or slurmd's LimitMEMLOCK");
    return enough;
}

void check_registrable_memory(report& found, ibv_context* adapter) {
    const size_t node_bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    // Every registration counts against the limit on locked memory, which has its own finding.
    const size_t wanted = std::min<size_t>(node_bytes, locked_memory_limit() / 2);
    const size_t bytes = registrable_bytes(adapter, wanted);
    const char* cure = "it may be out of address translation entries (MTT): raise mlx4_core's "
                       "log_mtts_per_seg";
    if (bytes < least_bytes) {
        found.add(level::problem, adapter->device->name,
                  format("cannot register %zu MiB", least_bytes / mebibyte), cure);
    } else if (bytes < wanted) {
        found.add(level::warning, adapter->device->name,
                  format("can register only %zu MiB now, and the node has %zu MiB",
                         bytes / mebibyte, node_bytes / mebibyte),
                  cure);
    }
}

} // namespace doctor
