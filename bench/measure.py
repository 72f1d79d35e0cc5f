# SPDX-License-Identifier: BSD-3-Clause
"""The four methods. Each runs one transport on a fresh emulated fabric."""

import json
import re
import tempfile
from pathlib import Path
from typing import Optional

from harness import BUILD
from harness.stack import DEBIAN

from .rows import ROWS, TRANSPORTS

OUTPUT = BUILD / "bench"
UCT_BENCH = OUTPUT / "uct_bench"
TIMEOUT = 280


def whole_stack_program() -> Path:
    return DEBIAN.compile("bench/shmem_and_mpi.cpp", "-lucs")


def _callgrind(folder: str) -> list[str]:
    return ["valgrind", "-q", "--tool=callgrind", "--instr-atstart=no", "--collect-atstart=no",
            "--dump-instr=yes", f"--callgrind-out-file={folder}/dump"]


def _read_dumps(folder: str, transport: str) -> dict[str, float]:
    """Instructions per operation, by row. Each row's profile is kept in OUTPUT."""
    counts = {}
    for dump in Path(folder).glob("dump.*"):
        text = dump.read_text()
        label = re.search(r"Client Request: (\w+) (\d+) (\d+)", text)
        total = re.search(r"^totals: (\d+)", text, re.MULTILINE)
        assert label and total, f"callgrind's {dump.name} is not a row's"
        assert int(label[2]) > 0, f"{transport} accepted no operation in {label[1]}"
        counts[label[1]] = int(total[1]), int(label[2]), int(label[3])
        dump.replace(OUTPUT / f"{transport}.{label[1]}.callgrind")
    empty_total, _, empty_brackets = counts.pop("nothing")
    return {row: round((total - brackets * empty_total / empty_brackets) / operations, 1)
            for row, (total, operations, brackets) in counts.items()}


def instructions(transport: str, rows: list[str]) -> dict[str, float]:
    """`rows` is some of UCT's, or one of the whole stack."""
    env = {"LD_BIND_NOW": "1"}
    with tempfile.TemporaryDirectory(dir=OUTPUT) as folder:
        if ROWS[rows[0]].whole_stack:
            env |= {"UCX_TLS": TRANSPORTS[transport].tls.removesuffix(",self"),
                    "OMPI_MCA_pml": "ucx", "OMPI_MCA_mpi_yield_when_idle": "0"}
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


def _results(*arguments: object) -> dict[str, dict[str, float]]:
    output = DEBIAN.run([UCT_BENCH, *arguments], timeout=TIMEOUT).stdout
    table: dict[str, dict[str, float]] = {}
    for row, name, value in re.findall(r"^result (\S+) (\S+) (\S+)$", output, re.MULTILINE):
        table.setdefault(row, {})[name] = float(value)
    return table


def bus_work(transport: str, rows: list[str]) -> dict[str, dict[str, float]]:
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
