// SPDX-License-Identifier: BSD-3-Clause
// Gives Open MPI the defaults that let it use our transports, beneath all that a user or a site has
// chosen. A module cannot do that: a variable in the environment outranks every parameter file, and
// which files count depends on the Open MPI that runs.
//
// Each process decides by its own node, whatever mpirun decided on another. mpirun's defaults serve
// only the ranks that have no loader, so that those choose the same pml as the rest. The off switch
// changes none of this, so that a job with it differs in its transports alone.
#include "uct_mlx4/engine_choice.h"
#include "uct_mlx4/launcher.h"
#include "uct_mlx4/mca.h"
#include "uct_mlx4/node.h"
#include "uct_mlx4/pml_agreement.h"
#include "uct_mlx4/symbols.h"

#include <stddef.h>

static bool is_version_5(const void* opal) {
    return definition_for(opal, "opal_finalize_domain_init") != NULL;
}

// Debian's site file excludes pml ucx. Open MPI 4's osc/pt2pt hangs over that pml, so the exclusion
// stays wherever pt2pt may serve a window. Returns whether Open MPI may now use pml ucx.
static bool allow_pml_ucx(const void* opal, const struct choice* choices, bool has_port) {
    const struct choice* list = &choices[pml];
    if (allows(list, "ucx") || !list->by_site || list->value[0] != '^') {
        return allows(list, "ucx");
    }
    const bool lifts = has_port && (is_version_5(opal) || !allows(&choices[osc], "pt2pt"));
    if (lifts) {
        char rest[sizeof(list->value)];
        remove_exclusion(list, "ucx", rest);
        supply_default(pml, rest);
    }
    expect_one_pml(lifts);
    return lifts;
}

// Turns off btl/uct and the OFI components. Beside pml ucx, Open MPI 5 opens their interfaces, pins
// their buffers, and never uses them. Open MPI 4 does use them, for windows.
static void close_idle_components(const void* opal, const struct choice* choices) {
    if (!is_version_5(opal) || definition_for(opal, "mca_pml_ucx_component") == NULL) {
        return;
    }
    if (!choices[btl].made && !choices[osc].made) {
        supply_default(btl, "^uct,ofi");
    }
    if (!choices[mtl].made) {
        supply_default(mtl, "^ofi");
    }
}

// Sets the defaults of pml, btl, mtl and UCX's allow-lists. It never lifts an exclusion of osc/ucx,
// which guards a site against that component's wrong results.
static void supply_defaults(const void* opal) {
    struct choice choices[parameter_count];
    withdraw_inherited_defaults();
    read_choices(opal, choices);
    const bool has_port = node_has_active_port();
    const bool may_use_ucx = allow_pml_ucx(opal, choices, has_port);
    if (!has_port) {
        return;
    }
    if (may_use_ucx) {
        close_idle_components(opal, choices);
    }
    // Open MPI uses UCX only if it finds one of these transports: ours, and its own list.
    if (!choices[ucx_tls].made && !choices[pml_ucx_tls].made) {
        supply_default(ucx_tls, "rc_mlx4,ud_mlx4,xrc_mlx4,"
                                "rc_verbs,ud_verbs,rc_mlx5,dc_mlx5,ud_mlx5,cuda_ipc,rocm_ipc");
    }
    // And it prefers UCX only on the devices in this list, which are those of the mlx drivers.
    if (chosen_engine() == verbs_engine && !choices[ucx_devices].made &&
        !choices[pml_ucx_devices].made) {
        supply_default(ucx_devices, "any");
    }
}

// Open MPI's tools and MPI_Init all start with this function, which reads the parameter files. They
// look at the environment later, as each component is opened; mpirun also passes it to the ranks.
EXPORTED int opal_init_util(int* argc, char*** argv) {
    enum { opal_success = 0, opal_error = -1 };
    static bool supplied;
    __typeof__(opal_init_util)* real = definition_for(CALLER, "opal_init_util");
    const int status = real ? real(argc, argv) : opal_error;
    if (status == opal_success && !supplied) {
        supplied = true;
        supply_defaults(real);
        forward_loader(real);
    }
    return status;
}

// Open MPI's UCX components call this to hook munmap(). Open MPI 4's OpenSHMEM never removes the
// hook, and so crashes at exit once the hook's library is unloaded, unless osc/ucx is allowed too.
EXPORTED void opal_common_ucx_mca_register(void) {
    __typeof__(opal_common_ucx_mca_register)* real =
        definition_for(CALLER, "opal_common_ucx_mca_register");
    if (real != NULL) {
        real();
        if (node_has_active_port()) {
            keep_loaded(real);
        }
    }
}
