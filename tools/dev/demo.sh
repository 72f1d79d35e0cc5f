# SPDX-License-Identifier: BSD-3-Clause
# shellcheck shell=bash
# ./dev demo and ./dev run: jobs over the plug-in in the build tree.

# use_build_tree BUILD_DIR: what sourcing an installation's env.sh does, and lets more ranks
# than cores share this machine.
use_build_tree() {
    # shellcheck source=/dev/null
    . "$1/env.sh"
    export OMPI_MCA_rmaps_base_oversubscribe=1 OMPI_MCA_hwloc_base_binding_policy=none
    export OMPI_MCA_mpi_yield_when_idle=1
    if ((EUID == 0)); then
        export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
    fi
}

# The sysfs folder of the first active port of a real mlx4 adapter, if there is one.
real_port() {
    local port
    for port in /sys/class/infiniband/*/ports/*; do
        if [[ $(readlink "$port/../../device/driver") == */mlx4_core ]] &&
            grep -q ACTIVE "$port/state"; then
            echo "$port"
            return
        fi
    done
}

on_emulator() {
    local stats=$1
    shift
    mlx4sim run --stats "$stats" -- "$@"
    python3 - "$stats" <<'END'
import json, sys
print("  adapter: {rc_wqes} RC and {ud_wqes} UD work requests, {blueflame_posts} BlueFlame posts, "
      "{doorbells} doorbells,\n           {cqes} completions, {atomics} atomics, "
      "{violations} rule violations".format(**json.load(open(sys.argv[1]))["total"]))
END
}

# demo BUILD_DIR
demo() {
    local work=$1/demo port launch
    mkdir -p "$work"
    mpicc -O2 contrib/examples/mpi_ring.c -o "$work/mpi_ring"
    oshcc -O2 contrib/examples/shmem_counter.c -o "$work/shmem_counter"

    use_build_tree "$1"
    export UCX_TLS=rc_mlx4,ud_mlx4:aux,self
    port=$(real_port)
    if [[ $port ]]; then
        echo "Running on the adapter at $port, in loopback, with UCX_TLS=$UCX_TLS."
        launch=()
    else
        echo "No ConnectX-3 here: running on mlx4sim, the software adapter, with UCX_TLS=$UCX_TLS."
        launch=(on_emulator "$work/stats.json")
    fi
    # If UCX cannot carry the job, fail rather than fall back to shared memory.
    export OMPI_MCA_pml=ucx
    printf '\n$ mpirun -n 4 mpi_ring\n'
    "${launch[@]}" timeout 120 mpirun -n 4 "$work/mpi_ring"
    printf '\n$ oshrun -n 4 shmem_counter\n'
    "${launch[@]}" timeout 120 oshrun -n 4 "$work/shmem_counter"
}
