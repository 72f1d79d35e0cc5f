# SPDX-License-Identifier: BSD-3-Clause
"""Commands and jobs on Linux's Soft-RoCE, with proof that the faulty link carried them."""

import re
from typing import Any

from .jobs import assert_quiet
from .process import Command, Environment, Result
from .stack import DEBIAN, MPI_ENVIRONMENT, MPIRUN_OPTIONS

TIME_LIMIT = 900
DEVICES = ("rxe0", "rxe1")
ADDRESSES = ("192.0.2.1", "192.0.2.2")
GID_INDEX = 1  # of the IPv4 address; the link carries no IPv6

# More than wire-up sends each way, and fewer than any test program does.
LEAST_PACKETS = 150

# Even ranks get rxe0, and odd ones rxe1.
ON_ALTERNATE_DEVICES = [
    "sh", "-c", 'UCX_NET_DEVICES=rxe$((OMPI_COMM_WORLD_RANK % 2)):1 exec "$@"', "sh"]

JOB_ENVIRONMENT: dict[str, object] = {
    **MPI_ENVIRONMENT,
    # Open MPI takes UCX by itself only on devices that it knows, and would fall back in silence.
    "OMPI_MCA_pml": "ucx",
    "OMPI_MCA_opal_common_ucx_tls": "any",
    "OMPI_MCA_opal_common_ucx_devices": "any",
    "OMPI_MCA_btl": "self",
}
# Stock's UD does not work on Soft-RoCE while it checks the destination GID of each datagram.
FOR_STOCK_UD = {"UCX_UD_VERBS_ETH_DGID_CHECK": "n"}

# The kernel says the third when UCP asks for huge pages without privileges.
_ROUTINE_LINES = re.compile("mlx4sim: (unpacking|the link sent|kernel: .*for SHM_HUGETLB).*\n")


def run_on_soft_roce(command: Command, *, faults: str = "loss=0", cpus: int = 1, sim: Command = (),
                     timeout: float = TIME_LIMIT, **options: Any) -> Result:
    """Runs `command` in a guest with rxe0 and rxe1; the other options are Stack.run()'s.

    The result's `stats` has the counters of each device, and `total` their sums.
    """
    result = DEBIAN.run(command, verb="vm", sim=["--soft-roce", faults, "--cpus", cpus, *sim],
                        timeout=timeout, **options)
    result.stderr = _ROUTINE_LINES.sub("", result.stderr)
    return result


def assert_crossed_link(result: Result, least_packets: int = LEAST_PACKETS) -> None:
    """Packets between two QPs of one device never reach the link, so they do not count."""
    assert all(result.stats[device]["sent"] >= least_packets for device in DEVICES), \
        f"{result.stats}\n{result}"


def run_job_on_soft_roce(tls: str, program: Command, *, ranks: int = 2, launcher: str = "mpirun",
                         env: Environment = None, **options: Any) -> Result:
    """Runs a job over the transports `tls`. It must print no warning, and must use the link."""
    result = run_on_soft_roce(
        [DEBIAN.tool(launcher), *MPIRUN_OPTIONS, "-n", ranks, *ON_ALTERNATE_DEVICES, *program],
        env={**JOB_ENVIRONMENT, **(FOR_STOCK_UD if "ud_verbs" in tls else {}), "UCX_TLS": tls,
             **(env or {})}, **options)
    assert_quiet(result)
    assert_crossed_link(result)
    return result
