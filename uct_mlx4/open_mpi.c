// SPDX-License-Identifier: BSD-3-Clause
// Gives Open MPI the defaults that let it use our transports, beneath all that a user or a site has
// chosen. A module cannot do that: a variable in the environment outranks every parameter file, and
// which files count depends on the Open MPI that runs.
#define _GNU_SOURCE
#include "uct_mlx4/open_mpi.h"

#include "uct_mlx4/symbols.h"

#include <dirent.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum parameter { pml, osc, btl, mtl, ucx_tls, pml_ucx_tls, parameter_count };

static const char* const variables[parameter_count] = {"OMPI_MCA_pml",
                                                       "OMPI_MCA_osc",
                                                       "OMPI_MCA_btl",
                                                       "OMPI_MCA_mtl",
                                                       "OMPI_MCA_opal_common_ucx_tls",
                                                       "OMPI_MCA_pml_ucx_tls"};

// What was last chosen for each parameter. Open MPI's parser passes its callback no argument.
static struct choice {
    bool made;
    bool by_site;
    char value[1024];
} choices[parameter_count];
static bool reading_site_file;

char** open_mpi_parameter(const char* name) {
    int (*find)(const char*, int*) = next_definition("mca_base_var_find_by_name");
    int (*get)(int, char***, void*, void*) = next_definition("mca_base_var_get_value");
    int index = 0;
    char** storage = NULL;
    return find && get && find(name, &index) == 0 && get(index, &storage, NULL, NULL) == 0 ? storage
                                                                                           : NULL;
}

static void choose(enum parameter which, const char* value, bool by_site) {
    choices[which] = (struct choice){.made = true, .by_site = by_site};
    snprintf(choices[which].value, sizeof(choices[which].value), "%s", value ? value : "");
}

static void note_line(const char* name, const char* value) {
    for (enum parameter which = 0; which < parameter_count; ++which) {
        if (strcmp(name, variables[which] + strlen("OMPI_MCA_")) == 0) {
            choose(which, value, reading_site_file);
        }
    }
}

// Reads the files that a parameter lists. The leftmost wins, so it comes last.
static void read_files_in(const char* parameter) {
    int (*parse)(const char*, __typeof__(note_line)*) = next_definition("opal_util_keyval_parse");
    char** listed = open_mpi_parameter(parameter);
    char* files = parse && listed && *listed ? strdup(*listed) : NULL;
    for (size_t start = files ? strlen(files) : 0; start > 0;) {
        while (start > 0 && strchr(",:", files[start - 1]) == NULL) {
            --start;
        }
        reading_site_file = strcmp(basename(files + start), "openmpi-mca-params.conf") == 0;
        parse(files + start, note_line);
        if (start > 0) {
            files[--start] = '\0';
        }
    }
    free(files);
}

static void read_choices(void) {
    read_files_in("mca_base_param_files");
    read_files_in("mca_base_envar_file_prefix"); // mpirun --tune
    for (enum parameter which = 0; which < parameter_count; ++which) {
        if (getenv(variables[which]) != NULL) {
            choose(which, getenv(variables[which]), false);
        }
    }
    read_files_in("mca_base_override_param_file");
}

// Writes "^" and the names of a list such as "^ucx,pt2pt", less "ucx". Returns whether that was in.
static bool remove_ucx(const char* list, char rest[static sizeof(choices->value)]) {
    bool found = false;
    char* end = stpcpy(rest, "^");
    for (size_t length = 0; *(list += strspn(list, "^, ")) != '\0'; list += length) {
        length = strcspn(list, ", ");
        if (length == strlen("ucx") && strncmp(list, "ucx", length) == 0) {
            found = true;
        } else {
            end += sprintf(end, "%s%.*s", end == rest + 1 ? "" : ",", (int)length, list);
        }
    }
    return found;
}

// Debian's site file excludes Open MPI's UCX components. Whatever else it excludes stays excluded.
static void lift_exclusion_of_ucx(enum parameter framework) {
    const struct choice* chosen = &choices[framework];
    char rest[sizeof(chosen->value)];
    if (chosen->by_site && chosen->value[0] == '^' && remove_ucx(chosen->value, rest)) {
        setenv(variables[framework], rest[1] != '\0' ? rest : "^none", 1);
        choose(framework, getenv(variables[framework]), false);
    }
}

static bool pml_ucx_is_allowed(void) {
    const char* list = choices[pml].value;
    char rest[sizeof(choices->value)];
    return list[0] == '\0' || remove_ucx(list, rest) != (list[0] == '^');
}

static bool is_active_mlx4(const char* adapter) {
    char path[PATH_MAX], text[PATH_MAX] = "";
    snprintf(path, sizeof(path), "/sys/class/infiniband/%s/device/driver", adapter);
    if (readlink(path, text, sizeof(text) - 1) < 0 || strcmp(basename(text), "mlx4_core") != 0) {
        return false;
    }
    bool active = false;
    for (int port = 1; port <= 2 && !active; ++port) {
        snprintf(path, sizeof(path), "/sys/class/infiniband/%s/ports/%d/state", adapter, port);
        FILE* state = fopen(path, "re");
        if (state != NULL) {
            active = fgets(text, sizeof(text), state) && strstr(text, "ACTIVE");
            fclose(state);
        }
    }
    return active;
}

static bool node_has_active_mlx4(void) {
    DIR* adapters = opendir("/sys/class/infiniband");
    if (adapters == NULL) {
        return false;
    }
    bool found = false;
    for (const struct dirent* entry; !found && (entry = readdir(adapters)) != NULL;) {
        found = is_active_mlx4(entry->d_name);
    }
    closedir(adapters);
    return found;
}

// Beside pml ucx, Open MPI 5 opens these components' interfaces, pins their buffers, and never uses
// them. Open MPI 4 does use them, for windows.
static void close_idle_components(void) {
    const bool is_version_5_with_ucx =
        next_definition("ompi_mpi_instance_init") && next_definition("mca_pml_ucx_component");
    if (!is_version_5_with_ucx || !pml_ucx_is_allowed() || !node_has_active_mlx4()) {
        return;
    }
    if (!choices[btl].made && !choices[osc].made) {
        setenv(variables[btl], "^uct,ofi", 1);
    }
    if (!choices[mtl].made) {
        setenv(variables[mtl], "^ofi", 1);
    }
}

static void supply_defaults(void) {
    read_choices();
    lift_exclusion_of_ucx(pml);
    close_idle_components();
    lift_exclusion_of_ucx(osc);
    // Open MPI uses UCX only if it finds one of these transports: ours, and its own list.
    if (!choices[ucx_tls].made && !choices[pml_ucx_tls].made) {
        setenv(variables[ucx_tls],
               "rc_mlx4,ud_mlx4,xrc_mlx4,"
               "rc_verbs,ud_verbs,rc_mlx5,dc_mlx5,ud_mlx5,cuda_ipc,rocm_ipc",
               1);
    }
}

// Open MPI's tools and MPI_Init all start with this function, which reads the parameter files. They
// look at the environment later, as each component is opened; mpirun also passes it to the ranks.
EXPORTED int opal_init_util(int* argc, char*** argv) {
    enum { opal_success = 0, opal_error = -1 };
    static bool supplied;
    int (*real)(int*, char***) = next_definition("opal_init_util");
    const int status = real ? real(argc, argv) : opal_error;
    if (status == opal_success && !supplied) {
        supplied = true;
        supply_defaults();
        forward_loader();
    }
    return status;
}
