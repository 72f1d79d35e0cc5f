// SPDX-License-Identifier: BSD-3-Clause
// Creates, maps and locks the fabric's file.
#include "sim/fabric/fabric.h"

#include "sim/fabric/os.h"
#include "sim/fabric/parse.h"

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <sys/mman.h>

namespace mlx4sim {

std::byte* shared_base = nullptr;

namespace {

constexpr uint64_t layout_mark = 0x6d6c7834'00000000 + sizeof(fabric);

// A waiter that is stopped just as it is woken takes the wake-up with it, so nobody waits for long.
constexpr long lock_patience_ns = 10 * millisecond;

int map_file(const char* directory, int flags) {
    const int fd = os::open(text("%s/fabric", directory).c_str(), O_RDWR | flags);
    if (fd < 0) {
        return errno;
    }
    void* memory = MAP_FAILED;
    if ((flags & O_CREAT) == 0 || ftruncate(fd, sizeof(fabric)) == 0) {
        memory = mmap(nullptr, sizeof(fabric), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    }
    const int error = memory == MAP_FAILED ? errno : 0;
    os::close(fd);
    if (error == 0) {
        madvise(memory, sizeof(fabric), MADV_DONTDUMP);
        shared_base = static_cast<std::byte*>(memory);
    }
    return error;
}

int map_private_memory() {
    void* memory = mmap(nullptr, sizeof(fabric), PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED) {
        return errno;
    }
    shared_base = static_cast<std::byte*>(memory);
    return 0;
}

void attach_once() {
    const char* directory = getenv(directory_variable);
    if (directory == nullptr) {
        return;
    }
    if (const int error = map_file(directory, 0)) {
        os::complain(text("cannot join the fabric in %s: %s", directory, strerror(error)));
    } else if (shared().layout != layout_mark) {
        os::complain(text("the mlx4sim command and libmlx4sim.so are from different builds"));
        shared_base = nullptr;
    }
}

bool lock_for_a_while(pthread_mutex_t& mutex) {
    int result = pthread_mutex_trylock(&mutex);
    if (result == EBUSY) {
        timespec limit{};
        clock_gettime(CLOCK_REALTIME, &limit);
        limit.tv_nsec += lock_patience_ns;
        limit.tv_sec += limit.tv_nsec / 1'000'000'000;
        limit.tv_nsec %= 1'000'000'000;
        result = pthread_mutex_timedlock(&mutex, &limit);
    }
    if (result == EOWNERDEAD) {
        result = pthread_mutex_consistent(&mutex);
    }
    return result == 0;
}

} // namespace

void random_stream::fill(void* data, size_t size) {
    for (size_t done = 0; done < size; done += sizeof(uint64_t)) {
        const uint64_t word = next();
        memcpy(static_cast<char*>(data) + done, &word, std::min(sizeof word, size - done));
    }
}

text create_fabric(const char* directory) {
    const char* place = directory != nullptr ? directory : "memory";
    if (const int error =
            directory != nullptr ? map_file(directory, O_CREAT | O_EXCL) : map_private_memory()) {
        return text("cannot create the fabric in %s: %s", place, strerror(error));
    }
    fabric& all = shared();
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&all.mutex, &attributes);
    pthread_mutexattr_destroy(&attributes);

    all.layout = layout_mark;
    all.supervisor = getpid();
    all.directory = text("%s", place);
    all.ranks_per_node = 1;
    all.clock_offset = -os::monotonic_ns();
    all.earliest_wake = never;
    for (uint32_t id = 0; id < max_nodes; ++id) {
        all.nodes[id].id = id;
        all.nodes[id].set = settings{};
    }
    return {};
}

bool attach_fabric() {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, attach_once);
    return shared_base != nullptr;
}

int node_from_environment() {
    for (const char* name :
         {"MLX4SIM_NODE", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID"}) {
        const char* value = getenv(name);
        if (value == nullptr || *value == '\0') {
            continue;
        }
        const uint64_t per_node = strcmp(name, "MLX4SIM_NODE") == 0 ? 1 : shared().ranks_per_node;
        if (const auto number = parse_number(value, 0, max_nodes * per_node - 1)) {
            return static_cast<int>(*number / per_node);
        }
        static std::atomic_flag said;
        if (!said.test_and_set()) {
            os::complain(text("%s=%s gives no node from 0 to %u", name, value, max_nodes - 1));
        }
        return -1;
    }
    return 0;
}

fabric_lock::fabric_lock(mode how) : how_(how) {
    if (how != mode::in_signal_handler) {
        const uint64_t all_signals = UINT64_MAX;
        syscall(SYS_rt_sigprocmask, SIG_BLOCK, &all_signals, &old_mask_, sizeof old_mask_);
    }
    fabric& all = shared();
    do {
        held_ = lock_for_a_while(all.mutex);
    } while (!held_ && how != mode::give_up_soon);
    if (held_ && !all.held) {
        all.now = os::monotonic_ns() + all.clock_offset;
    }
}

fabric_lock::~fabric_lock() {
    if (held_) {
        pthread_mutex_unlock(&shared().mutex);
    }
    if (how_ != mode::in_signal_handler) {
        syscall(SYS_rt_sigprocmask, SIG_SETMASK, &old_mask_, nullptr, sizeof old_mask_);
    }
}

void count(adapter& card, counter which, int64_t amount) {
    card.counted.add(which, amount);
    card.host->counted.add(which, amount);
    shared().counted.add(which, amount);
}

void count(port& via, counter which, int64_t amount) {
    via.counted.add(which, amount);
    count(*via.card, which, amount);
}

} // namespace mlx4sim
