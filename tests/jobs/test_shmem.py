# SPDX-License-Identifier: BSD-3-Clause
"""OpenSHMEM over our transports."""

import pytest
from harness.jobs import OURS, RC, RC_WITH_STOCK_WIREUP, UD, XRC, run_checks, run_over
from harness.stack import DEBIAN

SEEDS = [1, *(pytest.param(seed, marks=pytest.mark.full) for seed in range(2, 6))]

# Both fail over TCP too, and both run in test_ucx_versions.py. Open MPI 4.1.4 overruns its stack in
# a 32-bit compare-and-swap; Debian's UCX 1.13.1 emulates fetch-and, -or and -xor wrongly.
BROKEN_IN_DEBIAN = ["cswap32"]
BROKEN_IN_SOFTWARE = ["bits32", "bits64"]


@pytest.mark.parametrize("transport", [*OURS, RC_WITH_STOCK_WIREUP], ids=str)
@pytest.mark.parametrize("seed", SEEDS)
def test_puts_gets_locks_and_collectives_under_jitter(transport, seed):
    run_checks(transport, "shmem_rma", sim=["--jitter", seed])


@pytest.mark.parametrize("transport", OURS, ids=str)
@pytest.mark.parametrize("seed", SEEDS)
def test_contended_atomics_under_jitter(transport, seed):
    left_out = BROKEN_IN_DEBIAN + (BROKEN_IN_SOFTWARE if transport is UD else [])
    result = run_checks(transport, "shmem_atomics", *left_out, sim=["--jitter", seed])
    assert (result.total["atomics"] > 400) == (transport is not UD)


def test_masked_32_bit_atomics_run_in_the_adapter():
    by_cpu, by_adapter = (
        run_checks(RC, "shmem_atomics", *BROKEN_IN_DEBIAN, ranks=2, env=env).total["atomics"]
        for env in ({}, {"UCX_MLX4_ATOMIC32": "masked"}))
    assert by_adapter > 2 * by_cpu


@pytest.mark.parametrize("transport", [RC, XRC, RC_WITH_STOCK_WIREUP], ids=str)
def test_atomics_complete_while_the_target_sleeps(transport):
    result = run_checks(transport, "shmem_sleeping_target", ranks=3, sim=["--jitter", 1])
    assert result.total["atomics"] >= 2 * 200


def test_example():
    result = run_over(RC, 4, [DEBIAN.compile("contrib/examples/shmem_counter.c")],
                      launcher="oshrun")
    assert "4 PEs drew 400 tickets" in result.stdout
    assert result.total["atomics"] >= 400
