// SPDX-License-Identifier: BSD-3-Clause
// Repeats the dynamic linker's search for a symbol, without the loader.
//
// RTLD_NEXT alone will not do. It misses a library in a local scope, which is where Python opens
// its modules, and it cannot tell which of two copies of a library a caller belongs to.
#define _GNU_SOURCE
#include "uct_mlx4/symbols.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <string.h>

const char* library_of(const void* code) {
    Dl_info info;
    return dladdr(code, &info) ? info.dli_fname : "";
}

void keep_loaded(const void* code) {
    dlopen(library_of(code), RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
}

void* definition_in(const char* library, const char* name) {
    void* handle = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
    void* found = NULL;
    if (handle != NULL) {
        found = dlsym(handle, name);
        dlclose(handle);
    }
    dlerror(); // the program must not find our failed lookups there
    return found;
}

// Returns `code`, or null if it lies in a loader. Two installations may be preloaded, and the first
// must then skip the second.
static void* unless_in_a_loader(void* code) {
    return code != NULL && strstr(basename(library_of(code)), "libuct_mlx4") == NULL ? code : NULL;
}

static struct link_map* link_map_of(const void* code) {
    Dl_info info;
    struct link_map* library = NULL;
    return dladdr1(code, &info, (void**)&library, RTLD_DL_LINKMAP) ? library : NULL;
}

static bool was_loaded_before(const struct link_map* first, const struct link_map* second) {
    while (second != NULL && (second = second->l_prev) != NULL) {
        if (second == first) {
            return true;
        }
    }
    return false;
}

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

// Each name is copied out first, since dlopen() can deadlock inside dl_iterate_phdr().
static void* first_definition_anywhere(const char* name) {
    void* found = NULL;
    for (unsigned index = 0; found == NULL; ++index) {
        struct library_search search = {.to_skip = index};
        if (dl_iterate_phdr(copy_name, &search) == 0) {
            break;
        }
        found = unless_in_a_loader(definition_in(search.name, name));
    }
    return found;
}

void* definition_for(const void* caller, const char* name) {
    void* global = unless_in_a_loader(dlsym(RTLD_NEXT, name));
    const struct link_map* calling = link_map_of(caller);
    void* own = calling ? unless_in_a_loader(definition_in(calling->l_name, name)) : NULL;
    dlerror();
    if (global == NULL) {
        // A caller may rely on its neighbours' libraries, or be hidden by a tail call.
        return own ? own : first_definition_anywhere(name);
    }
    // The global scope comes first, but only with the libraries that it held when the caller was
    // bound. If the global definition was loaded later, the caller uses its own dependency's.
    const struct link_map* holder = link_map_of(global);
    const bool was_bound_earlier = own != NULL && was_loaded_before(calling, holder) &&
                                   was_loaded_before(link_map_of(own), holder);
    return was_bound_earlier ? own : global;
}
