# SPDX-License-Identifier: BSD-3-Clause
"""Random traffic through UCP between real processes and threads that sleep, compute and die."""

import itertools
import os
import re
import time

import pytest
from harness.jobs import OURS, RC, STOCK_RC, STOCK_UD, UD, XRC, assert_quiet
from harness.sanitizers import ENVIRONMENT, FOR_THREADS, build_with
from harness.seeds import commit_seed
from harness.stack import DEBIAN, NEWEST, stack_of

LINKED = "tests/traffic/linked_traffic"
PATIENCE = 40  # seconds, after which a rank that waits for one thing hangs
# With kills, so that the dead are noticed soon.
SHORT_TIMEOUTS = {"UCX_RC_TIMEOUT": "100ms", "UCX_MLX4_CHANNEL_TIMEOUT": "5s",
                  "UCX_UD_TIMEOUT": "5s", "UCX_KEEPALIVE_INTERVAL": "1s"}
# What UCP says of the requests that it loses with an endpoint, on stock too.
LOST_REQUEST = re.compile(r".*was not returned to mpool ucp_requests\n")


def run_traffic(folder, transport, seed, mode, *, seconds=1, stack=DEBIAN, linked=None, sim=(),
                env=None):
    """`mode` is calm, jitter, kills or threads. `linked` is a program with its own transports.
    Returns how often each thing happened."""
    program = linked or stack.compile("tests/traffic/ucp_random_traffic.cpp")
    options = [mode] * (mode in ("kills", "threads")) \
        + ["queued-atomics"] * (transport not in (RC, XRC)) \
        + ["over-ud"] * (transport in (UD, STOCK_UD))
    result = stack.run(
        [program, seed, seconds, PATIENCE, *options], module=transport in OURS and not linked,
        timeout=seconds + 4 * PATIENCE,
        sim=[*sim, *["--jitter", seed] * (mode == "jitter")],
        env={"UCX_TLS": transport.tls, "UCX_WARN_UNUSED_ENV_VARS": "n",
             "UCX_MLX4_XRC_DOMAIN": folder, **(SHORT_TIMEOUTS if mode == "kills" else {}),
             **(env or {})})
    if mode == "kills":
        result.stdout = LOST_REQUEST.sub("", result.stdout)
    assert_quiet(result)
    counts = {name: int(count) for name, count in re.findall(r"^(\w+) (\d+)$", result.stdout, re.M)}
    assert result.total[transport.counter] > counts["chains"] > 0, str(result)
    assert (counts["deaths"] > 0) == (mode == "kills"), str(result)
    return counts


def ci(*values):
    return pytest.param(*values, marks=pytest.mark.ci)


# Odd seeds connect all ranks for good, and even ones close and reopen their endpoints.
CASES = [(1, "calm"), (2, "calm"), ci(3, "jitter"), ci(4, "jitter"), ci(5, "kills"), ci(6, "kills"),
         ci(7, "threads"), ci(8, "threads")]


@pytest.mark.parametrize("seed, mode", CASES)
@pytest.mark.parametrize("transport", [*OURS, ci(STOCK_RC), ci(STOCK_UD)], ids=str)
def test_nothing_hangs_or_goes_wrong(tmp_path, transport, seed, mode):
    counts = run_traffic(tmp_path, transport, seed, mode)
    assert counts["sleeps"] > 0 and counts["computations"] > 0


@pytest.mark.ci
@pytest.mark.parametrize("offset, mode", enumerate(["calm", "jitter", "kills"]))
@pytest.mark.parametrize("transport", OURS, ids=str)
def test_with_a_seed_from_the_commit(tmp_path, transport, offset, mode):
    run_traffic(tmp_path, transport, commit_seed() + offset, mode, seconds=2)


@pytest.mark.ci
@pytest.mark.parametrize("seed, mode", [(1, "calm"), (2, "calm"), (6, "kills")])
@pytest.mark.parametrize("transport", OURS, ids=str)
def test_on_the_newest_ucx(tmp_path, transport, seed, mode):
    run_traffic(tmp_path, transport, seed, mode, stack=stack_of(NEWEST))


@pytest.mark.ci
@pytest.mark.parametrize("seed", [5, 6])
@pytest.mark.parametrize("transport", OURS, ids=str)
def test_threads_do_not_race(tmp_path, transport, seed):
    """Stepped, since trapped doorbells take a lock that hides races."""
    run_traffic(tmp_path, transport, seed, "threads", seconds=2, sim=["--stepped"],
                linked=build_with("thread", LINKED) / LINKED, env=ENVIRONMENT | FOR_THREADS)


@pytest.mark.skipif("TRAFFIC_SECONDS" not in os.environ, reason="./dev soak runs it")
def test_new_seeds(tmp_path):
    end = time.monotonic() + int(os.environ["TRAFFIC_SECONDS"])
    for seed in itertools.count(int(os.environ["TRAFFIC_SEED"])):
        for mode, transport in itertools.product(["calm", "kills", "jitter", "threads"], OURS):
            run_traffic(tmp_path, transport, seed, mode, seconds=5)
            if time.monotonic() > end:
                return
