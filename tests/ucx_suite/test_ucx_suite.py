# SPDX-License-Identifier: BSD-3-Clause
"""UCX's own UCT tests, on our transports.

None may fail. None may skip unless it also skips for the matching stock transport, or is listed
here with a reason. To run one case by hand, see docs/testing.md.
"""

import functools
import re

import pytest
from harness.gtest import parse_case_list, run_cases
from harness.stack import DEBIAN
from harness.ucx_suite import uct_gtest

pytestmark = pytest.mark.ci

# The zero-copy tests go up to the largest message, which is 1 GiB on the real adapter.
SIM = ["--set", f"max_msg_sz={1 << 22}"]
TIMEOUT = 900

STOCK_OF = {"rc_mlx4": "rc_verbs", "xrc_mlx4": "rc_verbs", "ud_mlx4": "ud_verbs", "mlx4": "ib"}

# The classes in each of the suite's files.
GROUPS = {
    "p2p_am": "uct_p2p_am_*",
    "p2p_rma": "*_p2p_rma_*",
    "p2p_mix": "uct_p2p_mix_test",
    "p2p_err": "uct_p2p_err_test",
    "amo": "uct_amo_*",
    "fence": "uct_fence_test",
    "flush": "uct_flush_test",
    "cancel": "uct_cancel_test",
    "pending": "test_uct_pending",
    "many2one_am": "test_many2one_am",
    "event": "test_uct_event",
    "peer_failure": "test_uct_peer_failure*",
    "progress": "test_uct_progress",
    "uct_ep": "test_uct_ep",
    "zcopy_comp": "test_zcopy_comp",
}

# Cases that run for the stock transport but skip for ours: {pattern: reason}.
ALLOWED_SKIPS: dict[str, str] = {}

# How many cases run to the end, by transport and group. A group that is absent runs none.
EXPECTED_PASSES: dict[str, dict[str, int]] = {}


def launch(*options):
    return DEBIAN.run([uct_gtest(), "--gtest_color=no", "-s", 1, *options], sim=SIM,
                      timeout=TIMEOUT, check=False)


@functools.cache
def listed(pattern):
    return parse_case_list(launch("--gtest_list_tests", f"--gtest_filter={pattern}").check().stdout)


def passes_and_skips(cases):
    """UCX's tests print OK after a skip, so a skip shows only in their output."""
    outcomes = run_cases(launch, cases)
    failed = {case: outcome.output for case, outcome in outcomes.items()
              if outcome.verdict == "FAILED"}
    assert not failed, "\n".join(f"FAILED {case}\n{text[-3000:]}" for case, text in failed.items())
    skips = {case for case, outcome in outcomes.items() if "[     SKIP ]" in outcome.output}
    return outcomes.keys() - skips, skips


def check_group(ours, group, classes):
    passes, skips = passes_and_skips(listed(f"{ours}/{classes}.*"))
    unexplained = [case for case in skips if not any(re.search(p, case) for p in ALLOWED_SKIPS)]
    stock_passes, _ = passes_and_skips([case.replace(ours, STOCK_OF[ours], 1)
                                        for case in unexplained])
    assert not stock_passes, f"these run, but skip for {ours}"
    assert len(passes) == EXPECTED_PASSES.get(ours, {}).get(group, 0)


@pytest.mark.parametrize("group", GROUPS)
@pytest.mark.parametrize("transport", ["rc_mlx4", "ud_mlx4", "xrc_mlx4"])
def test_transport(transport, group):
    assert listed(f"{transport}/{GROUPS[group]}.*"), f"UCX did not find {transport}"
    check_group(transport, group, GROUPS[group])


def test_memory_domain():
    check_group("mlx4", "md", "test_md*")


def test_allocation_by_every_memory_domain():
    passes, _ = passes_and_skips(listed("alloc_methods/test_mem.*"))
    assert len(passes) == EXPECTED_PASSES["mlx4"]["mem"]
