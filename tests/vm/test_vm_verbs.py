# SPDX-License-Identifier: BSD-3-Clause
"""The emulator's own tests and rdma-core's, with Linux's driver in place of the stand-in."""

import pytest
from harness import gtest_cases, pyverbs, run_sim

BINARY = "tests/sim/sim_test"
NOBODY = 65534


def guest_cases(cases, *options):
    return gtest_cases(BINARY, verb="vm", sim=["--nodes", 2, *options], filter=cases, timeout=900)


# A case that needs other hardware skips itself. Left out: `settings`, which all do; `jitter`,
# which is the card's alone and takes minutes here; and what concerns the stand-in's traps.
test_kernel = pytest.mark.ci(guest_cases("kernel.*:xrc.*:operations.*", "--stepped"))
test_protocol = pytest.mark.full(
    guest_cases("protocol.*:datagrams.*:ring_rules.*:stepping.*:processes.*", "--stepped"))
# By themselves, because the kernel answers a port's event with traffic of its own.
test_faults = pytest.mark.full(guest_cases("injection.*-*.a_failed_device_*", "--stepped"))
test_doorbells = pytest.mark.full(guest_cases(
    "trapped_rules.*:trapped_pages.a_pushed_*:trapped_pages.jitter_*:trapped_pages.threads_*"))
test_pinning = pytest.mark.full(guest_cases("guest_pages.*", "--user", NOBODY))


@pytest.mark.full
def test_pyverbs(tmp_path):
    result = run_sim(pyverbs.command(tmp_path), verb="vm", timeout=900)
    pyverbs.check(result, ethernet=False, root=False)
