// SPDX-License-Identifier: BSD-3-Clause
// Stands for transports.so, and prints which of its entries the loader calls.
#include "uct_mlx4/loader_entry.h"

#include <stdio.h>

const char* uct_mlx4_start(unsigned major, unsigned minor) {
    printf("entry start %u.%u\n", major, minor);
    return NULL;
}

void uct_mlx4_after_query_components(void) {
    printf("entry after_query_components\n");
}

int uct_mlx4_with_aliases(void* ucp_config, int (*init)(void*), void* argument) {
    (void)ucp_config;
    return init(argument);
}

// Passes a copy of the bitmap, to which a build for the mock UCX adds a bit.
const void* uct_mlx4_wireup_resources(void* ep, uint8_t type, const void* tl_bitmap,
                                      uint64_t scratch[2]) {
    (void)ep;
    printf("entry wireup_resources %d\n", type);
    const uint64_t* given = tl_bitmap;
    scratch[0] = given[0];
    scratch[1] = given[1];
#ifdef ADDED_BIT
    scratch[1] |= ADDED_BIT;
#endif
    return scratch;
}

int uct_mlx4_fence(void* worker, void* ucp_fence) {
    return ((int8_t(*)(void*))ucp_fence)(worker);
}
