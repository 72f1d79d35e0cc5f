# SPDX-License-Identifier: BSD-3-Clause
"""The report advises a lower threshold for blocking sends where a job would gain from it."""

import re

import pytest
from harness.jobs import RC, UD, XRC
from harness.stack import NEWEST, OLDEST_AND_NEWEST, stack_of

KIB = 1024
COUNT = 120
SETTING = re.compile(r"advice: .*set (UCX_RNDV_SEND_NBR_THRESH)=(\w+) .* (UCX_RNDV_THRESH)=(\w+).*")

on_both_stacks = pytest.mark.parametrize("version", OLDEST_AND_NEWEST)


def send(version, transport, *arguments, env=None):
    stack = stack_of(version)
    result = stack.launch(2, [stack.compile("tests/report/mpi_blocking_sends.cpp"), *arguments],
                          env={"UCX_TLS": transport.tls, "UCX_MLX4_REPORT": "y", **(env or {})})
    assert "all checks passed" in result.stdout and f"{transport}/mlx4_0:1: sent" in result.stderr
    return result


@on_both_stacks
@pytest.mark.parametrize("transport, length", [(RC, 32 * KIB), (XRC, 200 * KIB)], ids=str)
def test_following_the_advice_saves_the_copies_and_ends_it(version, transport, length):
    [advice] = SETTING.finditer(send(version, transport, COUNT, length).stderr)
    assert f"{COUNT} messages of 32 KiB or more" in advice[0] and "will hang" in advice[0]

    followed = send(version, transport, COUNT, length, env={advice[1]: advice[2]})
    assert not SETTING.search(followed.stderr)
    assert f" gets ({COUNT * length / KIB**2:.1f} MiB)" in followed.stderr


def test_the_second_setting_serves_where_ucx_copies_non_blocking_sends_too():
    job = (None, RC, COUNT, 48 * KIB, "isend")
    full_node = {"UCX_NUM_PPN": 16}
    [advice] = SETTING.finditer(send(*job, env=full_node).stderr)
    assert not SETTING.search(send(*job, env={**full_node, advice[3]: advice[4]}).stderr)


@pytest.mark.ci
def test_there_is_no_advice_where_non_blocking_sends_are_not_copied():
    assert not SETTING.search(send(NEWEST, RC, COUNT, 64 * KIB, "isend").stderr)


@on_both_stacks
@pytest.mark.parametrize("transport, arguments", [
    pytest.param(RC, (COUNT, 32 * KIB - 1), id="shorter"),
    pytest.param(RC, (COUNT // 4, 64 * KIB), id="few"),
    pytest.param(UD, (COUNT, 64 * KIB), id="no_rdma")])
def test_there_is_no_advice_for_a_job_that_would_not_gain(version, transport, arguments):
    assert not SETTING.search(send(version, transport, *arguments).stderr)
