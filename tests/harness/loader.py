# SPDX-License-Identifier: BSD-3-Clause
"""What the tests of the loader share: small installations, libraries, and other hosts."""

import re
from pathlib import Path
from typing import Mapping

from .process import BUILD, SOURCE, Command, Result, run
from .stack import DEBIAN, MPIRUN_OPTIONS, Stack

LOADER = BUILD / "lib/uct-mlx4/libuct_mlx4.so.0"

# What `ucx_info -c` prints only if the transports are loaded.
OUR_SETTING = "\nUCX_RC_MLX4_"


def transports_of(stack: Stack) -> Path:
    return next(stack.build.glob("lib/uct-mlx4/ucx-*/transports.so"))


def install(folder: Path, binaries: Mapping[str, Path]) -> Path:
    """A loader in `folder`, with the given binary for each UCX version."""
    (folder / LOADER.name).symlink_to(LOADER)
    for version, binary in binaries.items():
        (folder / f"ucx-{version}").mkdir()
        (folder / f"ucx-{version}/transports.so").symlink_to(binary)
    return folder / LOADER.name


def with_variables(command: Command, **variables: object) -> Command:
    """Sets variables for `command` alone, where mlx4sim's own process must not have them."""
    return ["env", *(f"{name}={value}" for name, value in variables.items()), *command]


def build_library(output: Path, source: str, *options: object) -> Path:
    """Compiles a file of tests/loader."""
    run(["gcc", "-shared", "-fPIC", "-Wall", "-Wextra", "-Werror", f"-I{SOURCE}",
         SOURCE / "tests/loader" / source, *options, "-o", output])
    return output


def calling(*steps: str) -> Command:
    """A Python program that opens libraries as it does its modules, and calls their functions.

    A step is "LIBRARY FUNCTION...". Among the functions, "global" opens the library with
    RTLD_GLOBAL, and "close" closes it again. Each function must return 0.
    """
    return ["/usr/bin/python3", "-c", """if True:
        import _ctypes, ctypes, os, sys
        for path, *words in map(str.split, sys.argv[1:]):
            library = ctypes.CDLL(path, os.RTLD_GLOBAL if "global" in words else os.RTLD_LOCAL)
            for word in words:
                if word == "close":
                    _ctypes.dlclose(library._handle)
                elif word != "global":
                    assert library[word]() == 0, word
        os._exit(0)""", *steps]


def over_ssh(folder: Path) -> Command:
    """Debian's mpirun, for which 127.0.0.N, from 2 on, is another host, and mlx4sim's node N.

    Like ssh, its agent starts from an empty environment. The ranks' LD_PRELOAD brings mlx4sim.
    """
    agent = folder / "login"
    agent.write_text("""#!/bin/sh
        host=$1; shift; mkdir -p "$0.$host"
        exec env -i PATH=/usr/bin:/bin HOME="$HOME" TMPDIR="$0.$host" MLX4SIM_NODE="${host##*.}" \\
            $(env | grep -E '^(MLX4SIM_DIR|OPAL_SYSCONFDIR|OMPI_ALLOW_RUN)') sh -c "$*"
        """)
    agent.chmod(0o755)
    return ["mpirun", "--mca", "plm_rsh_agent", agent, "--mca", "oob_tcp_if_include", "lo",
            "--bind-to", "none"]


def ring_on_nodes_2_and_3(folder: Path, stack: Stack, options: Command) -> Command:
    """A job of two ranks, whose mpirun is on mlx4sim's node 0. They print the pml they choose."""
    options = ["-n", 2, "--mca", "btl_tcp_if_include", "lo", "--mca", "pml_base_verbose", 10,
               *options]
    ring = stack.compile("contrib/examples/mpi_ring.c")
    if stack == DEBIAN:
        return [*over_ssh(folder), "-H", "127.0.0.2,127.0.0.3", *options, ring]
    # Open MPI 5's daemons refuse the loopback interface, so its ranks stay on mpirun's host.
    return [stack.tool("mpirun"), *MPIRUN_OPTIONS, *options,
            "sh", "-c", 'MLX4SIM_NODE=$((OMPI_COMM_WORLD_RANK + 2)) exec "$0"', ring]


def chosen_pmls(result: Result) -> list[str]:
    return re.findall(r"select: component (\w+) selected", result.stderr)
