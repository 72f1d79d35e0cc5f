# SPDX-License-Identifier: BSD-3-Clause
# rdma-core's and perftest's own programs and tests, unmodified, on the emulator.

import os

import pytest
from harness import pyverbs, run_sim
from harness.perftest import run_pair


@pytest.mark.parametrize("command, counter, sim", [
    ("ibv_rc_pingpong -c", "rc_wqes", []),
    ("ibv_rc_pingpong -c -e", "rc_wqes", ["--jitter", "1"]),
    ("ibv_rc_pingpong -c -e", "rc_wqes", ["--stepped"]),
    ("ibv_rc_pingpong -c -t", "rc_wqes", []),
    ("ibv_rc_pingpong -c -g 1", "rc_wqes", ["--set", "port1=eth"]),
    ("ibv_uc_pingpong -c", "uc_wqes", []),
    ("ibv_ud_pingpong -c", "ud_wqes", []),
    ("ibv_srq_pingpong -c -q 4", "rc_wqes", []),
    ("ibv_xsrq_pingpong", "xrc_wqes", []),
])
def test_pingpong(command, counter, sim):
    result = run_pair(f"{command} -n 50", sim)
    assert "invalid data" not in result.output
    assert [node[counter] >= 50 for node in result.stats["nodes"]] == [True, True]


@pytest.mark.parametrize("command, counter", [
    ("ib_send_bw", "rc_wqes"),
    ("ib_send_lat -c UD", "ud_wqes"),
    ("ib_write_bw -c XRC", "xrc_wqes"),
    ("ib_write_lat", "blueflame_posts"),
    ("ib_read_bw", "rc_wqes"),
    ("ib_atomic_bw", "atomics"),
    *(pytest.param(command, counter, marks=pytest.mark.full) for command, counter in [
        ("ib_send_lat", "rc_wqes"),
        ("ib_send_bw -c UC", "uc_wqes"),
        ("ib_write_bw", "rc_wqes"),
        ("ib_read_lat", "rc_wqes"),
        ("ib_atomic_lat -A CMP_AND_SWAP", "atomics"),
    ]),
])
def test_perftest(command, counter):
    assert run_pair(f"{command} -F -n 50").total[counter] >= 50


@pytest.mark.parametrize("link", ["ib", "eth"])
def test_pyverbs(tmp_path, link):
    result = run_sim(pyverbs.command(tmp_path), sim=["--set", f"port1={link}"], timeout=300)
    pyverbs.check(result, ethernet=link == "eth", root=os.geteuid() == 0)
