// SPDX-License-Identifier: BSD-3-Clause
// Opens the transports that were built for whichever UCX a process turns out to use.
//
// This library is preloaded into every process of a job, so it is plain C, depends on no UCX,
// and opens nothing until UCX starts. UCX 1.22 can also load it by itself, from UCX_PLUGIN_PATH.
#define _GNU_SOURCE
#include "uct_mlx4/loader.h"

#include "uct_mlx4/symbols.h"

#include <dlfcn.h>
#include <glob.h>
#include <limits.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define VERSION_FOLDER "ucx-"
#define TRANSPORTS "transports.so"

// The two values of ucs_status_t that are returned from here.
enum { status_ok = 0, status_no_element = -12 };

typedef int (*query_components_fn)(void* components, unsigned* count);
typedef void (*get_version_fn)(unsigned* major, unsigned* minor, unsigned* release);

// Set once the transports are loaded.
static __typeof__(uct_mlx4_with_aliases)* with_aliases;
static __typeof__(uct_mlx4_after_query_components)* after_query;
static __typeof__(uct_mlx4_wireup_resources)* wireup_resources;

// The path of `name` in the folder of the library that holds `code`.
static void path_beside(const void* code, const char* name, char path[PATH_MAX]) {
    const char* library = library_of(code);
    const char* slash = strrchr(library, '/');
    snprintf(path, PATH_MAX, "%.*s%s", slash ? (int)(slash + 1 - library) : 0, library, name);
}

// Lists the UCX versions that this installation has transports for.
static void installed_versions(char* text, size_t size) {
    char pattern[PATH_MAX];
    path_beside(installed_versions, VERSION_FOLDER "*/" TRANSPORTS, pattern);
    snprintf(text, size, "(none)");
    glob_t found;
    if (glob(pattern, 0, NULL, &found) != 0) {
        return;
    }
    for (size_t i = 0, used = 0; i < found.gl_pathc && used < size; ++i) {
        *strrchr(found.gl_pathv[i], '/') = '\0';
        const char* version = strrchr(found.gl_pathv[i], '-') + 1;
        used += snprintf(text + used, size - used, "%s%s", i ? ", " : "", version);
    }
    globfree(&found);
}

static const char rebuild[] = "build uct-mlx4 with --with-ucx set to this UCX";
static const char supply_library[] = "install that library, or add its folder to LD_LIBRARY_PATH";

static void give_up(const char* ucx_version, const char* why, const char* cure) {
    char versions[128];
    installed_versions(versions, sizeof(versions));
    fprintf(stderr,
            "uct-mlx4: installed for UCX %s, but cannot load into this program's UCX %s: %s. "
            "Using stock transports; %s.\n",
            versions, ucx_version, why, cure);
}

static void load_transports(void) {
    // Only libucp can tell the version; a program that uses UCT alone has not loaded it.
    char path[PATH_MAX];
    path_beside(next_definition("uct_query_components"), "libucp.so.0", path);
    void* libucp = dlopen(path, RTLD_LAZY | RTLD_LOCAL);
    get_version_fn get_version = libucp ? (get_version_fn)dlsym(libucp, "ucp_get_version") : NULL;
    if (get_version == NULL) {
        give_up("of unknown version", dlerror(), rebuild);
        return;
    }
    unsigned major, minor, release;
    get_version(&major, &minor, &release);
    char version[40], name[64];
    snprintf(version, sizeof(version), "%u.%u.%u", major, minor, release);
    snprintf(name, sizeof(name), VERSION_FOLDER "%u.%u/" TRANSPORTS, major, minor);

    path_beside(load_transports, name, path);
    if (access(path, F_OK) != 0) {
        give_up(version, "there is no binary for that version", rebuild);
        return;
    }
    // Never closed: UCX keeps pointers into it, and it keeps UCX loaded in turn.
    void* transports = dlopen(path, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    __typeof__(uct_mlx4_start)* start = transports ? dlsym(transports, "uct_mlx4_start") : NULL;
    const char* mismatch = start ? start(major, minor) : dlerror();
    if (mismatch != NULL) {
        const bool lacks_library = transports == NULL && strstr(mismatch, "No such file") != NULL;
        give_up(version, mismatch, lacks_library ? supply_library : rebuild);
        return;
    }
    with_aliases = dlsym(transports, "uct_mlx4_with_aliases");
    after_query = dlsym(transports, "uct_mlx4_after_query_components");
    wireup_resources = dlsym(transports, "uct_mlx4_wireup_resources");
}

static void load_transports_once(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_transports);
}

// UCX calls this in a library that it found on UCX_PLUGIN_PATH.
EXPORTED int ucs_module_global_init(void) {
    load_transports_once();
    return status_ok;
}

// Takes the place of libuct's function when this library is preloaded.
EXPORTED int uct_query_components(void* components, unsigned* count) {
    const query_components_fn real = next_definition("uct_query_components");
    if (real == NULL) {
        return status_no_element;
    }
    load_transports_once();
    const int status = real(components, count);
    if (after_query != NULL) {
        after_query();
    }
    return status;
}

EXPORTED int ucp_wireup_msg_prepare(void* ep, uint8_t type, const void* resources, void* a, void* b,
                                    void* c, void* d, void* e, void* f) {
    static __typeof__(ucp_wireup_msg_prepare)* real;
    real = real ? real : next_definition("ucp_wireup_msg_prepare");
    uint64_t scratch[2];
    resources = wireup_resources ? wireup_resources(ep, type, resources, scratch) : resources;
    return real(ep, type, resources, a, b, c, d, e, f);
}

struct ucp_init_call {
    int (*real)(unsigned major, unsigned minor, const void* params, void* config, void* context);
    unsigned major, minor;
    const void* params;
    void* config;
    void* context;
};

static int call_ucp_init(void* argument) {
    const struct ucp_init_call* call = argument;
    return call->real(call->major, call->minor, call->params, call->config, call->context);
}

// Takes the place of the function behind ucp_init(), so that UCX_TLS's aliases include our names.
EXPORTED int ucp_init_version(unsigned major, unsigned minor, const void* params, void* config,
                              void* context) {
    struct ucp_init_call call = {
        next_definition("ucp_init_version"), major, minor, params, config, context};
    if (call.real == NULL) {
        return status_no_element;
    }
    load_transports_once();
    if (with_aliases == NULL) {
        return call_ucp_init(&call);
    }
    if (config != NULL) {
        return with_aliases(config, call_ucp_init, &call);
    }
    int (*read_config)(const char*, const char*, void**) = next_definition("ucp_config_read");
    void (*release_config)(void*) = next_definition("ucp_config_release");
    int status = read_config(NULL, NULL, &call.config);
    if (status == status_ok) {
        status = with_aliases(call.config, call_ucp_init, &call);
        release_config(call.config);
    }
    return status;
}
