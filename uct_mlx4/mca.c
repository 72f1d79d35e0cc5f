// SPDX-License-Identifier: BSD-3-Clause
// Reads Open MPI's parameters from its files and the environment, in Open MPI's order.
#define _GNU_SOURCE
#include "uct_mlx4/mca.h"

#include "uct_mlx4/symbols.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// Each parameter has a second variable, its mark, which holds the value that the loader gave it.
// mpirun passes both on, so a rank can tell the loader's value from the user's.
#define PARAMETER(text)                                                                            \
    { text, "OMPI_MCA_" text, "OMPI_UCT_MLX4_DEFAULT_" text }

static const struct {
    const char *name, *variable, *mark;
} parameters[parameter_count] = {[pml] = PARAMETER("pml"),
                                 [osc] = PARAMETER("osc"),
                                 [btl] = PARAMETER("btl"),
                                 [mtl] = PARAMETER("mtl"),
                                 [ucx_tls] = PARAMETER("opal_common_ucx_tls"),
                                 [pml_ucx_tls] = PARAMETER("pml_ucx_tls"),
                                 [ucx_devices] = PARAMETER("opal_common_ucx_devices"),
                                 [pml_ucx_devices] = PARAMETER("pml_ucx_devices")};

// Open MPI's parser passes its callback no argument.
static struct choice* being_read;
static bool reading_site_file;

char** registered_string(const void* opal, const char* name) {
    int (*find)(const char*, int*) = definition_for(opal, "mca_base_var_find_by_name");
    int (*get)(int, char***, void*, void*) = definition_for(opal, "mca_base_var_get_value");
    int index = 0;
    char** storage = NULL;
    return find && get && find(name, &index) == 0 && get(index, &storage, NULL, NULL) == 0 ? storage
                                                                                           : NULL;
}

static void choose(struct choice* choice, const char* value, bool by_site) {
    *choice = (struct choice){.made = true, .by_site = by_site};
    snprintf(choice->value, sizeof(choice->value), "%s", value ? value : "");
}

static void record_line(const char* name, const char* value) {
    for (enum parameter which = 0; which < parameter_count; ++which) {
        if (strcmp(name, parameters[which].name) == 0) {
            choose(&being_read[which], value, reading_site_file);
        }
    }
}

// Reads the files that a parameter lists. The leftmost wins, so it comes last.
static void read_files_in(const void* opal, const char* parameter) {
    int (*parse)(const char*, __typeof__(record_line)*) =
        definition_for(opal, "opal_util_keyval_parse");
    char** listed = registered_string(opal, parameter);
    char* files = parse && listed && *listed ? strdup(*listed) : NULL;
    for (size_t start = files ? strlen(files) : 0; start > 0;) {
        while (start > 0 && strchr(",:", files[start - 1]) == NULL) {
            --start;
        }
        reading_site_file = strcmp(basename(files + start), "openmpi-mca-params.conf") == 0;
        parse(files + start, record_line);
        if (start > 0) {
            files[--start] = '\0';
        }
    }
    free(files);
}

void read_choices(const void* opal, struct choice choices[parameter_count]) {
    memset(choices, 0, parameter_count * sizeof(*choices));
    being_read = choices;
    read_files_in(opal, "mca_base_param_files");
    read_files_in(opal, "mca_base_envar_file_prefix"); // mpirun --tune
    for (enum parameter which = 0; which < parameter_count; ++which) {
        const char* value = getenv(parameters[which].variable);
        if (value != NULL) {
            choose(&choices[which], value, false);
        }
    }
    read_files_in(opal, "mca_base_override_param_file");
    being_read = NULL;
}

// Moves `*name` to the next name of a list, and returns that name's length, or 0 at the end.
static size_t next_name(const char** name) {
    *name += strspn(*name, "^, ");
    return strcspn(*name, ", ");
}

static bool is_named(const char* name, size_t length, const char* component) {
    return length == strlen(component) && strncmp(name, component, length) == 0;
}

bool allows(const struct choice* list, const char* component) {
    const bool excludes = list->value[0] == '^';
    const char* name = list->value;
    for (size_t length; (length = next_name(&name)) > 0; name += length) {
        if (is_named(name, length, component)) {
            return !excludes;
        }
    }
    return excludes || list->value[0] == '\0';
}

void remove_exclusion(const struct choice* list, const char* component,
                      char rest[static sizeof(list->value)]) {
    char* end = rest;
    const char* name = list->value;
    for (size_t length; (length = next_name(&name)) > 0; name += length) {
        if (!is_named(name, length, component)) {
            end += sprintf(end, "%c%.*s", end == rest ? '^' : ',', (int)length, name);
        }
    }
    if (end == rest) {
        sprintf(rest, "^none"); // mpirun cannot pass an empty value to its daemons
    }
}

void supply_default(enum parameter which, const char* value) {
    setenv(parameters[which].variable, value, 1);
    setenv(parameters[which].mark, value, 1);
}

void withdraw_inherited_defaults(void) {
    for (enum parameter which = 0; which < parameter_count; ++which) {
        const char* supplied = getenv(parameters[which].mark);
        const char* value = getenv(parameters[which].variable);
        if (supplied != NULL && value != NULL && strcmp(supplied, value) == 0) {
            unsetenv(parameters[which].variable);
        }
        unsetenv(parameters[which].mark);
    }
}
