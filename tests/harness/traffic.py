# SPDX-License-Identifier: BSD-3-Clause
"""Runs tests/traffic's program, and checks what it says."""

import re
from pathlib import Path
from typing import Optional

from .jobs import OURS, RC, STOCK_UD, UD, XRC, Transport, assert_quiet
from .process import Command, Environment, Result
from .stack import DEBIAN, Stack

SOURCE = "tests/traffic/ucp_random_traffic.cpp"
PATIENCE = 40  # seconds, after which a rank that waits for one thing hangs
# With kills, so that the dead are noticed soon.
SHORT_TIMEOUTS = {"UCX_RC_TIMEOUT": "100ms", "UCX_MLX4_CHANNEL_TIMEOUT": "5s",
                  "UCX_UD_TIMEOUT": "5s", "UCX_KEEPALIVE_INTERVAL": "1s"}
# What UCP says of the requests that it loses with an endpoint, on stock too.
LOST_REQUEST = re.compile(r".*was not returned to mpool ucp_requests\n")
# UCP 1.22 does not tell us whether the program handles a time-out, so there we always print one:
# see docs/dev/guarantees.md.
TIME_OUT = re.compile(r".*ERROR .*: connection to process (\d+) .*no answer from the peer.*\n")


def options_for(transport: Transport, mode: str, env: Environment) -> list[str]:
    """`mode` is calm, jitter, kills or threads. UCP leaves atomics to a transport only if that has
    them all. Over stock transports it can lose one that waits for a dead peer."""
    has_atomics = transport in (RC, XRC) and (env or {}).get("UCX_MLX4_ENGINE") != "verbs"
    return [mode] * (mode in ("kills", "threads")) + ["queued-atomics"] * (not has_atomics) \
        + ["over-ud"] * (transport in (UD, STOCK_UD)) \
        + ["no-atomics"] * (mode == "kills" and transport not in OURS)


def counts_of(result: Result, mode: str) -> dict[str, int]:
    """How often each thing happened, in a run that must have been quiet."""
    if mode == "kills":
        result.stdout = LOST_REQUEST.sub("", result.stdout)
    assert_quiet(result)
    counts = {name: int(count) for name, count in re.findall(r"^(\w+) (\d+)$", result.stdout, re.M)}
    assert counts["chains"] > 0 and (counts["deaths"] > 0) == (mode == "kills"), str(result)
    return counts


def run_traffic(folder: Path, transport: Transport, seed: int, mode: str, *, seconds: int = 1,
                stack: Stack = DEBIAN, linked: Optional[Path] = None, sim: Command = (),
                env: Environment = None) -> dict[str, int]:
    """On the emulator. `linked` is a program with its own transports."""
    result = stack.run(
        [linked or stack.compile(SOURCE), seed, seconds, PATIENCE,
         *options_for(transport, mode, env)],
        module=transport in OURS and not linked, timeout=seconds + 4 * PATIENCE,
        sim=[*sim, *(["--jitter", str(seed)] if mode == "jitter" else [])],
        env={"UCX_TLS": transport.tls, "UCX_WARN_UNUSED_ENV_VARS": "n",
             "UCX_MLX4_XRC_DOMAIN": folder, **(SHORT_TIMEOUTS if mode == "kills" else {}),
             **(env or {})})
    if mode == "kills" and stack is not DEBIAN:
        assert len(set(TIME_OUT.findall(result.stdout))) <= 1, f"a live rank timed out: {result}"
        result.stdout = TIME_OUT.sub("", result.stdout)
    counts = counts_of(result, mode)
    assert result.total[transport.counter] > counts["chains"], str(result)
    return counts
