# SPDX-License-Identifier: BSD-3-Clause
"""MPI and OpenSHMEM jobs over each transport, with proof that the adapter carried them."""

import re
from dataclasses import dataclass
from typing import Any

from .process import Command, Environment, Result
from .stack import DEBIAN, Stack

# More than start-up self-tests and wire-up post, and fewer than any test program does.
LEAST_WQES = 150

COMPLAINT = re.compile(r"UCX +(WARN|ERROR)|Warning|uct-mlx4:|mlx4sim:")


@dataclass(frozen=True)
class Transport:
    name: str
    tls: str
    counter: str  # the adapter's count of this transport's work requests
    ranks_per_node: int = 1

    def __str__(self) -> str:
        return self.name


RC = Transport("rc_mlx4", "rc_mlx4,ud_mlx4:aux,self", "rc_wqes")
UD = Transport("ud_mlx4", "ud_mlx4,self", "ud_wqes")
XRC = Transport("xrc_mlx4", "xrc_mlx4,self", "xrc_wqes", ranks_per_node=2)
RC_WITH_STOCK_WIREUP = Transport("rc_mlx4+ud_verbs", "rc_mlx4,ud_verbs:aux,self", "rc_wqes")
STOCK_RC = Transport("rc_verbs", "rc_verbs,ud_verbs:aux,self", "rc_wqes")
STOCK_UD = Transport("ud_verbs", "ud_verbs,self", "ud_wqes")
OURS = (RC, UD, XRC)


def assert_quiet(result: Result) -> None:
    assert not COMPLAINT.search(result.output), str(result)


def run_over(transport: Transport, ranks: int, command: Command, *, stack: Stack = DEBIAN,
             sim: Command = (), env: Environment = None, **options: Any) -> Result:
    """Runs a job over `transport`. Open MPI falls back silently, so the counters are checked."""
    result = stack.launch(ranks, command, env={"UCX_TLS": transport.tls, **(env or {})},
                          sim=["--ranks-per-node", transport.ranks_per_node, *sim], **options)
    assert_quiet(result)
    assert result.total[transport.counter] >= LEAST_WQES, f"{result.total}\n{result}"
    assert result.total["violations"] == 0
    return result


def run_checks(transport: Transport, program: str, *arguments: str, ranks: int = 4,
               stack: Stack = DEBIAN, **options: Any) -> Result:
    """Runs one of the self-checking programs in tests/jobs."""
    command = [stack.compile(f"tests/jobs/{program}.cpp"), *arguments]
    launcher = "oshrun" if program.startswith("shmem") else "mpirun"
    if program == "mpi_one_sided":  # on one host, Open MPI would keep windows off the adapter
        command = ["--mca", "osc", "ucx", *command]
    result = run_over(transport, ranks, command, stack=stack, launcher=launcher, **options)
    assert "all checks passed" in result.stdout, str(result)
    return result
