// SPDX-License-Identifier: BSD-3-Clause
// Keeps the results of look-ups for each libucp, and finds them by the address range of its code.
#define _GNU_SOURCE
#include "uct_mlx4/libucp.h"

#include "uct_mlx4/symbols.h"

#include <link.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

struct segment {
    uintptr_t start, size;
};

// Records are never changed or freed. A newer one hides an older one for the same addresses.
struct record {
    const struct record* older;
    struct segment code;
    struct libucp found;
};

static const struct record* _Atomic newest;

static bool holds(struct segment code, uintptr_t address) {
    return address - code.start < code.size;
}

// Widens the segment in `argument`, which starts as one address, to the loaded one around it.
static int widen_to_segment(struct dl_phdr_info* library, size_t size, void* argument) {
    (void)size;
    struct segment* wanted = argument;
    for (unsigned i = 0; i < library->dlpi_phnum; ++i) {
        const ElfW(Phdr)* header = &library->dlpi_phdr[i];
        const struct segment loaded = {library->dlpi_addr + header->p_vaddr, header->p_memsz};
        if (header->p_type == PT_LOAD && holds(loaded, wanted->start)) {
            *wanted = loaded;
            return 1;
        }
    }
    return 0;
}

static const struct record* record_for(const void* caller) {
    const struct record* each = newest;
    while (each != NULL && !holds(each->code, (uintptr_t)caller)) {
        each = each->older;
    }
    return each;
}

struct libucp look_up_libucp(const void* caller) {
    struct record fresh = {
        .code = {(uintptr_t)caller, 1},
        .found = {.transports = transports_of(definition_for(caller, LIBUCT_MARK)),
                  .ucp_context_dev_tl_bitmap = definition_for(caller, "ucp_context_dev_tl_bitmap"),
                  .ucp_tl_bitmap_str = definition_for(caller, "ucp_tl_bitmap_str"),
                  .ucp_wireup_msg_prepare = definition_for(caller, "ucp_wireup_msg_prepare"),
                  .ucp_worker_fence = definition_for(caller, "ucp_worker_fence")}};
    dl_iterate_phdr(widen_to_segment, &fresh.code);

    const struct record* known = record_for(caller);
    const bool is_known = known != NULL && known->code.start == fresh.code.start &&
                          known->code.size == fresh.code.size &&
                          memcmp(&known->found, &fresh.found, sizeof(fresh.found)) == 0;
    struct record* added = is_known ? NULL : malloc(sizeof(*added));
    if (added != NULL) {
        *added = fresh;
        while (!atomic_compare_exchange_weak(&newest, &added->older, added)) {
        }
    }
    return fresh.found;
}

struct libucp libucp_of(const void* caller) {
    const struct record* known = record_for(caller);
    return known ? known->found : look_up_libucp(caller);
}

// Other users of UCT have records too, with no libucp or with the same one.
const struct libucp* only_libucp(void) {
    const struct libucp* only = NULL;
    for (const struct record* each = newest; each != NULL; each = each->older) {
        if (only == NULL || only->ucp_worker_fence == NULL) {
            only = &each->found;
        } else if (each->found.ucp_worker_fence != NULL &&
                   each->found.ucp_worker_fence != only->ucp_worker_fence) {
            return NULL;
        }
    }
    return only != NULL && only->ucp_worker_fence != NULL ? only : NULL;
}
