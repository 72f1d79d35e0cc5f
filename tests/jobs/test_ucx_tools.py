# SPDX-License-Identifier: BSD-3-Clause
"""UCX's own commands, unmodified, list and drive our transports."""

import re

import pytest
from harness.jobs import OURS, RC, UD, XRC, assert_quiet
from harness.perftest import run_perftest
from harness.stack import DEBIAN

ITERATIONS = 300
MESSAGES = ["am_lat", "am_bw", "am_bw -D bcopy -s 1000", "am_bw -D zcopy -s 1000"]
MEMORY = ["put_lat", "put_bw", "put_bw -D zcopy -s 100000", "get -D bcopy",
          "get -D zcopy -s 100000", "fadd", "cswap"]


@pytest.mark.parametrize("transport", OURS, ids=str)
def test_ucx_info_lists_the_transport_and_its_settings(transport):
    devices = DEBIAN.run(["ucx_info", "-d"])
    assert_quiet(devices)
    assert re.search(rf"Transport: {transport}\n# +Device: mlx4_0:1\n", devices.stdout)
    assert f"\nUCX_{transport.name.upper()}_" in DEBIAN.run(["ucx_info", "-c"]).stdout


@pytest.mark.ci
@pytest.mark.parametrize("transport, test", [
    *((transport, test) for transport in (RC, XRC) for test in MESSAGES + MEMORY),
    *((UD, test) for test in MESSAGES)], ids=str)
def test_ucx_perftest(transport, test):
    result = run_perftest(DEBIAN, transport, test.split(), ITERATIONS)
    assert_quiet(result)
    assert result.total[transport.counter] >= ITERATIONS
