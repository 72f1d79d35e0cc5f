# SPDX-License-Identifier: BSD-3-Clause
"""Other people's programs, from Debian's packages, do with the module what they do without it.

Each runs once without the module, and then with it over each transport and with no adapter. It must
give the same results and nothing new on stderr, and the adapter must have carried its traffic.
Three applications also run beside stock UCX, which must give the adapter at least as much work.
"""

import functools
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path
from sysconfig import get_config_var

import pytest
from harness import SOURCE, run, sim_settings
from harness.jobs import RC, UD, XRC
from harness.layouts import LARGE_JOB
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
    preparation: tuple = ()  # a command that is run there first
    log: str = ""  # a file there that counts as its stdout
    complaints: str = ".*"  # a pattern for the lines of stderr that are compared
    locks_its_own_window: bool = False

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


APPLICATIONS = [
    Program("gromacs", ("gmx_mpi", "-quiet", "mdrun", "-reprod", "-dlb", "no", "-notunepme", "-pin",
                        "off"), r"^(?: +-?\d\.\d{5}e[+-]\d\d){3,5}$", 10, 1000, log="md.log",
            complaints=r"(?i).*(?:warn|error|fatal|mlx4|ucx).*",  # its other notes depend on timing
            preparation=("gmx", "grompp", "-f", HERE / "water.mdp", "-p", HERE / "water.top",
                         "-c", "/usr/share/gromacs/top/spc216.gro")),
    Program("hdf5", ("/usr/bin/python3", "-B", "-m", "mpi4py", HERE / "hdf5_job.py"),
            r"^result .*", 12, 500),
    # The ranks share out the integrals as they go, so the last digits depend on their timing.
    Program("nwchem", ("nwchem.openmpi", HERE / "water.nwchem"), r"energy = +-?\d+\.\d{6}", 4, 3000,
            ranks=2, over_adapter=("--mca", "osc", "ucx"), locks_its_own_window=True),
]

PROGRAMS = [
    *APPLICATIONS,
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


def run_program(program, transport, module, options=(), settings=None):
    """`transport` is None for a node with no adapter. `settings` override the environment."""
    env = {**MPI_ENVIRONMENT, "OMP_NUM_THREADS": 1, "OPENBLAS_NUM_THREADS": 1,
           "UCX_NET_DEVICES": "mlx4_0:1" if transport else "lo"}
    if transport:
        env["UCX_TLS"] = transport.tls if module else "rc,self"
    sim = ["--ranks-per-node", min(transport.ranks_per_node, program.ranks // 2)] if transport \
        else sim_settings("adapters=0")
    with tempfile.TemporaryDirectory() as folder:
        for name, text in program.inputs:
            (Path(folder) / name).write_text(text)
        if program.preparation:
            run(program.preparation, cwd=Path(folder))
        result = DEBIAN.run([*program.launcher, *options, "-n", program.ranks, *program.command],
                            module=module, sim=sim, env=env | (settings or {}), cwd=Path(folder),
                            timeout=TIMEOUT)
        if program.log:
            result.stdout += (Path(folder) / program.log).read_text()
        return result


@functools.cache
def without_the_module(program, has_adapter):
    return run_program(program, RC if has_adapter else None, module=False)


def distinct(lines):
    """Without the times, addresses and process numbers that differ from run to run."""
    return {re.sub(r"0x[\da-f]+|\d+", "", line) for line in lines}


def ucx_warnings(result):
    return distinct(re.findall(r"UCX +(?:WARN|ERROR).*", result.stdout))


def assert_same_results(program, result, expected):
    expected_results, results = (re.findall(program.results, job.stdout, re.MULTILINE)
                                 for job in (expected, result))
    assert len(expected_results) >= program.least_results, str(expected)
    assert results == expected_results
    expected_complaints, complaints = (distinct(re.findall(program.complaints, job.stderr)) - {""}
                                       for job in (expected, result))
    assert complaints <= expected_complaints


def tier(program, transport):
    return pytest.mark.ci if program.in_ci and transport in (RC, None) else pytest.mark.full


@pytest.mark.parametrize("program, transport", [
    pytest.param(program, transport, marks=tier(program, transport),
                 id=f"{program}-{transport or 'no_adapter'}")
    for program in PROGRAMS for transport in (RC, XRC, UD, None)])
def test_same_with_the_module_as_without(program, transport):
    expected = without_the_module(program, transport is not None)
    result = run_program(program, transport, True, program.over_adapter if transport else ())
    assert_same_results(program, result, expected)
    if ucx_warnings(result) and transport and program.launcher == OPEN_MPI:
        # Debian's Open MPI leaves UCX out. Where it does use stock UCX, that must say the same.
        expected = run_program(program, RC, False, ("--mca", "pml", "ucx", *program.over_adapter))
    assert ucx_warnings(result) <= ucx_warnings(expected)
    if transport:
        assert result.total[transport.counter] >= program.least_wqes
        assert result.total["violations"] == 0


def adapter_work(result):
    """A request counts among the transactions by its push or doorbell, and by what it moves."""
    total = result.total
    return {"CQEs": total["cqes"], "DMA reads": total["all_dma_reads"],
            "transactions": total["all_dma_reads"] + total["dma_writes"] + total["mmio_writes"]}


@pytest.mark.ci
@pytest.mark.parametrize("size, chosen", [({}, RC), (LARGE_JOB, XRC)], ids=["small", "large"])
@pytest.mark.parametrize("program", APPLICATIONS, ids=str)
def test_same_results_as_stock_ucx_for_no_more_adapter_work(program, size, chosen):
    """UCX chooses the transport. In a large job, stock's is UD."""
    def job(module, **settings):
        return run_program(program, chosen, module, ("--mca", "pml", "ucx", *program.over_adapter),
                           {"UCX_TLS": "ib,self", **size, **settings})
    stock, ours = job(module=False), job(module=True)
    assert_same_results(program, ours, stock)
    assert ucx_warnings(ours) <= ucx_warnings(stock)
    assert ours.total[chosen.counter] >= program.least_wqes and ours.total["violations"] == 0

    work = adapter_work(ours)
    if program.locks_its_own_window:
        # With device atomics those locks pass through the adapter too. Stock has no such atomics,
        # and takes them on the CPU, so the sum is compared under the same rule.
        on_the_cpu = job(module=True, UCX_ATOMIC_MODE="cpu")
        assert_same_results(program, on_the_cpu, stock)
        work["transactions"] = adapter_work(on_the_cpu)["transactions"]
    for name, count in work.items():
        assert count <= adapter_work(stock)[name], name
