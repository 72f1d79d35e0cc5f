// SPDX-License-Identifier: BSD-3-Clause
// A string of fixed capacity, for code that must not allocate.
#pragma once

#include <algorithm>
#include <cstdarg>
#include <cstdio>
#include <string_view>

namespace mlx4sim {

// UCX reacts to malloc's system calls by deregistering memory, which takes the fabric's lock. So
// nothing that runs under that lock may allocate. What does not fit is cut off.
class text {
public:
    text() { chars_[0] = '\0'; }

    [[gnu::format(printf, 2, 3)]] explicit text(const char* format, ...) {
        va_list args;
        va_start(args, format);
        append(format, args);
        va_end(args);
    }

    [[gnu::format(printf, 2, 3)]] text& add(const char* format, ...) {
        va_list args;
        va_start(args, format);
        append(format, args);
        va_end(args);
        return *this;
    }

    text& add_view(std::string_view more) {
        return add("%.*s", static_cast<int>(more.size()), more.data());
    }

    const char* c_str() const { return chars_; }
    size_t size() const { return size_; }
    bool empty() const { return size_ == 0; }

private:
    static constexpr size_t capacity = 1024;

    void append(const char* format, va_list args) {
        // NOLINTNEXTLINE(clang-analyzer-valist.Uninitialized): both callers start the list
        const int wanted = vsnprintf(chars_ + size_, capacity - size_, format, args);
        size_ = std::min(capacity - 1, size_ + static_cast<size_t>(std::max(wanted, 0)));
    }

    size_t size_ = 0;
    char chars_[capacity];
};

} // namespace mlx4sim
