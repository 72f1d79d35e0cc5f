// SPDX-License-Identifier: BSD-3-Clause
// Looks up symbols in every loaded library, whatever its scope.
#define _GNU_SOURCE
#include "uct_mlx4/symbols.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

struct library_search {
    unsigned to_skip;
    char name[PATH_MAX];
};

static int copy_name(struct dl_phdr_info* library, size_t size, void* argument) {
    (void)size;
    struct library_search* search = argument;
    if (search->to_skip-- > 0) {
        return 0;
    }
    snprintf(search->name, sizeof(search->name), "%s", library->dlpi_name);
    return 1;
}

const char* library_of(const void* code) {
    Dl_info info;
    return dladdr(code, &info) ? info.dli_fname : "";
}

// Two installations may be preloaded. The first serves, and passes over the second.
static bool is_in_a_loader(const void* code) {
    return strstr(library_of(code), "libuct_mlx4") != NULL;
}

// RTLD_NEXT misses a library in a local scope, which is where Open MPI opens UCX, and Python opens
// MPI. Each name is copied out first, since dlopen() can deadlock inside dl_iterate_phdr().
static void* find_in_local_scopes(const char* name) {
    for (unsigned index = 0;; ++index) {
        struct library_search search = {.to_skip = index};
        if (dl_iterate_phdr(copy_name, &search) == 0) {
            return NULL;
        }
        void* library = dlopen(search.name, RTLD_LAZY | RTLD_NOLOAD);
        if (library == NULL) {
            continue;
        }
        void* found = dlsym(library, name);
        dlclose(library);
        if (found != NULL && !is_in_a_loader(found)) {
            return found;
        }
    }
}

void* next_definition(const char* name) {
    void* found = dlsym(RTLD_NEXT, name);
    if (found == NULL || is_in_a_loader(found)) {
        found = find_in_local_scopes(name);
    }
    dlerror(); // the program must not find our failed lookups there
    return found;
}
