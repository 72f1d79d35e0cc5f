# SPDX-License-Identifier: BSD-3-Clause
"""What UCP makes of our attributes and addresses, and of the manual's lines for UCX_TLS."""

import json
import re

import pytest
from harness import BUILD, SOURCE
from harness.jobs import RC, assert_quiet
from harness.stack import DEBIAN, NEWEST, OLDEST_AND_NEWEST, stack_of

MANUAL = (SOURCE / "docs/transports.md").read_text()


@pytest.mark.parametrize("version", OLDEST_AND_NEWEST)
def test_memory_that_ucp_allocates_is_registered_once(version):
    stack = stack_of(version)
    result = stack.run([stack.compile("tests/jobs/ucp_mem_map.cpp")],
                       env={"UCX_TLS": "rc_mlx4,ud_mlx4:aux"})
    assert 64 << 20 <= result.total["peak_pinned_bytes"] < 70 << 20


@pytest.mark.parametrize("version", OLDEST_AND_NEWEST)
def test_manuals_line_for_rc_keeps_device_atomics_in_a_large_job(version):
    stack = stack_of(version)
    [row] = [line for line in MANUAL.splitlines() if line.startswith("| `rc_mlx4` |")]
    env = {**dict(re.findall(r"(UCX_\w+)=([^ `]+)", row)), "LD_LIBRARY_PATH": stack.prefix / "lib"}
    report = stack.run([BUILD / "uct-mlx4-doctor", "--json", "--ranks", 1024], env=env).stdout
    assert any(re.search("messages rc_mlx4/.*atomics rc_mlx4/", finding["text"])
               for finding in json.loads(report)["findings"])


@pytest.mark.parametrize("version", OLDEST_AND_NEWEST)
def test_manuals_line_for_closing_stocks_transports_closes_them_all(version):
    stack = stack_of(version)
    [tls] = re.findall(r"UCX_TLS=(\^rc_v[^`]*)", MANUAL)
    result = stack.run([stack.tool("ucx_info"), "-p", "-u", "t"], env={"UCX_TLS": tls})
    assert "rc_mlx4/" in result.stdout and "_verbs" not in result.output


@pytest.mark.ci
def test_failure_of_an_endpoint_that_ucp_keeps_alive_is_quiet():
    """This UCP says of every failure that it was handled, so only its keepalive tells."""
    stack = stack_of(NEWEST)
    assert_quiet(stack.run([stack.compile("tests/uct/ucp_survivors.cpp")], env={
        "UCX_TLS": RC.tls, "UCX_KEEPALIVE_INTERVAL": "20ms", "UCX_RC_TIMEOUT": "100ms",
        "UCX_RNDV_THRESH": "16k"}))


def test_manuals_cure_keeps_one_nodes_atomics_off_the_adapter():
    by_default, cured = (
        DEBIAN.launch(2, [DEBIAN.compile("contrib/examples/shmem_counter.c")], launcher="oshrun",
                      sim=["--ranks-per-node", 2], env=env)
        for env in ({}, {"UCX_ATOMIC_MODE": "cpu"}))
    assert "each exactly once" in by_default.stdout and "each exactly once" in cured.stdout
    assert by_default.total["atomics"] - cured.total["atomics"] >= 200


@pytest.mark.parametrize("version", OLDEST_AND_NEWEST)
@pytest.mark.parametrize("link", ["ib", "eth"])
@pytest.mark.parametrize("failures, tls", [("peer", "all"), ("none", "all"), ("peer", "rc,tcp")])
def test_clients_request_fits_rdmacms_private_data(version, link, failures, tls):
    stack = stack_of(version)
    result = stack.run([stack.compile("tests/jobs/ucp_connection_request.cpp"), failures],
                       sim=["--set", f"port1={link}"], timeout=30,
                       env={"UCX_TCP_CM_PRIV_DATA_LEN": 54, "UCX_SOCKADDR_TLS_PRIORITY": "tcp",
                            "UCX_TLS": tls, "UCX_NET_DEVICES": "lo,mlx4_0:1"})
    assert "all checks passed" in result.stdout
