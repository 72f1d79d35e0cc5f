# SPDX-License-Identifier: BSD-3-Clause
"""Runs a benchmark's server and client against each other, on two emulated nodes."""

import socket

from .jobs import Transport
from .process import Command, Result, run_sim
from .stack import Stack

# Arguments: the port, then the command. The client starts once the server listens.
_BOTH_SIDES = r"""
port=$1; shift
MLX4SIM_NODE=0 "$@" -p "$port" & server=$!
until grep -q ":$(printf %04X "$port") 0*:0000 0A" /proc/net/tcp /proc/net/tcp6 2>/dev/null; do
    kill -0 $server || exit 1
    sleep 0.02
done
MLX4SIM_NODE=1 "$@" -p "$port" 127.0.0.1 && wait $server
"""


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def run_pair(command: str, sim: Command = ()) -> Result:
    """One of perftest's or rdma-core's programs. The server is on node 0, the client on node 1."""
    return run_sim(["sh", "-c", _BOTH_SIDES, "sh", free_port(), *command.split()], sim=sim)


def run_perftest(stack: Stack, transport: Transport, test: Command, iterations: int) -> Result:
    """`test` is what follows -t. UCT's tests heed -x and -d, and UCP's heed UCX_TLS."""
    is_ucp = str(test[0]).startswith(("tag_", "ucp_"))
    choice = [] if is_ucp else ["-x", transport, "-d", "mlx4_0:1"]
    return stack.run(["sh", "-c", _BOTH_SIDES, "sh", free_port(), stack.tool("ucx_perftest"),
                      *choice, "-n", iterations, "-w", 10, "-t", *test],
                     env={"UCX_TLS": transport.tls} if is_ucp else {})
