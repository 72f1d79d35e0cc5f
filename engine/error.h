// SPDX-License-Identifier: BSD-3-Clause
// The exception that set-up code throws. The data path never does.
#pragma once

#include <string>
#include <system_error>

namespace mlx4 {

// An errno value with a message that is complete as it stands.
class error : public std::system_error {
public:
    error(int code, const char* message)
        : std::system_error(code, std::generic_category()), message_(message) {}

    const char* what() const noexcept override { return message_.what(); }

private:
    std::runtime_error message_; // unlike a string, it is copied without throwing
};

[[gnu::format(printf, 1, 2)]] std::string format(const char* pattern, ...);

[[noreturn, gnu::format(printf, 2, 3)]] void fail(int code, const char* pattern, ...);

// Throws "cannot <action>: <text of code>".
[[noreturn]] void fail_to(const char* action, int code);

} // namespace mlx4
