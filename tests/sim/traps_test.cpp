// SPDX-License-Identifier: BSD-3-Clause
// Trapped pages: what is counted, every kind of store, and sharing SIGSEGV.
#include "tests/sim/hand_ring.h"

#include <csetjmp>
#include <csignal>
#include <sys/wait.h>
#include <thread>

namespace rig {
namespace {

using trapped_pages = test;

TEST_F(trapped_pages, a_pushed_inline_wqe_is_one_write_and_no_read) {
    const pair qps = connected();
    const growth counters[] = {growth("blueflame_posts"), growth("doorbells"),
                               growth("mmio_writes"),     growth("mmio_bytes"),
                               growth("dma_reads"),       growth("send_cqes")};
    const auto counted = [&] {
        std::vector<int64_t> values;
        for (const growth& counter : counters) {
            values.push_back(counter());
        }
        return values;
    };
    write(a.sge(0, 8)).at(b).flags(IBV_SEND_INLINE).post(qps.near);
    EXPECT_EQ(counted(), (std::vector<int64_t>{1, 0, 1, 64, 0, 0}));
    request(IBV_WR_RDMA_WRITE, {a.sge(0, 8), a.sge(16, 8)}).at(b).post(qps.near);
    EXPECT_EQ(counted(), (std::vector<int64_t>{1, 1, 2, 68, 3, 1}));
}

TEST_F(trapped_pages, blueflame_can_be_absent_or_mapped_only_once) {
    set("node0.blueflame=off");
    set("node1.blueflame=single-map");
    const pair qps = connected();
    EXPECT_FALSE(blueflame_page(a.ctx).mapped());
    EXPECT_FALSE(blueflame_page(b.ctx).mapped());
    const growth without("blueflame_posts", 0);
    const growth with("blueflame_posts", 1);
    write(a.sge(0, 8)).at(b).flags(IBV_SEND_INLINE).post(qps.near);
    write(b.sge(0, 8)).at(a).flags(IBV_SEND_INLINE).post(qps.far);
    EXPECT_EQ(std::tuple(without(), with()), std::tuple(0, 1));
}

TEST_F(trapped_pages, jitter_drops_some_blueflame_copies_for_the_rings) {
    const pair qps = connected();
    mlx4sim_jitter(1);
    const growth reads("dma_reads");
    for (int count = 0; count < 30; ++count) {
        write(a.sge(0, 8)).at(b).flags(IBV_SEND_INLINE | IBV_SEND_SIGNALED).post(qps.near);
    }
    pass_time(2 * millisecond);
    EXPECT_EQ(a.results(), statuses(30, IBV_WC_SUCCESS));
    EXPECT_TRUE(reads() > 0 && reads() < 30) << reads();
}

#if defined(__x86_64__)

// Each copies `width` bytes, with other registers and another form of address.
struct store_form {
    const char* name;
    bool available;
    size_t width;
    void (*copy)(volatile void* to, const void* from);
};

#define FORM(available, width, instructions, ...)                                                  \
    store_form {                                                                                   \
        instructions, available, width, [](volatile void* to, const void* from) {                  \
            asm volatile(instructions : : "r"(to), "r"(from) : "memory", __VA_ARGS__);             \
        }                                                                                          \
    }

TEST_F(trapped_pages, every_kind_of_store_is_decoded) {
    const bool avx = __builtin_cpu_supports("avx");
    const bool avx512 = __builtin_cpu_supports("avx512f");
    const bool movbe = __builtin_cpu_supports("avx2"); // every such CPU has it
    const store_form forms[] = {
        FORM(true, 8, "mov (%1), %%r9; lea -4096(%0), %%r13; mov %%r9, 4096(%%r13)", "r9", "r13"),
        FORM(true, 8, "mov (%1), %%rax; xor %%ecx, %%ecx; movnti %%rax, (%0,%%rcx,8)", "rax",
             "rcx"),
        FORM(movbe, 8, "movbe (%1), %%r10; movbe %%r10, (%0)", "r10"),
        FORM(true, 8, "movq (%1), %%xmm3; movq %%xmm3, (%0)", "xmm3"),
        FORM(true, 8, "movhps (%1), %%xmm3; movhps %%xmm3, (%0)", "xmm3"),
        FORM(true, 16, "movups (%1), %%xmm1; movaps %%xmm1, (%0)", "xmm1"),
        FORM(true, 16, "movdqu (%1), %%xmm12; movntdq %%xmm12, (%0)", "xmm12"),
        FORM(avx, 16, "vmovdqu (%1), %%xmm9; vmovdqu %%xmm9, (%0)", "xmm9"),
        FORM(avx, 32,
             "vmovdqu (%1), %%ymm10; lea -1(%0), %%r12; vmovdqa %%ymm10, 1(%%r12); vzeroupper",
             "xmm10", "r12"),
        FORM(avx512, 64, "vmovdqu64 (%1), %%zmm5; vmovdqa64 %%zmm5, (%0); vzeroupper", "xmm5"),
        FORM(avx512, 64, "vmovdqu64 (%1), %%zmm21; vmovntdq %%zmm21, (%0)", "cc"),
    };
    hand_ring ring(connected().near);
    const blueflame_page page(a.ctx);
    for (const store_form& form : forms) {
        if (!form.available) {
            continue;
        }
        const uint32_t half = ring.next % 2;
        const uint32_t* wqe = ring.post(MLX4_OPCODE_RDMA_WRITE,
                                        segments().remote(b).data(a.sge(0, 8)).data(a.sge(8, 8)));
        for (size_t at = 0; at < 64; at += form.width) {
            form.copy(page.half(1, half) + at / 8, wqe + at / 4);
        }
        EXPECT_EQ(broken_rule(), "") << form.name;
        EXPECT_EQ(a.results(), statuses{IBV_WC_SUCCESS}) << form.name;
    }
    ring.post(MLX4_OPCODE_NOP);
    asm volatile("movl $0x00000200, (%0)" : : "r"(ring.layout.sdb) : "memory"); // QP 0x200
    a.only_completion();
}

#endif

sigjmp_buf recovery;

TEST_F(trapped_pages, the_programs_handler_gets_its_own_faults_and_no_doorbells) {
    const pair qps = connected();
    struct sigaction action {};
    struct sigaction before {};
    action.sa_handler = [](int) { siglongjmp(recovery, 1); };
    sigaction(SIGSEGV, &action, &before);
    volatile int progress = 0;
    if (sigsetjmp(recovery, 1) == 0) {
        write(a.sge(0, 8)).at(b).post(qps.near);
        progress = 1;
        mprotect(a.memory, 4096, PROT_NONE);
        *static_cast<volatile uint8_t*>(a.memory) = 1;
        progress = 2;
    }
    sigaction(SIGSEGV, &before, nullptr);
    EXPECT_EQ(progress, 1);
    a.only_completion();
}

TEST_F(trapped_pages, a_real_fault_still_kills) {
    connected();
    const pid_t child = fork();
    if (child == 0) {
        signal(SIGSEGV, SIG_DFL);
        mprotect(a.memory, 4096, PROT_NONE);
        *static_cast<volatile uint8_t*>(a.memory) = 1;
        _exit(0);
    }
    int status = 0;
    waitpid(child, &status, 0);
    EXPECT_TRUE(WIFSIGNALED(status) && WTERMSIG(status) == SIGSEGV) << status;
}

TEST_F(trapped_pages, threads_that_block_every_signal_can_post_at_once) {
    const pair qps[] = {connected(), connected()};
    std::vector<std::jthread> threads;
    for (const pair& mine : qps) {
        threads.emplace_back([&] {
            sigset_t all;
            sigfillset(&all);
            pthread_sigmask(SIG_BLOCK, &all, nullptr);
            for (int count = 0; count < 20; ++count) {
                fetch_add(a.sge(0, 8)).at(b).operands(1).post(mine.near);
                write(a.sge(8, 8)).at(b, 8).flags(IBV_SEND_INLINE).post(mine.near);
            }
        });
    }
    threads.clear();
    EXPECT_EQ(a.results(), statuses(40, IBV_WC_SUCCESS));
    EXPECT_EQ(b.word(), 40U);
}

} // namespace
} // namespace rig
