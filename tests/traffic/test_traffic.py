# SPDX-License-Identifier: BSD-3-Clause
"""Random traffic through UCP between real processes and threads that sleep, compute and die."""

import itertools
import os
import time

import pytest
from harness.jobs import OURS, STOCK_RC, STOCK_UD
from harness.sanitizers import ENVIRONMENT, FOR_THREADS, build_with
from harness.seeds import commit_seed
from harness.stack import NEWEST, stack_of
from harness.traffic import run_traffic

LINKED = "tests/traffic/linked_traffic"


def ci(*values):
    return pytest.param(*values, marks=pytest.mark.ci)


# Odd seeds connect all ranks for good, and even ones close and reopen their endpoints.
CASES = [(1, "calm"), (2, "calm"), ci(3, "jitter"), ci(4, "jitter"), ci(5, "kills"), ci(6, "kills"),
         ci(7, "threads"), ci(8, "threads")]


@pytest.mark.parametrize("seed, mode", CASES)
@pytest.mark.parametrize("transport", [*OURS, ci(STOCK_RC), ci(STOCK_UD)], ids=str)
def test_nothing_hangs_or_goes_wrong(tmp_path, transport, seed, mode):
    if transport is STOCK_RC and mode == "kills" and seed % 2 == 0:
        pytest.skip("over rc_verbs, UCP 1.13 fails an assertion if a peer dies during wire-up")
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
