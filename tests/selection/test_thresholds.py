# SPDX-License-Identifier: BSD-3-Clause
"""The protocols that UCP chooses for tagged messages, beside those that it chooses on stock."""

import functools
import math
import re

import pytest
from harness.jobs import RC, STOCK_RC, STOCK_UD, UD, XRC
from harness.stack import OLDEST_AND_NEWEST, conda_versions, stack_of

LONGEST_SHORT = 8192
# Each of ours, the transport that stock has in its place, and the ranks of the job.
JOBS = [(RC, STOCK_RC, 2), (RC, STOCK_RC, 88), (XRC, STOCK_RC, 32), (XRC, STOCK_UD, 1000),
        (UD, STOCK_UD, 1000)]


@functools.cache
def protocols(version, transport, ranks, ranks_a_node):
    """For each kind of send, the length from which each protocol is used."""
    stack = stack_of(version)
    text = stack.run([stack.tool("ucx_info"), "-e", "-u", "t", "-P", "inter"], timeout=60, env={
        "UCX_TLS": transport.tls.removesuffix(",self"), "UCX_PROTO_INFO": "y",
        "UCX_NUM_EPS": ranks, "UCX_NUM_PPN": ranks_a_node}).stdout
    tables = re.findall(r"by ucp_tag_send\*(\S*) from host(.*?)(?=by ucp_|\Z)", text, re.S)
    rows = {kind: re.findall(r"\| +(\w+)\.\.\w+ \| ([^|]*)", table) for kind, table in tables} \
        or {kind: re.findall(r"(\d+)\.\.<(.*?)>", line)
            for kind, line in re.findall(r"(tag_send\w*): (.*)", text)}
    assert len(rows) >= 2, text
    return {kind: [(int(start.replace("K", "")) * (1024 if "K" in start else 1), name)
                   for start, name in found] for kind, found in rows.items()}


def first(ranges, pattern):
    return next((start for start, name in ranges if re.search(pattern, name)), math.inf)


def check_thresholds(version, ours, stock, ranks, ranks_a_node, most=1.2):
    """On RC, the threshold may be `most` times stock's."""
    found = protocols(version, ours, ranks, ranks_a_node)
    for kind, theirs in protocols(version, stock, ranks, ranks_a_node).items():
        rendezvous, stocks = (first(each, "rndv|rendezvous") for each in (found[kind], theirs))
        assert rendezvous >= stocks, (kind, found, theirs)
        if (ours, stock) == (RC, STOCK_RC):
            assert rendezvous <= max(most * stocks, LONGEST_SHORT + 64), (kind, found, theirs)
        if ours != UD:
            assert first(found[kind], "^(?!.*short)") > LONGEST_SHORT, (kind, found)


@pytest.mark.parametrize("version", OLDEST_AND_NEWEST)
@pytest.mark.parametrize("ours, stock, ranks", JOBS, ids=str)
@pytest.mark.parametrize("ranks_a_node", [pytest.param(2, marks=pytest.mark.ci), 16,
                                          pytest.param(28, marks=pytest.mark.ci)])
def test_8_kib_are_short_and_rendezvous_starts_no_sooner_than_on_stock(version, ours, stock, ranks,
                                                                       ranks_a_node):
    check_thresholds(version, ours, stock, ranks, ranks_a_node)


@pytest.mark.parametrize("version", conda_versions()[:-1])
@pytest.mark.parametrize("ours, stock, ranks", JOBS, ids=str)
def test_the_same_on_every_ucx(version, ours, stock, ranks):
    """UCP 1.19 copies eager fragments, and these share their estimate with a rendezvous's."""
    check_thresholds(version, ours, stock, ranks, 8, 1.3 if version == "1.19" else 1.2)
