// SPDX-License-Identifier: BSD-3-Clause
// A library that stands for both libuct and libucp of UCX 1.MINOR, and prints what it is given.
#include <inttypes.h>
#include <stdio.h>

#ifndef MINOR
#define MINOR 13
#endif

void ucp_get_version(unsigned* major, unsigned* minor, unsigned* release) {
    *major = 1;
    *minor = MINOR;
    *release = 0;
}

void uct_release_component_list(void) {}

int8_t uct_query_components(void* components, unsigned* count) {
    (void)components;
    *count = 7;
    printf("query\n");
    return 0;
}

// As up to UCX 1.10.
uint64_t ucp_context_dev_tl_bitmap(void* context, const char* device) {
    return context == NULL && device[0] == 'l' ? UINT64_C(0x8000000000000105) : 0;
}

// With the nine arguments of UCX 1.22.
int8_t ucp_wireup_msg_prepare(const char* ep, uint8_t type, const uint64_t* tl_bitmap, long a,
                              long b, long c, long d, long e, long f) {
    printf("prepare %s %d %" PRIx64 " %" PRIx64 " %ld %ld %ld %ld %ld %ld\n", ep, type,
           tl_bitmap[0], tl_bitmap[1], a, b, c, d, e, f);
    return -2;
}

// The rest call those as libucp does, through the dynamic linker.
int start(void) {
    unsigned count = 0;
    const int8_t status = uct_query_components(NULL, &count);
    printf("status %d, %u components\n", status, count);
    return fflush(stdout);
}

int print_bitmap(void) {
    printf("bitmap %" PRIx64 "\n", ucp_context_dev_tl_bitmap(NULL, "lo"));
    return fflush(stdout);
}

int wire_up(void) {
    const uint64_t tl_bitmap[2] = {1, 2};
    printf("status %d\n", ucp_wireup_msg_prepare("ep", 3, tl_bitmap, 4, 5, 6, 7, 8, 9));
    return fflush(stdout);
}
