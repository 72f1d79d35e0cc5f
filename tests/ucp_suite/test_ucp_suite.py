# SPDX-License-Identifier: BSD-3-Clause
"""UCX's own UCP tests, over each of our transports.

A case may fail or skip only if it does the same over the matching stock transport, without the
plug-in. CI runs a sample, and --full every case. To run one by hand, see docs/dev/testing.md.
"""

import collections
import functools
import os
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness.gtest import parse_case_list, run_cases
from harness.jobs import RC, UD, XRC
from harness.stack import DEBIAN
from harness.ucp_suite import ucp_gtest

TIMEOUT = 1800
CASE_TIMEOUT = 300
SAMPLE_ONE_IN = 17  # a prime, so that the sample moves through each case's variants
# These take seconds or minutes each, so the sample leaves them out.
SLOW = re.compile(r"stress_connect|huge|bidir_multi|len_offset|test_ucp_rma\.")
# Proof that the adapter was used. Most topics post at least 20 of the transport's work requests,
# which is more than a port's self-test does. These two need not, and show it by another counter.
LEAST_WQES = 20
OTHER_PROOF = {"wakeup": ("completion_events", 2), "memory_mapping": ("registrations", 10)}

# The suite's names for the runs that our_transports.cpp gives each of ours, and for stock's.
PREFIXES = {RC: ("rcx",), XRC: ("dcx", "dcudx"), UD: ("udx",)}
STOCK_PREFIX = {RC: "rc", XRC: "rc", UD: "ud"}

# Each topic's classes. Together they are all that suite.mk builds.
TOPICS = {
    "wireup": r"wireup\w*|address_v2",
    "tags": r"tag_\w+",
    "client_server": r"sockaddr\w*",
    "active_messages": r"am\w*",
    "streams": r"stream\w*",
    "rma_atomics_fences": r"rma|atomic\d+|fence\d+",
    "peer_failure": r"peer_failure\w*",
    "wakeup": r"wakeup\w*",
    "memory_mapping": r"mmap",
}

# How many cases pass, over each transport in the order of PREFIXES. So a case that stops passing
# is noticed even if it fails or skips on stock too. More may pass: one of client_server's, which
# fails on stock, does so now and then.
PASSING = {
    "wireup": {"sample": (23, 22, 22), "all": (315, 314, 314)},
    "tags": {"sample": (36, 35, 36), "all": (550, 544, 550)},
    "client_server": {"sample": (50, 50, 50), "all": (771, 771, 771)},
    "active_messages": {"sample": (39, 39, 39), "all": (580, 580, 584)},
    "streams": {"sample": (4, 4, 4), "all": (30, 30, 30)},
    "rma_atomics_fences": {"sample": (6, 6, 6), "all": (55, 55, 53)},
    "peer_failure": {"sample": (2, 2, 2), "all": (18, 18, 18)},
    "wakeup": {"sample": (2, 2, 2), "all": (4, 4, 4)},
    "memory_mapping": {"sample": (2, 2, 2), "all": (28, 28, 28)},
}

# Cases that run for the stock transport but skip for ours: {pattern: reason}.
ALLOWED_SKIPS = {
    r"dcx/test_ucp_tag_xfer\.generic_err_": "the suite skips them by the run's name, for DC",
}

# This case plants a fault for wire-up, and expects an error if anything has met it. If no lane
# connects to an endpoint, as with XRC or DC, wire-up may be past it. Then UCP's keepalive meets it,
# and only logs that. Stock's sysv fails the case in the same way (shm/, with
# UCX_MM_ERROR_HANDLING=y and UCX_MAX_RNDV_RAILS=0). So it runs without keepalives, on stock too.
# If nothing meets the fault, it checks that wire-up ends with no error.
WITHOUT_KEEPALIVE = ".connect_and_fail_wireup_msg_pack_addr_on_server/"


class Runner:
    """Runs the cases of one topic, and adds up the adapter's counters."""

    def __init__(self, topic=None, sim=(), module=True):
        self.env = {"UCX_NET_DEVICES": "lo,mlx4_0:1", "UCX_SOCKADDR_TLS_PRIORITY": "tcp"}
        if topic == "client_server":
            self.env["UCP_SUITE_CM"] = "tcp"
        self.sim, self.module = sim, module
        self.total = collections.Counter()

    def launch(self, *options, **env):
        result = DEBIAN.run([ucp_gtest(), "--gtest_color=no", "-s", 1, "-t", CASE_TIMEOUT,
                             *options], module=self.module, sim=self.sim, env=self.env | env,
                            timeout=TIMEOUT, check=False)
        self.total.update(result.stats.get("total", {}))
        return result

    def outcomes(self, cases):
        """UCX's tests print OK after a skip, so a skip shows only in their output."""
        apart = [case for case in cases if WITHOUT_KEEPALIVE in case]
        outcomes = run_cases(self.launch, [case for case in cases if case not in apart])
        outcomes |= run_cases(functools.partial(self.launch, UCP_SUITE_NO_KEEPALIVE=1), apart)
        for outcome in outcomes.values():
            if outcome.verdict == "OK" and "[     SKIP ]" in outcome.output:
                outcome.verdict = "SKIPPED"
        return outcomes


@functools.cache
def all_cases():
    # One case listens on every interface, and the tests stay on loopback.
    listing = Runner().launch("--gtest_list_tests", "--gtest_filter=-*.listen_inaddr_any/*")
    return parse_case_list(listing.check().stdout)


def cases_of(transport, topic):
    pattern = rf"({'|'.join(PREFIXES[transport])})/test_ucp_({TOPICS[topic]})\."
    return [case for case in all_cases() if re.match(pattern, case)]


def sample_of(cases):
    """Some of each class."""
    classes = collections.defaultdict(list)
    for case in cases:
        if not SLOW.search(case):
            classes[case.split(".")[0]].append(case)
    return [case for members in classes.values() for case in members[::SAMPLE_ONE_IN]]


def check_topic(transport, topic, extent):
    cases = cases_of(transport, topic)
    # Each store to a trapped register costs a signal, and BlueFlame makes many.
    sim = ["--set", "blueflame=off"] if extent == "all" else []
    runner = Runner(topic, sim)
    ours = runner.outcomes(cases if extent == "all" else sample_of(cases))
    twins = {case: re.sub(r"^\w+", STOCK_PREFIX[transport], case)
             for case, outcome in ours.items() if outcome.verdict != "OK"}
    stock = Runner(topic, sim, module=False).outcomes(sorted({*twins.values()} & {*all_cases()}))

    def is_explained(case):
        verdict = ours[case].verdict
        return (twins[case] in stock and stock[twins[case]].verdict == verdict or
                verdict == "SKIPPED" and any(re.search(p, case) for p in ALLOWED_SKIPS))
    worse = [f"{ours[case].verdict} {case}\n{ours[case].output[-2000:]}"
             for case in twins if not is_explained(case)]
    assert not worse, "\n".join(worse)
    assert len(ours) - len(twins) >= dict(zip(PREFIXES, PASSING[topic][extent]))[transport], \
        f"these did not pass: {sorted(twins)}"
    assert runner.total["violations"] == 0
    counter, least = OTHER_PROOF.get(topic, (transport.counter, LEAST_WQES))
    assert runner.total[counter] >= least
    assert topic == "memory_mapping" or runner.total[transport.counter] > 0
    failed = [case for case in twins if ours[case].verdict == "FAILED"]
    verdicts = collections.Counter(outcome.verdict for outcome in ours.values())
    return f"{dict(verdicts)}; failed as on stock: {failed}"


@pytest.fixture(scope="module")
def ucp_verdicts(request):
    """Runs the selected topics side by side, since each keeps little more than one core busy."""
    all_cases()
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        selected = [item.callspec.params for item in request.session.items
                    if "ucp_verdicts" in item.fixturenames]
        yield {(p["transport"], p["topic"], p["extent"]): pool.submit(check_topic, **p)
               for p in selected}
        pool.shutdown(cancel_futures=True)


@pytest.mark.parametrize("transport", PREFIXES, ids=str)
@pytest.mark.parametrize("topic", TOPICS)
@pytest.mark.parametrize("extent", [pytest.param("sample", marks=pytest.mark.ci),
                                    pytest.param("all", marks=pytest.mark.full)])
def test_no_worse_than_stock(ucp_verdicts, transport, topic, extent):
    print(ucp_verdicts[transport, topic, extent].result())


@pytest.mark.ci
@pytest.mark.parametrize("transport", PREFIXES, ids=str)
def test_topics_cover_every_case(transport):
    assert {case for topic in TOPICS for case in cases_of(transport, topic)} == \
        {case for case in all_cases() if case.split("/")[0] in PREFIXES[transport]}
