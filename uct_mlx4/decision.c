// SPDX-License-Identifier: BSD-3-Clause
// A copy of UCX gets the transports if the node has an active port, the user has not switched them
// off, and a binary fits that UCX. Without a port nothing is opened, and nothing is printed.
#define _GNU_SOURCE
#include "uct_mlx4/decision.h"

#include "uct_mlx4/engine_choice.h"
#include "uct_mlx4/node.h"
#include "uct_mlx4/off_switch.h"
#include "uct_mlx4/symbols.h"

#include <dirent.h>
#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define VERSION_FOLDER "ucx-"

struct ucx_version {
    unsigned major, minor, release;
};

// The path of `name` in the folder of the library that holds `code`.
static void path_beside(const void* code, const char* name, char path[PATH_MAX]) {
    const char* library = library_of(code);
    const char* slash = strrchr(library, '/');
    snprintf(path, PATH_MAX, "%.*s%s", slash ? (int)(slash + 1 - library) : 0, library, name);
}

// Returns whether this installation has a binary in the folder, and its path in any case.
static bool find_binary(const char* folder, char path[PATH_MAX]) {
    char name[2 * NAME_MAX];
    snprintf(name, sizeof(name), "%s/transports%s.so", folder,
             chosen_engine() == verbs_engine ? "-verbs" : "");
    path_beside(find_binary, name, path);
    return access(path, F_OK) == 0;
}

static int is_installed_version(const struct dirent* entry) {
    char path[PATH_MAX];
    return strncmp(entry->d_name, VERSION_FOLDER, strlen(VERSION_FOLDER)) == 0 &&
           find_binary(entry->d_name, path);
}

static void list_installed_versions(char* text, size_t size) {
    char folder[PATH_MAX];
    path_beside(list_installed_versions, ".", folder);
    struct dirent** found = NULL;
    const int count = scandir(folder, &found, is_installed_version, versionsort);
    snprintf(text, size, "(none)");
    size_t used = 0;
    for (int i = 0; i < count; ++i) {
        if (used < size) {
            used += snprintf(text + used, size - used, "%s%s", i ? ", " : "",
                             found[i]->d_name + strlen(VERSION_FOLDER));
        }
        free(found[i]);
    }
    free(found);
}

static const char rebuild[] = "build uct-mlx4 with --with-ucx set to this UCX";

static void give_up(const char* which_ucx, const char* why, const char* cure) {
    char versions[128];
    list_installed_versions(versions, sizeof(versions));
    fprintf(stderr,
            "uct-mlx4: installed for UCX %s, but cannot load into this program's UCX %s: %s. "
            "Using stock transports; %s.\n",
            versions, which_ucx, why, cure);
}

static const char* cure_for_dlopen(const char* error) {
    if (strstr(error, "No such file") != NULL) {
        return "install that library, or add its folder to LD_LIBRARY_PATH";
    }
    return strstr(error, "version `") != NULL
               ? "that library is older than the build's, so build uct-mlx4 where the program runs"
               : rebuild;
}

// Only libucp can tell UCX's version, so it is loaded even for a program that uses UCT alone. It is
// never closed, since an old libucp leaves dangling tables in libucs when it is.
static bool read_version(const void* libuct, struct ucx_version* version) {
    char path[PATH_MAX];
    path_beside(libuct, "libucp.so.0", path);
    void (*get)(unsigned*, unsigned*, unsigned*) = definition_in(path, "ucp_get_version");
    if (get == NULL) {
        void* libucp = dlopen(path, RTLD_LAZY | RTLD_LOCAL);
        get = libucp ? dlsym(libucp, "ucp_get_version") : NULL;
    }
    if (get == NULL) {
        char error[2 * PATH_MAX];
        snprintf(error, sizeof(error), "%s", dlerror());
        give_up("of unknown version", error, rebuild);
        return false;
    }
    get(&version->major, &version->minor, &version->release);
    return true;
}

// Returns null, or else what is wrong with the binary.
static const char* start(void* binary, struct ucx_version version, struct transports* entries) {
    __typeof__(uct_mlx4_start)* start_entry = dlsym(binary, "uct_mlx4_start");
    entries->after_query_components = dlsym(binary, "uct_mlx4_after_query_components");
    entries->with_aliases = dlsym(binary, "uct_mlx4_with_aliases");
    entries->wireup_resources = dlsym(binary, "uct_mlx4_wireup_resources");
    entries->fence = dlsym(binary, "uct_mlx4_fence");
    dlerror();
    return start_entry && entries->after_query_components && entries->with_aliases &&
                   entries->wireup_resources && entries->fence
               ? start_entry(version.major, version.minor)
               : "the binary for that version is from another release of uct-mlx4";
}

static bool load(struct ucx_version version, struct transports* entries) {
    char which[40], folder[40], path[PATH_MAX];
    snprintf(which, sizeof(which), "%u.%u.%u", version.major, version.minor, version.release);
    snprintf(folder, sizeof(folder), VERSION_FOLDER "%u.%u", version.major, version.minor);
    if (!find_binary(folder, path)) {
        give_up(which, "there is no binary for that version", rebuild);
        return false;
    }
    // Never closed: UCX keeps pointers into it, and it keeps UCX loaded in turn.
    void* binary = dlopen(path, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (binary == NULL) {
        char error[2 * PATH_MAX];
        snprintf(error, sizeof(error), "%s", dlerror());
        give_up(which, error, cure_for_dlopen(error));
        return false;
    }
    const char* mismatch = start(binary, version, entries);
    if (mismatch != NULL) {
        give_up(which, mismatch, rebuild);
    }
    return mismatch == NULL;
}

// The dynamic linker binds a binary to the UCX in the global scope, or else to the one with the
// usual name. A Python wheel gives its copy another name, so ours would land in the wrong UCX.
static bool binary_would_bind_to(const void* libuct) {
    const void* global = definition_in(NULL, LIBUCT_MARK);
    return definition_in(LIBUCT, LIBUCT_MARK) == libuct && (global == NULL || global == libuct);
}

static bool is_wanted(void) {
    const enum off_switch position = read_off_switch();
    if (position == off_switch_unreadable) {
        fprintf(stderr,
                "uct-mlx4: " OFF_SWITCH " is '%s', which is neither y nor n. Using stock "
                "transports; unset it to use ours.\n",
                off_switch_value());
    }
    if (position == transports_enabled && chosen_engine() == engine_unreadable) {
        fprintf(stderr,
                "uct-mlx4: " ENGINE_VARIABLE " is '%s', which is neither native nor verbs. Using "
                "stock transports; unset it to use ours.\n",
                getenv(ENGINE_VARIABLE));
        return false;
    }
    return position == transports_enabled;
}

static bool decide(const void* libuct, struct transports* entries) {
    if (!node_has_active_port() || !is_wanted()) {
        return false;
    }
    if (!binary_would_bind_to(libuct)) {
        char which[PATH_MAX];
        snprintf(which, sizeof(which), "in %s", library_of(libuct));
        give_up(which, "it is a private or a second copy", "have the program use one shared UCX");
        return false;
    }
    struct ucx_version version;
    return read_version(libuct, &version) && load(version, entries);
}

// The decision for one copy of UCX. It is kept by file name and not by address, since a copy
// without our transports may be unloaded, and loaded again elsewhere.
struct ucx_copy {
    struct ucx_copy* next;
    bool is_served;
    struct transports entries;
    char libuct_file[];
};

const struct transports* transports_of(const void* libuct) {
    // Recursive, because the transports may call an interposed function as they start.
    static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
    static struct ucx_copy* copies;
    if (libuct == NULL) {
        return NULL;
    }
    const char* file = library_of(libuct);
    const size_t file_size = strlen(file) + 1;
    pthread_mutex_lock(&lock);
    struct ucx_copy* copy = copies;
    while (copy != NULL && strcmp(copy->libuct_file, file) != 0) {
        copy = copy->next;
    }
    if (copy == NULL && (copy = calloc(1, sizeof(*copy) + file_size)) != NULL) {
        memcpy(copy->libuct_file, file, file_size);
        copy->next = copies;
        copies = copy;
        copy->is_served = decide(libuct, &copy->entries);
    }
    const struct transports* found = copy != NULL && copy->is_served ? &copy->entries : NULL;
    pthread_mutex_unlock(&lock);
    return found;
}
