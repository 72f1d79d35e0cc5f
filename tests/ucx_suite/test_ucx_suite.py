# SPDX-License-Identifier: BSD-3-Clause
"""UCX's own UCT tests, on our transports.

None may fail. None may skip unless it also skips for the matching stock transport, or is listed
here with a reason. To run one case by hand, see docs/dev/testing.md.
"""

import functools
import os
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness.gtest import parse_case_list, run_cases
from harness.stack import DEBIAN
from harness.ucx_suite import uct_gtest

pytestmark = pytest.mark.ci

# The zero-copy tests go up to the largest message, which is 1 GiB on the real adapter.
SIM = ["--set", f"max_msg_sz={1 << 22}"]
TIMEOUT = 900

STOCK_OF = {"rc_mlx4": "rc_verbs", "xrc_mlx4": "rc_verbs", "ud_mlx4": "ud_verbs", "ib": "ib"}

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

# These groups send millions of messages, and each store to a trapped register costs a signal.
# The fairness case refills every queue 10,000 times, so it gets short queues.
SIM_OF = {
    "pending": ["--stepped"],
    "zcopy_comp": ["--stepped"],
    "event": ["--set", "blueflame=off"],
    "uct_ep": ["--set", "blueflame=off"],
    "cancel": ["--set", "blueflame=off"],
}
ENV_OF = {"pending": {"UCX_IB_TX_QUEUE_LEN": 32, "UCX_UD_MAX_WINDOW": 32}}

# Cases that run for the stock transport but skip for ours: {pattern: reason}.
ALLOWED_SKIPS = {
    r"xrc_mlx4/uct_p2p_am_alignment\.align_":
        "they send once, before any progress, and do not retry while the handshake is under way",
}

# How many cases run to the end, by transport and group. A group that is absent runs none.
CONNECTED_PASSES = {
    "p2p_am": 33, "p2p_rma": 12, "p2p_mix": 2, "p2p_err": 20, "amo": 35, "fence": 8, "flush": 10,
    "cancel": 4, "pending": 6, "many2one_am": 1, "event": 2, "peer_failure": 5, "progress": 1,
    "uct_ep": 2, "zcopy_comp": 1,
}
EXPECTED_PASSES: dict[str, dict[str, int]] = {
    "rc_mlx4": CONNECTED_PASSES,
    "xrc_mlx4": CONNECTED_PASSES | {"p2p_am": 21, "pending": 7},
    "ud_mlx4": {"p2p_am": 37, "p2p_mix": 2, "p2p_err": 14, "flush": 7, "pending": 8,
                "many2one_am": 1, "event": 1, "peer_failure": 4, "progress": 1, "uct_ep": 2},
    "ib": {"md": 10, "mem": 16},
}


def launcher(group, sim=(), module=True):
    def launch(*options):
        return DEBIAN.run([uct_gtest(), "--gtest_color=no", "-s", 1, *options],
                          sim=[*SIM, *SIM_OF.get(group, []), *sim], env=ENV_OF.get(group),
                          timeout=TIMEOUT, check=False, module=module)
    return launch


@functools.cache
def listed(pattern):
    listing = launcher(None)("--gtest_list_tests", f"--gtest_filter={pattern}")
    return parse_case_list(listing.check().stdout)


def passes_and_skips(launch, cases):
    """UCX's tests print OK after a skip, so a skip shows only in their output."""
    outcomes = run_cases(launch, cases)
    failed = {case: outcome.output for case, outcome in outcomes.items()
              if outcome.verdict == "FAILED"}
    assert not failed, "\n".join(f"FAILED {case}\n{text[-3000:]}" for case, text in failed.items())
    skips = {case for case, outcome in outcomes.items() if "[     SKIP ]" in outcome.output}
    return outcomes.keys() - skips, skips


def check_group(ours, group, classes, sim=()):
    launch = launcher(group, sim)
    cases = listed(f"{ours}/{classes}.*")
    assert cases, f"UCX did not find {ours}"
    passes, skips = passes_and_skips(launch, cases)
    unexplained = [case for case in skips if not any(re.search(p, case) for p in ALLOWED_SKIPS)]
    stock_passes, _ = passes_and_skips(launcher(group, sim, module=False),
                                       [case.replace(ours, STOCK_OF[ours], 1)
                                        for case in unexplained])
    assert not stock_passes, f"these run, but skip for {ours}"
    assert len(passes) == EXPECTED_PASSES[ours].get(group, 0)


@pytest.fixture(scope="module")
def verdicts(request):
    """Runs the selected groups side by side, since each keeps little more than one core busy."""
    uct_gtest()
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        selected = [item.callspec.params for item in request.session.items
                    if "verdicts" in item.fixturenames]
        yield {(p["transport"], p["group"], p["sim"]):
               pool.submit(check_group, p["transport"], p["group"], GROUPS[p["group"]],
                           p["sim"].split())
               for p in selected}
        pool.shutdown(cancel_futures=True)


LONG_GROUPS = {"p2p_am", "p2p_rma", "amo", *SIM_OF}
RUNS = [pytest.param(transport, group, "", marks=pytest.mark.full if group in LONG_GROUPS else ())
        for group in GROUPS for transport in ("rc_mlx4", "ud_mlx4", "xrc_mlx4")]
# Jitter delays each of the event group's 600,000 round trips by up to 2 ms, which is too long.
JITTERED_RUNS = [pytest.param("xrc_mlx4", group, "--jitter 1", marks=pytest.mark.full)
                 for group in GROUPS if group != "event"]


@pytest.mark.parametrize("transport, group, sim", [*RUNS, *JITTERED_RUNS])
def test_transport(verdicts, transport, group, sim):
    verdicts[transport, group, sim].result()


@pytest.mark.full
@pytest.mark.parametrize("transport", ["rc_mlx4", "xrc_mlx4"])
@pytest.mark.parametrize("group", ["p2p_mix", "flush", "pending", "many2one_am", "peer_failure"])
def test_without_eager_rings(transport, group, monkeypatch):
    monkeypatch.setitem(ENV_OF, group, ENV_OF.get(group, {}) | {"UCX_MLX4_EAGER_RINGS": 0})
    check_group(transport, group, GROUPS[group])


def test_memory_domain():
    check_group("ib", "md", "test_md*")


def test_allocation_by_every_memory_domain():
    passes, _ = passes_and_skips(launcher("mem"), listed("alloc_methods/test_mem.*"))
    assert len(passes) == EXPECTED_PASSES["ib"]["mem"]
