# SPDX-License-Identifier: BSD-3-Clause
# shellcheck shell=bash
# The Debian packages that each of ./dev's commands needs, and their installation.

packages_for() {
    case $1 in
    build) echo g++ make autoconf automake libtool pkg-config libucx-dev libibverbs-dev \
        ibverbs-providers nlohmann-json3-dev ;;
    mpi) echo openmpi-bin libopenmpi-dev ucx-utils ibverbs-utils python3 ;;
    test) echo libgtest-dev libgmock-dev python3-pytest python3-pyverbs perftest hpcc dpkg-dev \
        libjemalloc2 ;;
    vm) echo qemu-system-x86 xz-utils iproute2 rdmacm-utils ;;
    fuzz) echo clang libclang-rt-dev llvm ;;
    deb) echo debhelper ;;
    full) echo rpm cpio slurmctld slurmd slurm-client ;;
    ci) echo git environment-modules clang libstdc++-12-dev-{arm64,ppc64el}-cross ;;
    parity) echo lammps python3-mpi4py python3-numpy libcoarrays-openmpi-dev scalapack-mpi-test \
        mpich libmpich-dev gromacs python3-h5py-mpi nwchem-openmpi ;;
    bench) echo libbenchmark-dev valgrind python3-pytest perftest ;;
    lint) echo git clang-format clang-tidy shellcheck flake8 mypy ;;
    esac
}

is_installed() {
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$1" 2>/dev/null) == installed* ]]
}

# need GROUP...: installs the packages of these groups that are missing.
need() {
    local group package wanted=() missing=() sudo=()
    for group; do
        read -ra wanted <<<"${wanted[*]} $(packages_for "$group")"
    done
    if ! command -v apt-get >/dev/null; then
        say "this is not Debian; make sure that you have the equivalents of: ${wanted[*]}"
        return
    fi
    for package in "${wanted[@]}"; do
        is_installed "$package" || missing+=("$package")
    done
    ((${#missing[@]})) || return 0

    if ((EUID != 0)); then
        command -v sudo >/dev/null || die "ask an administrator to install: ${missing[*]}"
        sudo=(sudo)
    fi
    say "installing ${missing[*]}"
    "${sudo[@]}" apt-get update -qq || say "some package lists could not be updated; going on"
    quietly "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y --no-remove --no-install-recommends "${missing[@]}"
}
