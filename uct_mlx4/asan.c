// SPDX-License-Identifier: BSD-3-Clause
// AddressSanitizer stops a program in which any library comes before its own, in case that one
// replaces malloc() or another function that it watches. The loader replaces none of them.
#include "uct_mlx4/symbols.h"

// NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
EXPORTED const char* __asan_default_options(void) {
    return "verify_asan_link_order=0";
}
