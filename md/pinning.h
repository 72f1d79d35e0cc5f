// SPDX-License-Identifier: BSD-3-Clause
// Counts the memory that this process has pinned, to explain why the kernel refused more.
#pragma once

#include <cstddef>
#include <string>

namespace mlx4 {

// Adds to the process's count of pinned memory while it lives.
class pinned_bytes {
public:
    pinned_bytes() = default;
    explicit pinned_bytes(size_t bytes) noexcept;
    pinned_bytes(pinned_bytes&& other) noexcept;
    pinned_bytes& operator=(pinned_bytes other) noexcept;
    ~pinned_bytes();

    size_t size() const noexcept { return bytes_; }

private:
    size_t bytes_ = 0;
};

// The process's totals, for its report. They include what stock's transports register on a shared
// memory domain.
size_t peak_pinned_bytes() noexcept;
size_t refused_registrations() noexcept;
void count_refused_registration() noexcept;

// How much more may be pinned for buffers that only make a job faster. Half of the limit on locked
// memory is kept for the user's buffers, and for those that a job cannot do without.
size_t spare_lockable_bytes() noexcept;

// Why pinning `bytes` more may have failed for lack of memory, with the cure. It blames the limit
// on locked memory only if the need passes it, and `otherwise` if not.
std::string explain_pin_failure(size_t bytes, const std::string& otherwise);

} // namespace mlx4
