// SPDX-License-Identifier: BSD-3-Clause
// Pinned pages and their limit, which only a real kernel has. These run under `mlx4sim vm`.
#include "tests/sim/rig.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>

namespace rig {
namespace {

constexpr size_t page = 4096;

using guest_pages = test;

TEST_F(guest_pages, a_region_keeps_its_old_pages_when_the_address_is_mapped_again) {
    const pair qps = connected();
    b.put(0, "old");
    ASSERT_EQ(mmap(b.memory, page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED,
                   -1, 0),
              b.memory);
    b.put(0, "new pages");
    write(a.put(100, " ones")).at(b, 3).post(qps.near);
    read(a.sge(0, 8)).at(b).flags(IBV_SEND_SIGNALED | IBV_SEND_FENCE).post(qps.near);
    EXPECT_EQ(a.results(), statuses(2, IBV_WC_SUCCESS));
    EXPECT_EQ(a.bytes(0, 8), "old ones");
    EXPECT_EQ(b.bytes(0, 9), "new pages");
}

TEST_F(guest_pages, after_a_fork_the_parent_keeps_the_pinned_pages) {
    const pair qps = connected();
    const pid_t child = fork();
    if (child == 0) {
        raise(SIGSTOP);
        _exit(b.word() == 0 ? 0 : 1);
    }
    int status = 0;
    waitpid(child, &status, WUNTRACED);
    b.word(8) = 1; // would move a page that is shared with the child
    a.word() = 7;
    write(a.sge(0, 8)).at(b).post(qps.near);
    a.only_completion();
    EXPECT_EQ(b.word(), 7U);
    kill(child, SIGCONT);
    EXPECT_TRUE(waitpid(child, &status, 0) == child && status == 0) << status;
}

TEST_F(guest_pages, a_region_may_start_anywhere_in_a_huge_page) {
    constexpr size_t huge = 2 << 20;
    const pair qps = connected();
    auto* area = static_cast<uint8_t*>(aligned_alloc(huge, 2 * huge));
    madvise(area, 2 * huge, MADV_HUGEPAGE);
    memset(area, 0, 2 * huge);
    uint8_t* start = area + huge - 3 * page - 5;
    ibv_mr* region = own(ibv_reg_mr(b.pd, start, 6 * page, all_rights), ibv_dereg_mr);
    write(a.put(0, std::string(6 * page, 'h')))
        .at(reinterpret_cast<uint64_t>(start), region->rkey)
        .post(qps.near);
    a.only_completion();
    EXPECT_EQ(std::string(start - 1, start + 6 * page + 1),
              '\0' + std::string(6 * page, 'h') + '\0');
    destroy(region);
    free(area);
}

// The stand-in's `memlock` has the same test.
TEST_F(guest_pages, an_unprivileged_user_is_held_to_the_limit_of_locked_memory) {
    ASSERT_NE(geteuid(), 0U) << "give 'mlx4sim vm' a --user";
    a = open(0);
    const auto error_under = [&](rlim_t limit, size_t length) {
        const rlimit lowered{limit, RLIM_INFINITY};
        const rlimit lifted{RLIM_INFINITY, RLIM_INFINITY};
        setrlimit(RLIMIT_MEMLOCK, &lowered);
        ibv_mr* region = ibv_reg_mr(a.pd, a.memory, length, 0);
        const int error = region == nullptr ? errno : ibv_dereg_mr(region);
        setrlimit(RLIMIT_MEMLOCK, &lifted);
        return error;
    };
    constexpr size_t pinned = memory_size + 256 * 64 + page; // with the CQ and its doorbell record
    EXPECT_EQ(error_under(pinned + 2 * page, 2 * page), 0);
    EXPECT_EQ(error_under(pinned + 2 * page, 2 * page + 1), ENOMEM);
    EXPECT_EQ(error_under(0, 1), EPERM);
}

} // namespace
} // namespace rig
