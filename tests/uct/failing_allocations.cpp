// SPDX-License-Identifier: BSD-3-Clause
// Fails each allocation that the loaded plug-in makes, in turn, from start-up to pool growth.
//
//     failing_allocations TRANSPORT
//
// Each trial is a process of its own, so that what is done once in a process is tried too.
#include "sim/mlx4sim.h"
#include "tools/uct/objects.h"

#include <dlfcn.h>
#include <execinfo.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <ucs/debug/log_def.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstring>
#include <stdexcept>
#include <thread>

namespace {

using namespace std::chrono_literals;

std::atomic<long> until_failure = -1;
std::atomic<long> live_blocks = 0;
std::atomic<int> complaints = 0;

// Whether the caller's caller is the plug-in, or libstdc++ on its behalf.
[[gnu::noinline]] bool is_for_plug_in() {
    std::array<void*, 10> frames{};
    const int depth = backtrace(frames.data(), frames.size());
    for (int i = 2; i < depth; ++i) {
        Dl_info where{};
        if (dladdr(frames[i], &where) != 0 &&
            std::strstr(where.dli_fname, "libstdc++") == nullptr) {
            return std::strstr(where.dli_fname, "transports.so") != nullptr;
        }
    }
    return false;
}

bool is_due() {
    return until_failure.fetch_sub(1) == 0;
}

// In front of each block, so that only the plug-in's are counted when they are freed.
struct alignas(64) header {
    bool is_counted;
};

void* allocate(size_t size, bool is_counted) noexcept {
    if (is_counted && is_due()) {
        return nullptr;
    }
    auto* block = static_cast<header*>(std::aligned_alloc(alignof(header), (size + 127) / 64 * 64));
    block->is_counted = is_counted;
    live_blocks += is_counted ? 1 : 0;
    return block + 1;
}

void* or_throw(void* block) {
    return block != nullptr ? block : throw std::bad_alloc();
}

void release(void* data) noexcept {
    if (data != nullptr) {
        header* block = static_cast<header*>(data) - 1;
        live_blocks -= block->is_counted ? 1 : 0;
        std::free(block);
    }
}

ucs_log_func_rc_t count_complaint(const char*, unsigned, const char*, ucs_log_level_t level,
                                  const ucs_log_component_config_t*, const char*, va_list) {
    complaints += level <= UCS_LOG_LEVEL_WARN ? 1 : 0;
    return level == UCS_LOG_LEVEL_FATAL ? UCS_LOG_FUNC_RC_CONTINUE : UCS_LOG_FUNC_RC_STOP;
}

// A burst of messages with atomics between them, which makes every pool grow.
void talk(const std::string& transport) {
    constexpr long burst = 300;
    const tools::node home(transport, "mlx4_0:1");
    if (!home.offers_transport()) {
        throw std::runtime_error("it is not listed");
    }
    const tools::region counter(home);
    tools::rank sender(home, 1, true), receiver(home);
    uct_ep_h ep = sender.connect(receiver, false);
    const auto repeat = [&](auto&& attempt) {
        long result = 0;
        while ((result = attempt()) == UCS_ERR_NO_RESOURCE && sender.failure == UCS_OK) {
            if (sender.progress() + receiver.progress() == 0) {
                std::this_thread::sleep_for(100us);
            }
        }
        tools::check(result < 0 ? static_cast<ucs_status_t>(result) : sender.failure, "send");
    };
    const auto pack = [](void*, void*) -> size_t { return 1000; };
    for (long i = 0; i < burst; ++i) {
        repeat([&] { return uct_ep_am_bcopy(ep, tools::rank::am_id, pack, nullptr, 0); });
        if (sender.attr.cap.atomic32.op_flags != 0 && i % 8 == 0) {
            repeat([&] {
                return uct_ep_atomic32_post(ep, UCT_ATOMIC_OP_ADD, 1, counter.address(),
                                            counter.rkey());
            });
        }
    }
    repeat([&] {
        return receiver.received == burst && sender.is_flushed() ? UCS_OK : UCS_ERR_NO_RESOURCE;
    });
}

// Anything else that is thrown, std::bad_alloc above all, has crossed the C interface.
bool works(const std::string& transport) {
    try {
        talk(transport);
        return true;
    } catch (const std::runtime_error&) {
        return false;
    }
}

struct outcome {
    bool was_reached, worked, complained, works_again;
    long blocks_left, adapter_left;
};

// The process ends by a signal if it hangs or crashes.
bool run_trial(const std::string& transport, long nth, outcome& shared) {
    if (const pid_t child = fork()) {
        int status = -1;
        return waitpid(child, &status, 0) == child && status == 0;
    }
    alarm(60);
    ucs_log_push_handler(count_complaint);
    until_failure = nth;
    shared.worked = works(transport);
    shared.was_reached = until_failure.exchange(-1) < 0;
    shared.complained = complaints > 0;
    shared.works_again = works(transport);
    shared.blocks_left = live_blocks;
    shared.adapter_left =
        mlx4sim_counter("contexts", MLX4SIM_ALL) + mlx4sim_counter("pinned_bytes", MLX4SIM_ALL);
    std::_Exit(0);
}

} // namespace

void* operator new(size_t size) {
    return or_throw(allocate(size, is_for_plug_in()));
}
void* operator new(size_t size, std::align_val_t) {
    return or_throw(allocate(size, is_for_plug_in()));
}
void operator delete(void* data) noexcept {
    release(data);
}
void operator delete(void* data, size_t) noexcept {
    release(data);
}
void operator delete(void* data, std::align_val_t) noexcept {
    release(data);
}
void operator delete(void* data, size_t, std::align_val_t) noexcept {
    release(data);
}

extern "C" [[gnu::visibility("default")]] void* mmap(void* address, size_t length, int protection,
                                                     int flags, int fd, off_t offset) noexcept {
    static const auto next = reinterpret_cast<decltype(&mmap)>(dlsym(RTLD_NEXT, "mmap"));
    if ((flags & MAP_ANONYMOUS) != 0 && until_failure >= 0 && is_for_plug_in() && is_due()) {
        errno = ENOMEM;
        return MAP_FAILED;
    }
    return next(address, length, protection, flags, fd, offset);
}

int main(int, char** argv) { // NOLINT(bugprone-exception-escape): that would fail the test
    auto& trial = *static_cast<outcome*>(
        mmap(nullptr, sizeof(outcome), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
    if (!run_trial(argv[1], LONG_MAX, trial) || !trial.worked) {
        std::puts("it does not work even with enough memory");
        return 1;
    }
    const long kept_for_ever = trial.blocks_left;
    long nth = 0, faults = 0;
    for (trial.was_reached = true; trial.was_reached; ++nth) {
        const char* fault = !run_trial(argv[1], nth, trial)      ? "crashed or hung"
                            : !trial.worked && !trial.complained ? "failed in silence"
                            : !trial.works_again                 ? "broke the next attempt"
                            : trial.blocks_left != kept_for_ever ? "leaked memory"
                            : trial.adapter_left != 0            ? "leaked the adapter's objects"
                                                                 : nullptr;
        if (fault != nullptr) {
            std::printf("allocation %ld %s\n", nth, fault);
            std::fflush(stdout);
            ++faults;
        }
    }
    std::printf("tried %ld allocations\n", nth - 1);
    return faults == 0 ? 0 : 1;
}
