# SPDX-License-Identifier: BSD-3-Clause
"""Other people's programs, from Debian's packages, do with the module what they do without it.

Each runs once without the module, and then with it over each transport and with no adapter. It must
give the same results and nothing new on stderr, and the adapter must have carried its traffic.
"""

import functools
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path
from sysconfig import get_config_var

import pytest
from harness import SOURCE, sim_settings
from harness.jobs import RC, UD, XRC
from harness.stack import DEBIAN, MPI_ENVIRONMENT, MPIRUN_OPTIONS

LIBRARIES = Path("/usr/lib") / get_config_var("MULTIARCH")
HERE = SOURCE / "tests/parity"
TIMEOUT = 300

OPEN_MPI = ("mpirun", *MPIRUN_OPTIONS)
# MPICH would keep the ranks of one host in shared memory.
MPICH = ("mpiexec.mpich", "-genv", "MPIR_CVAR_NOLOCAL", 1)


@dataclass(frozen=True)
class Program:
    name: str
    command: tuple
    results: str  # a pattern whose matches on stdout must be the same, in order
    least_results: int
    least_wqes: int  # more than start-up and wire-up post
    in_ci: bool = False
    launcher: tuple = OPEN_MPI
    ranks: int = 4
    over_adapter: tuple = ()  # options for the launcher, with the module and an adapter
    inputs: tuple = ()  # the name and text of each file that it reads from its folder

    def __str__(self):
        return self.name


# ScaLAPACK's testers read their input by position: each list follows its length. Then come the
# process grids, and the largest residual that passes.
LU = "2; 7 200; 7 200; 1; 32; 1; 8; 1; 8; "  # rows and columns, block, right-hand sides, block
CHOLESKY = "'U'; 2; 7 200; 1; 32; 1; 8; 1; 8; "
QR = "1; 'QR'; 2; 7 120; 7 100; 1; 32; 32; "
TWO_BY_TWO, TWO_BY_ONE = "1; 2; 2; ", "1; 2; 1; "


def scalapack(routine, file, lines, mpi="openmpi", **options):
    """A tester prints a line for each problem: sizes, timings, a verdict, perhaps a residual."""
    text = f"'title'; 'machine'; 'unused'; 6; {lines}; ".replace("; ", "\n")
    return Program(f"scalapack-{routine}-{mpi}", (LIBRARIES / f"scalapack/{mpi}-tests/x{routine}",),
                   r"^WALL([ U\d]+) .* (PASSED.*)|^ *(\d+ tests .*)", 5, 300,
                   inputs=((file, text),), **options)


def coarrays(test, least_wqes, **options):
    program = LIBRARIES / "open-coarrays/openmpi/bin/OpenCoarrays-2.10.1-tests" / test
    return Program(f"opencoarrays-{test}", (program,), r"(?i)test (?:passed|failed)", 1, least_wqes,
                   **options)


PROGRAMS = [
    Program("lammps", ("lmp", "-log", "none", "-in", HERE / "melt.lammps"),
            r"^ *\d+(?: +-?[\d.]+){3} *$", 7, 1000, in_ci=True),
    Program("mpi4py", ("/usr/bin/python3", "-B", "-m", "mpi4py", HERE / "mpi4py_job.py"),
            r"^result .*", 38, 500, in_ci=True),
    Program("mpi4py-ringtest", ("/usr/bin/python3", "-m", "mpi4py.bench", "ringtest", "-n", 20000,
                                "-l", 100), r"time for (\d+ loops).* (\(.*\))", 1, 400),
    scalapack("dlu", "LU.dat", LU + TWO_BY_TWO + "1.0; F"),
    scalapack("dllt", "LLT.dat", CHOLESKY + TWO_BY_TWO + "3.0; F"),
    scalapack("zqr", "QR.dat", QR + TWO_BY_TWO + "5.0", in_ci=True),
    scalapack("dlu", "LU.dat", LU + TWO_BY_ONE + "1.0; F", "mpich", launcher=MPICH, ranks=2,
              in_ci=True),
    coarrays("coarray_burgers_pde", 3000, ranks=2, in_ci=True),
    coarrays("alloc_comp_get_convert_nums", 120, ranks=2),  # dynamic windows, which crash osc/ucx
    coarrays("co_broadcast_test", 200),
    # On one host, Open MPI keeps windows in shared memory. These ask for what serves between nodes.
    *(coarrays(test, 150, over_adapter=("--mca", "osc", "ucx"))
      for test in ("atomics", "strided_get")),
]


def run_program(program, transport, module, options=()):
    """`transport` is None for a node with no adapter."""
    env = {**MPI_ENVIRONMENT, "OMP_NUM_THREADS": 1, "OPENBLAS_NUM_THREADS": 1,
           "UCX_NET_DEVICES": "mlx4_0:1" if transport else "lo"}
    if transport:
        env["UCX_TLS"] = transport.tls if module else "rc,self"
    sim = ["--ranks-per-node", min(transport.ranks_per_node, program.ranks // 2)] if transport \
        else sim_settings("adapters=0")
    with tempfile.TemporaryDirectory() as folder:
        for name, text in program.inputs:
            (Path(folder) / name).write_text(text)
        return DEBIAN.run([*program.launcher, *options, "-n", program.ranks, *program.command],
                          module=module, sim=sim, env=env, cwd=Path(folder), timeout=TIMEOUT)


@functools.cache
def without_the_module(program, has_adapter):
    return run_program(program, RC if has_adapter else None, module=False)


def distinct(lines):
    """Without the times, addresses and process numbers that differ from run to run."""
    return {re.sub(r"0x[\da-f]+|\d+", "", line) for line in lines}


def ucx_warnings(result):
    return distinct(re.findall(r"UCX +(?:WARN|ERROR).*", result.stdout))


def tier(program, transport):
    return pytest.mark.ci if program.in_ci and transport in (RC, None) else pytest.mark.full


@pytest.mark.parametrize("program, transport", [
    pytest.param(program, transport, marks=tier(program, transport),
                 id=f"{program}-{transport or 'no_adapter'}")
    for program in PROGRAMS for transport in (RC, XRC, UD, None)])
def test_same_with_the_module_as_without(program, transport):
    expected = without_the_module(program, transport is not None)
    result = run_program(program, transport, True, program.over_adapter if transport else ())
    expected_results, results = (re.findall(program.results, job.stdout, re.MULTILINE)
                                 for job in (expected, result))
    assert len(expected_results) >= program.least_results, str(expected)
    assert results == expected_results
    assert distinct(result.stderr.splitlines()) <= distinct(expected.stderr.splitlines())
    if ucx_warnings(result) and transport and program.launcher == OPEN_MPI:
        # Debian's Open MPI leaves UCX out. Where it does use stock UCX, that must say the same.
        expected = run_program(program, RC, False, ("--mca", "pml", "ucx", *program.over_adapter))
    assert ucx_warnings(result) <= ucx_warnings(expected)
    if transport:
        assert result.total[transport.counter] >= program.least_wqes
        assert result.total["violations"] == 0
