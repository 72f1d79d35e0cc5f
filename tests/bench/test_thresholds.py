# SPDX-License-Identifier: BSD-3-Clause
"""The newest UCP picks protocols from our estimates, and must copy no more than over stock."""

import re

import pytest
from harness.jobs import RC, STOCK_RC, XRC
from harness.stack import NEWEST, stack_of


def longest_copied_blocking_put(transport):
    stack = stack_of(NEWEST)
    output = stack.run(
        [stack.tool("ucx_perftest"), "-l", "-t", "ucp_put_bw", "-n", 2, "-w", 1, "-s", 8],
        env={"UCX_TLS": transport.tls.removesuffix(",self"), "UCX_PROTO_INFO": "y",
             "UCX_BCOPY_BW": "7000MBs"}).output
    table = output.split("ucp_put*(fast-completion) from host")[1]
    return float(re.findall(r"\.\.(\w+) \| copy-in", table)[0])


@pytest.mark.ci
@pytest.mark.parametrize("transport", [RC, XRC], ids=str)
def test_blocking_put_goes_zero_copy_where_stocks_does(transport):
    stocks = longest_copied_blocking_put(STOCK_RC)
    assert longest_copied_blocking_put(transport) <= 1.01 * stocks < float("inf")
