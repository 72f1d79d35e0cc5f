# SPDX-License-Identifier: BSD-3-Clause
"""The methods for UCT's calls. Each runs one transport on a fresh emulated fabric."""

import json
import re
import tempfile
from pathlib import Path
from typing import Optional

from harness import BUILD, Result
from harness.stack import DEBIAN

from .rows import JOB_SIZES, TRANSPORTS

OUTPUT = BUILD / "bench"
UCT_BENCH = OUTPUT / "uct_bench"
TIMEOUT = 280

Figures = dict[str, dict[str, float]]  # by row and name

# Resolves symbols at the start, and not inside a measured call.
COUNTING = {"LD_BIND_NOW": "1"}


def callgrind(folder: str) -> list[str]:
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
    with tempfile.TemporaryDirectory(dir=OUTPUT) as folder:
        DEBIAN.run([*callgrind(folder), UCT_BENCH, "count", transport,
                    "nothing", *rows], sim=["--stepped"], env=COUNTING, timeout=TIMEOUT)
        return _read_dumps(folder, transport)


def nanoseconds(transport: str, rows: list[str]) -> dict[str, float]:
    """The median of Google Benchmark's repetitions."""
    result = DEBIAN.run([UCT_BENCH, "time", transport, *rows, "--benchmark_format=json"],
                        sim=["--stepped"], timeout=TIMEOUT)
    return {run["name"].split("/")[0]: round(run["real_time"], 1)
            for run in json.loads(result.stdout)["benchmarks"] if run["aggregate_name"] == "median"}


def printed(result: Result) -> Figures:
    table: Figures = {}
    for row, name, value in re.findall(r"^result (\S+) (\S+) (\S+)$", result.stdout, re.MULTILINE):
        table.setdefault(row, {})[name] = round(float(value), 4)
    return table


def _results(*arguments: object) -> Figures:
    # One process plays every rank, so on a loaded machine stock's UD would give its peers up.
    return printed(DEBIAN.run([UCT_BENCH, *arguments], env={"UCX_UD_TIMEOUT": f"{TIMEOUT}s"},
                              timeout=TIMEOUT))


def commands(transport: str) -> float:
    return _results("commands", transport, *JOB_SIZES[-1])["rank"]["commands"]


def bus_work(transport: str, rows: list[str]) -> Figures:
    return _results("bus", transport, *rows)


def footprint(transport: str, nodes: int, ranks_per_node: int) -> dict[str, float]:
    return _results("footprint", transport, nodes, ranks_per_node)["rank"]


def idle_pinned_bytes(program: Path, transport: Optional[str]) -> float:
    """Of one rank in an MPI job of two. With no transport, UCX_TLS is unset."""
    # The emulated nodes are one host, where shared memory would leave the adapter unused.
    between_nodes = {"UCX_NET_DEVICES": "mlx4_0:1", "UCX_SHM_DEVICES": ""}
    env = {"UCX_TLS": TRANSPORTS[transport].tls} if transport else between_nodes
    with tempfile.TemporaryDirectory(dir=OUTPUT) as folder:
        result = DEBIAN.launch(2, [program, "price", folder], env={**env, "OMPI_MCA_pml": "ucx"})
    return max(node["peak_pinned_bytes"] for node in result.stats["nodes"])
