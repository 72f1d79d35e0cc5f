// SPDX-License-Identifier: BSD-3-Clause
// Open MPI's ob1 compares its pml with rank 0's. Its ucx does not, so a job whose rank 0 alone has
// no port would start, and then hang or fail at its first message.
#include "uct_mlx4/pml_agreement.h"

#include "uct_mlx4/node.h"
#include "uct_mlx4/symbols.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { ompi_success = 0, ompi_error = -1, ompi_unreachable = -12 };

// How every component of Open MPI 2 to 5 begins: mca_base_component_2_1_0_t.
struct mca_component {
    int mca_version[3];
    char project_name[16];
    int project_version[3];
    char type_name[32];
    int type_version[3];
    char name[64];
};

static bool site_excludes_ucx, exclusion_is_lifted;

void expect_one_pml(bool lifted) {
    site_excludes_ucx = true;
    exclusion_is_lifted = lifted;
}

static int check_pml(const void* caller, const char* own_pml, void* peers, size_t count) {
    int (*real)(const char*, void*, size_t) =
        definition_for(caller, "mca_pml_base_pml_check_selected");
    const int status = real ? real(own_pml, peers, count) : ompi_error;
    if (status == ompi_unreachable && site_excludes_ucx) {
        char host[HOST_NAME_MAX + 1] = "";
        gethostname(host, sizeof(host) - 1);
        fprintf(stderr,
                "uct-mlx4: the ranks chose different pmls. The module allows pml ucx only on a "
                "node with an active mlx4 port, and %s has %s. Run on nodes that all have a port "
                "and the module, or give the job one pml, as with OMPI_MCA_pml=ob1.\n",
                host, node_has_active_port() ? "one" : "none");
    }
    return status;
}

// Interposes Open MPI's comparison of pmls, to add the cause and the cure to its failure.
EXPORTED int mca_pml_base_pml_check_selected(const char* own_pml, void* peers, size_t count) {
    return check_pml(CALLER, own_pml, peers, count);
}

// MPI_Init calls this when the ranks have published their choices, and before it connects any.
EXPORTED int ompi_proc_complete_init(void) {
    __typeof__(ompi_proc_complete_init)* real = definition_for(CALLER, "ompi_proc_complete_init");
    const int status = real ? real() : ompi_error;
    if (status != ompi_success || !exclusion_is_lifted) {
        return status;
    }
    const struct mca_component* chosen = definition_for(real, "mca_pml_base_selected_component");
    void* only_this_rank = definition_for(real, "ompi_proc_local_proc");
    const bool chose_ucx =
        chosen && strcmp(chosen->type_name, "pml") == 0 && strcmp(chosen->name, "ucx") == 0;
    // The comparison is with rank 0, whichever peers it is given. If the job exchanges addresses
    // only on demand, none is made, and pml ucx fails at its first message to an ob1 rank.
    return chose_ucx && only_this_rank &&
                   check_pml(real, chosen->name, only_this_rank, 1) == ompi_unreachable
               ? ompi_unreachable
               : ompi_success;
}
