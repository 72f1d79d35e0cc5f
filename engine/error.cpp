// SPDX-License-Identifier: BSD-3-Clause
// Formats error messages.
#include "engine/error.h"

#include <cstdarg>
#include <cstdio>
#include <cstring>

namespace mlx4 {
namespace {

constexpr size_t longest_message = 1024;

} // namespace

std::string format(const char* pattern, ...) {
    char text[longest_message];
    va_list arguments;
    va_start(arguments, pattern);
    std::vsnprintf(text, sizeof text, pattern, arguments);
    va_end(arguments);
    return text;
}

void fail(int code, const char* pattern, ...) {
    char text[longest_message];
    va_list arguments;
    va_start(arguments, pattern);
    std::vsnprintf(text, sizeof text, pattern, arguments);
    va_end(arguments);
    throw error(code, text);
}

void fail_to(const char* action, int code) {
    fail(code, "cannot %s: %s", action, std::strerror(code));
}

} // namespace mlx4
