// SPDX-License-Identifier: BSD-3-Clause
// Catches stores to the doorbell and BlueFlame pages, and shares SIGSEGV with the program.
#include "sim/preload/traps.h"

#include "sim/fabric/os.h"
#include "sim/fabric/report.h"
#include "sim/preload/hook.h"
#include "sim/preload/x86_store.h"

#include <cerrno>
#include <cstdlib>

// The C library's own entry. UCX and the sanitizers wrap sigaction, and UCX would refuse us.
extern "C" int __sigaction(int, const struct sigaction*, struct sigaction*);

namespace mlx4sim {
namespace {

struct trapped_page {
    std::atomic<uint64_t> address;
    uar* region;
    uar_page kind;
};
constexpr size_t max_pages = 1 << 14;
trapped_page pages[max_pages];
std::atomic<size_t> pages_used;

std::atomic<bool> handler_installed;
struct sigaction program_action; // what the program believes to be installed

trapped_page* find_page(uint64_t address) {
    trapped_page* end = pages + pages_used;
    trapped_page* found =
        std::find_if(pages, end, [&](auto& page) { return page.address == address; });
    return found != end ? found : nullptr;
}

void pass_to_program(int number, siginfo_t* info, ucontext_t* interrupted) {
    const struct sigaction action = program_action;
    const bool sent = info->si_code <= 0;
    if (action.sa_handler == SIG_IGN && sent) {
        return;
    }
    if (action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN) {
        const struct sigaction fatal {};
        __sigaction(number, &fatal, nullptr);
        if (sent) { // a fault comes again by itself
            raise(number);
        }
        return;
    }
    if ((action.sa_flags & SA_RESETHAND) != 0) {
        program_action = {};
    }
    sigset_t mask;
    sigorset(&mask, &interrupted->uc_sigmask, &action.sa_mask);
    sigaddset(&mask, number); // so that a fault in the handler is fatal, as it would be
    if ((action.sa_flags & SA_NODEFER) != 0) {
        sigdelset(&mask, number);
    }
    syscall(SYS_rt_sigprocmask, SIG_SETMASK, &mask, nullptr, sizeof(uint64_t));
    if ((action.sa_flags & SA_SIGINFO) != 0) {
        action.sa_sigaction(number, info, interrupted);
    } else {
        action.sa_handler(number);
    }
}

void on_fault(int number, siginfo_t* info, void* state) {
    const int saved_errno = errno;
    auto* interrupted = static_cast<ucontext_t*>(state);
    const auto address = reinterpret_cast<uint64_t>(info->si_addr);
    const auto offset = static_cast<uint32_t>(address % os::page_size());
    const trapped_page* page =
        info->si_code > 0 && address != offset ? find_page(address - offset) : nullptr;
    if (page == nullptr) {
        return pass_to_program(number, info, interrupted);
    }
    if (const auto stored = step_over_store(*interrupted)) {
        store_to_uar(*page->region, page->kind, offset, {stored->data, stored->size});
        errno = saved_errno;
        return;
    }
    {
        const fabric_lock lock(fabric_lock::mode::in_signal_handler);
        violation(*page->region->card, "bad-register", name_of(*page->region->card),
                  text("the access to register 0x%x is no plain store; the pages cannot be read, "
                       "and memcpy may reorder",
                       offset));
    }
    pass_to_program(number, info, interrupted);
}

// A doorbell with SIGSEGV blocked would kill the process.
const sigset_t* without_sigsegv(const sigset_t* set, sigset_t& copy) {
    if (set == nullptr || sigismember(set, SIGSEGV) != 1 || getenv(directory_variable) == nullptr) {
        return set;
    }
    copy = *set;
    sigdelset(&copy, SIGSEGV);
    return &copy;
}

} // namespace

void keep_trap_handler() {
    struct sigaction current {};
    __sigaction(SIGSEGV, nullptr, &current);
    if (current.sa_sigaction == on_fault) {
        return;
    }
    program_action = current;
    struct sigaction ours {};
    ours.sa_sigaction = on_fault;
    ours.sa_flags = SA_SIGINFO | SA_RESTART;
    sigfillset(&ours.sa_mask);
    __sigaction(SIGSEGV, &ours, nullptr);
    handler_installed = true;
}

bool trap_page(void* address, context& ctx, uar_page kind) {
    const fabric_lock lock; // also keeps this process's threads apart
    keep_trap_handler();
    const auto number = reinterpret_cast<uint64_t>(address);
    trapped_page* page = find_page(number); // left by a mapping that is gone
    page = page != nullptr ? page : find_page(0);
    if (page == nullptr && pages_used == max_pages) {
        return false;
    }
    page = page != nullptr ? page : &pages[pages_used++];
    page->region = ctx.page;
    page->kind = kind;
    page->address = number;
    return true;
}

void untrap_pages(const context& ctx) {
    const fabric_lock lock;
    for (trapped_page& page : std::span(pages, pages_used)) {
        if (page.region == ctx.page) {
            page.address = 0;
        }
    }
}

MLX4SIM_HOOK(int, sigaction, (int number, const struct sigaction* action, struct sigaction* old)) {
    if (number == SIGSEGV && handler_installed) {
        const struct sigaction before = program_action;
        program_action = action != nullptr ? *action : before;
        if (old != nullptr) {
            *old = before;
        }
        return 0;
    }
    if (action == nullptr) {
        return MLX4SIM_NEXT(sigaction)(number, action, old);
    }
    struct sigaction adjusted = *action;
    without_sigsegv(&action->sa_mask, adjusted.sa_mask);
    return MLX4SIM_NEXT(sigaction)(number, &adjusted, old);
}

MLX4SIM_HOOK(sighandler_t, signal, (int number, sighandler_t handler)) {
    if (number != SIGSEGV || !handler_installed) {
        return MLX4SIM_NEXT(signal)(number, handler);
    }
    const sighandler_t before = program_action.sa_handler;
    program_action = {};
    program_action.sa_handler = handler;
    return before;
}

MLX4SIM_HOOK(int, sigprocmask, (int how, const sigset_t* set, sigset_t* old)) {
    sigset_t copy;
    return MLX4SIM_NEXT(sigprocmask)(how, how == SIG_UNBLOCK ? set : without_sigsegv(set, copy),
                                     old);
}

MLX4SIM_HOOK(int, pthread_sigmask, (int how, const sigset_t* set, sigset_t* old)) {
    sigset_t copy;
    return MLX4SIM_NEXT(pthread_sigmask)(how, how == SIG_UNBLOCK ? set : without_sigsegv(set, copy),
                                         old);
}

} // namespace mlx4sim
