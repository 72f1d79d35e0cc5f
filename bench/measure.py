# SPDX-License-Identifier: BSD-3-Clause
"""The methods. Each runs one transport on a fresh emulated fabric."""

import functools
import json
import re
import tempfile
from pathlib import Path
from typing import Optional

from harness import BUILD, Result
from harness.stack import DEBIAN, Stack, conda_prefix, make

from .rows import DEBIANS, JOB_SIZES, OPENIB, ROWS, TRANSPORTS

OUTPUT = BUILD / "bench"
UCT_BENCH = OUTPUT / "uct_bench"
TIMEOUT = 280

Figures = dict[str, dict[str, float]]  # by row and name

# Resolves symbols at the start, and not inside a measured call.
COUNTING = {"LD_BIND_NOW": "1"}
# Open MPI would otherwise yield the CPU when there are more ranks than cores.
QUIET_MPI = {"OMPI_MCA_mpi_yield_when_idle": "0"}
OVER_OPENIB = {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "openib,self",
               "OMPI_MCA_btl_openib_allow_ib": "1"}


@functools.cache
def mpi_stack(version: str) -> Stack:
    """The tests' builds for conda-forge's UCX are not optimised, so this makes its own."""
    if version == DEBIANS:
        return DEBIAN
    stack = Stack(conda_prefix(version), OUTPUT / f"ucx-{version}")
    make(stack.build, "env.sh", configure=[f"--with-ucx={stack.prefix}", "CXXFLAGS=-g -O2"])
    return stack


def pair_program(version: str) -> Path:
    return mpi_stack(version).compile("bench/mpi_pair.cpp")


def sweep_program() -> Path:
    return DEBIAN.compile("bench/ucp_sweep.cpp")


def whole_stack_program() -> Path:
    return DEBIAN.compile("bench/shmem_and_mpi.cpp", "-lucs")


def _callgrind(folder: str) -> list[str]:
    return ["valgrind", "-q", "--tool=callgrind", "--instr-atstart=no", "--collect-atstart=no",
            "--dump-instr=yes", f"--callgrind-out-file={folder}/dump"]


def _read_dumps(folder: str, profile: str) -> dict[str, float]:
    """Instructions per operation, by row. Each row's profile is kept in OUTPUT."""
    counts = {}
    for dump in Path(folder).glob("dump.*"):
        text = dump.read_text()
        label = re.search(r"Client Request: (\w+) (\d+) (\d+)", text)
        total = re.search(r"^totals: (\d+)", text, re.MULTILINE)
        assert label and total, f"callgrind's {dump.name} is not a row's"
        assert int(label[2]) > 0, f"{profile} accepted no operation in {label[1]}"
        counts[label[1]] = int(total[1]), int(label[2]), int(label[3])
        dump.replace(OUTPUT / f"{profile}.{label[1]}.callgrind")
    empty_total, _, empty_brackets = counts.pop("nothing")
    return {row: round((total - brackets * empty_total / empty_brackets) / operations, 1)
            for row, (total, operations, brackets) in counts.items()}


def instructions(transport: str, rows: list[str]) -> dict[str, float]:
    """`rows` is some of UCT's, or one of the whole stack."""
    env = dict(COUNTING)
    with tempfile.TemporaryDirectory(dir=OUTPUT) as folder:
        if ROWS[rows[0]].whole_stack:
            env |= {"UCX_TLS": TRANSPORTS[transport].tls.removesuffix(",self"),
                    "OMPI_MCA_pml": "ucx", **QUIET_MPI}
            DEBIAN.launch(1, [*_callgrind(folder), whole_stack_program(), *rows],
                          launcher="oshrun", sim=["--stepped"], env=env, timeout=TIMEOUT)
        else:
            DEBIAN.run([*_callgrind(folder), UCT_BENCH, "count", transport, "nothing", *rows],
                       sim=["--stepped"], env=env, timeout=TIMEOUT)
        return _read_dumps(folder, transport)


def nanoseconds(transport: str, rows: list[str]) -> dict[str, float]:
    """The median of Google Benchmark's repetitions."""
    result = DEBIAN.run([UCT_BENCH, "time", transport, *rows, "--benchmark_format=json"],
                        sim=["--stepped"], timeout=TIMEOUT)
    return {run["name"].split("/")[0]: round(run["real_time"], 1)
            for run in json.loads(result.stdout)["benchmarks"] if run["aggregate_name"] == "median"}


def _printed(result: Result) -> Figures:
    table: Figures = {}
    for row, name, value in re.findall(r"^result (\S+) (\S+) (\S+)$", result.stdout, re.MULTILINE):
        table.setdefault(row, {})[name] = round(float(value), 4)
    return table


def _results(*arguments: object) -> Figures:
    # One process plays every rank, so on a loaded machine stock's UD would give its peers up.
    return _printed(DEBIAN.run([UCT_BENCH, *arguments], env={"UCX_UD_TIMEOUT": f"{TIMEOUT}s"},
                               timeout=TIMEOUT))


def _with_instructions(result: Result, folder: str, profile: str) -> Figures:
    counter = "xrc_wqes" if "xrc" in profile else "rc_wqes"
    assert result.total[counter] > 10, f"{profile}: the adapter carried nothing\n{result}"
    printed = _printed(result)
    return {row: {"instructions": count, **printed[row]}
            for row, count in _read_dumps(folder, profile).items()}


def mpi_pair(transport: str, version: str, rows: list[str]) -> Figures:
    """Rank 0's instructions, and the adapters' work, for an operation of two messages."""
    env = OVER_OPENIB if transport == OPENIB \
        else {"UCX_TLS": TRANSPORTS[transport].tls, "OMPI_MCA_pml": "ucx"}
    with tempfile.TemporaryDirectory(dir=OUTPUT) as folder:
        program = [pair_program(version), folder, *rows]
        result = mpi_stack(version).launch(
            1, [*_callgrind(folder), *program, ":", "-n", 1, *program], sim=["--stepped"],
            env=COUNTING | QUIET_MPI | env, timeout=TIMEOUT)
        return _with_instructions(result, folder, f"{transport}.{version}")


def sweep(transport: str, rows: list[str]) -> Figures:
    # On Intel's CPUs, of which Valgrind poses as one, UCX would copy without calling memcpy.
    env = {"UCX_TLS": TRANSPORTS[transport].tls, "UCX_BUILTIN_MEMCPY_MIN": "inf"}
    with tempfile.TemporaryDirectory(dir=OUTPUT) as folder:
        result = DEBIAN.run([*_callgrind(folder), sweep_program(), *rows], sim=["--stepped"],
                            env=COUNTING | env, timeout=TIMEOUT)
        return _with_instructions(result, folder, transport)


def commands(transport: str) -> float:
    return _results("commands", transport, *JOB_SIZES[-1])["rank"]["commands"]


def bus_work(transport: str, rows: list[str]) -> Figures:
    return _results("bus", transport, *rows)


def footprint(transport: str, nodes: int, ranks_per_node: int) -> dict[str, float]:
    return _results("footprint", transport, nodes, ranks_per_node)["rank"]


def idle_pinned_bytes(transport: Optional[str]) -> float:
    """Of one rank in an MPI job of two. With no transport, UCX_TLS is unset."""
    # The emulated nodes are one host, where shared memory would leave the adapter unused.
    between_nodes = {"UCX_NET_DEVICES": "mlx4_0:1", "UCX_SHM_DEVICES": ""}
    env = {"UCX_TLS": TRANSPORTS[transport].tls} if transport else between_nodes
    result = DEBIAN.launch(2, [whole_stack_program(), "idle"],
                           env={**env, "OMPI_MCA_pml": "ucx"})
    return max(node["peak_pinned_bytes"] for node in result.stats["nodes"])
