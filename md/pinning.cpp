// SPDX-License-Identifier: BSD-3-Clause
// Compares the need for pinned memory with the limit.
#include "md/pinning.h"

#include "engine/error.h"
#include "md/locality.h"

#include <sys/resource.h>

#include <algorithm>
#include <atomic>
#include <fstream>
#include <utility>

namespace mlx4 {
namespace {

std::atomic<size_t> pinned_by_us{0};
std::atomic<size_t> most_pinned{0};
std::atomic<size_t> refusals{0};

// The kernel's count, which also covers other users of verbs in the process.
size_t pinned_according_to_kernel() {
    constexpr std::string_view key = "VmPin:";
    std::ifstream status("/proc/self/status");
    for (std::string line; std::getline(status, line);) {
        if (line.starts_with(key)) {
            return std::strtoul(line.c_str() + key.size(), nullptr, 10) * 1024;
        }
    }
    return 0;
}

} // namespace

pinned_bytes::pinned_bytes(size_t bytes) noexcept : bytes_(bytes) {
    const size_t now = pinned_by_us += bytes_;
    for (size_t most = most_pinned; most < now && !most_pinned.compare_exchange_weak(most, now);) {
    }
}

pinned_bytes::pinned_bytes(pinned_bytes&& other) noexcept
    : bytes_(std::exchange(other.bytes_, 0)) {}

pinned_bytes& pinned_bytes::operator=(pinned_bytes other) noexcept {
    std::swap(bytes_, other.bytes_);
    return *this;
}

pinned_bytes::~pinned_bytes() {
    pinned_by_us -= bytes_;
}

size_t peak_pinned_bytes() noexcept {
    return most_pinned;
}

size_t refused_registrations() noexcept {
    return refusals;
}

void count_refused_registration() noexcept {
    ++refusals;
}

size_t spare_lockable_bytes() noexcept {
    rlimit limit{.rlim_cur = RLIM_INFINITY, .rlim_max = RLIM_INFINITY};
    getrlimit(RLIMIT_MEMLOCK, &limit);
    return limit.rlim_cur / 2 - std::min<size_t>(pinned_by_us, limit.rlim_cur / 2);
}

std::string explain_pin_failure(size_t bytes, const std::string& otherwise) {
    const size_t need =
        std::max(pinned_by_us.load(), pinned_according_to_kernel()) + round_to_pages(bytes);
    rlimit limit{};
    if (getrlimit(RLIMIT_MEMLOCK, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY &&
        need > limit.rlim_cur) {
        return format("this process needs %zu bytes of locked memory and is limited to %ju; set "
                      "'ulimit -l unlimited' for the job",
                      need, static_cast<uintmax_t>(limit.rlim_cur));
    }
    return format("this process needs %zu bytes of locked memory, which it is allowed, so %s", need,
                  otherwise.c_str());
}

} // namespace mlx4
