// SPDX-License-Identifier: BSD-3-Clause
// Open MPI's MCA parameters, as the loader sees them once Open MPI has found its own files.
// `opal` is any address in the libopen-pal that is meant.
#pragma once

#include <stdbool.h>

// The parameters that the loader reads, or gives a default.
enum parameter {
    pml,
    osc,
    btl,
    mtl,
    ucx_tls,
    pml_ucx_tls,
    ucx_devices,
    pml_ucx_devices,
    parameter_count
};

struct choice {
    bool made;
    bool by_site;
    char value[1024];
};

// Fills in what the user and the site have chosen for each parameter, and which of them prevails.
void read_choices(const void* opal, struct choice choices[parameter_count]);

// Whether a list of components, such as "ob1,cm" or "^ucx,pt2pt", lets Open MPI use the one named.
bool allows(const struct choice* list, const char* component);

// Writes a list of exclusions without the component named.
void remove_exclusion(const struct choice* list, const char* component,
                      char rest[static sizeof(list->value)]);

// Sets a parameter in the environment, and marks it there as the loader's and not the user's.
void supply_default(enum parameter which, const char* value);

// Takes out of the environment what the loader supplied in a parent process, such as mpirun.
void withdraw_inherited_defaults(void);

// Where Open MPI keeps the value of a string parameter that it has registered, or null.
char** registered_string(const void* opal, const char* name);
