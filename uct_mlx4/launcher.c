// SPDX-License-Identifier: BSD-3-Clause
// Has mpirun give its ranks the loader and the off switch.
#define _GNU_SOURCE
#include "uct_mlx4/launcher.h"

#include "uct_mlx4/mca.h"
#include "uct_mlx4/off_switch.h"
#include "uct_mlx4/symbols.h"

#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PRELOAD "LD_PRELOAD"

// The item about LD_PRELOAD in a list such as "A=1;LD_PRELOAD=libjemalloc.so.2;B", or null.
static const char* find_preload(const char* list, const char* separator) {
    for (size_t length = 0; *(list += strspn(list, separator)) != '\0'; list += length) {
        length = strcspn(list, separator);
        if (strncmp(list, PRELOAD, strlen(PRELOAD)) == 0 &&
            (length == strlen(PRELOAD) || list[strlen(PRELOAD)] == '=')) {
            return list;
        }
    }
    return NULL;
}

// A copy of the list with the loader added to the value that it gives LD_PRELOAD, or null if it
// needs no change. An empty value is how a user asks for no loader.
static char* with_loader_added(const char* list, const char* separator) {
    const char* item = find_preload(list, separator);
    const size_t length = item ? strcspn(item, separator) : 0;
    if (length <= strlen(PRELOAD "=") ||
        memmem(item, length, "libuct_mlx4", strlen("libuct_mlx4"))) {
        return NULL;
    }
    char* mended = NULL;
    return asprintf(&mended, "%.*s:%s%s", (int)(item + length - list), list,
                    library_of(with_loader_added), item + length) < 0
               ? NULL
               : mended;
}

static bool is_launcher(const char* program) {
    static const char* const names[] = {"mpirun", "mpiexec", "orterun", "oshrun", "shmemrun"};
    const size_t length = strcspn(program, "."); // Debian has mpirun.openmpi
    for (size_t i = 0; i < sizeof(names) / sizeof(*names); ++i) {
        if (strlen(names[i]) == length && strncmp(names[i], program, length) == 0) {
            return true;
        }
    }
    return false;
}

// `mpirun -x LD_PRELOAD=libjemalloc.so.2` would replace the loader, and the job would run on stock
// transports in silence.
static void mend_arguments(int argc, char** argv) {
    for (int i = 2; i < argc; ++i) {
        char* mended = strcmp(argv[i - 1], "-x") == 0 ? with_loader_added(argv[i], "")
                       : strcmp(argv[i - 1], "mca_base_env_list") == 0
                           ? with_loader_added(argv[i], ";")
                           : NULL;
        if (mended != NULL) {
            argv[i] = mended;
        }
    }
}

// The C library gives constructors the array that main() will get. Nothing later will do, since
// Open MPI 5's mpirun calls none of the functions that the loader interposes.
__attribute__((constructor)) static void prepare_launcher(int argc, char** argv) {
    if (argc > 0 && argv != NULL && is_launcher(basename(argv[0]))) {
        mend_arguments(argc, argv);
        forward_off_switch();
    }
}

// A copy of the list that passes the loader on, or null if it needs no change.
static char* with_loader_forwarded(const char* list, const char* separator) {
    if (find_preload(list, separator) != NULL) {
        return with_loader_added(list, separator);
    }
    char* longer = NULL;
    return asprintf(&longer, "%s%s" PRELOAD, list, *list ? separator : "") < 0 ? NULL : longer;
}

// Open MPI 4's mpirun takes the variables to pass on either from mca_base_env_list, or from its -x
// options and those in parameter files, and refuses a job that uses both. So the loader joins the
// files' list only if the user has no mca_base_env_list ...
void forward_loader(const void* opal) {
    char** from_files = registered_string(opal, "mca_base_env_list_internal");
    if (from_files == NULL || getenv(PRELOAD) == NULL ||
        getenv("OMPI_MCA_mca_base_env_list") != NULL ||
        !is_launcher(program_invocation_short_name)) {
        return;
    }
    char* list = with_loader_forwarded(*from_files ? *from_files : "", ";");
    if (list != NULL) {
        free(*from_files);
        *from_files = list;
    }
}

// ... and otherwise that one, as mpirun hands it to this function of Open MPI.
EXPORTED int mca_base_var_process_env_list(char* list, char*** variables) {
    __typeof__(mca_base_var_process_env_list)* real =
        definition_for(CALLER, "mca_base_var_process_env_list");
    char** separator = registered_string(real, "mca_base_env_list_delimiter");
    char* longer = list && separator && *separator && getenv(PRELOAD)
                       ? with_loader_forwarded(list, *separator)
                       : NULL;
    const int status = real(longer ? longer : list, variables);
    free(longer);
    return status;
}
