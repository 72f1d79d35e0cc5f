// SPDX-License-Identifier: BSD-3-Clause
// Recognises the value of an environment variable, as people type it.
#pragma once

#include <stdbool.h>
#include <string.h>
#include <strings.h>

// Ignores letter case, and the blanks and quotes that a job script or an env file leaves around.
static inline bool is_one_of(const char* value, const char* const* words) {
    static const char padding[] = " \t\r\n\"'";
    value += strspn(value, padding);
    for (; *words; ++words) {
        const size_t length = strlen(*words);
        if (strncasecmp(value, *words, length) == 0 &&
            value[length + strspn(value + length, padding)] == '\0') {
            return true;
        }
    }
    return false;
}
