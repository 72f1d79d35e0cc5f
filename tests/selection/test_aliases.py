# SPDX-License-Identifier: BSD-3-Clause
"""UCX_TLS's aliases rc, ud and ib choose and exclude our transports as they do stock's."""

import re

import pytest
from harness import sim_settings
from harness.jobs import assert_quiet
from harness.stack import DEBIAN, OLDEST_AND_NEWEST, conda_versions, stack_of

EVERY_VERSION = [pytest.param(None, id="debian"), *conda_versions()]


def roles(stack, tls, settings="", **options):
    """Each adapter transport that UCP opened, as "primary" or "aux"; and UCP's complaints."""
    result = stack.run([stack.tool("ucx_info"), "-p", "-u", "t"], sim=sim_settings(settings),
                       env={"UCX_TLS": tls}, **options)
    found = re.findall(r"resource \d+ .* flags (.). (\w+)/mlx4_0", result.stdout)
    return ({name: "aux" if flag == "a" else "primary" for flag, name in found},
            re.findall(r"UCX +(?:WARN|ERROR) +(.*)", result.output))


@pytest.mark.parametrize("version", EVERY_VERSION)
@pytest.mark.parametrize("tls", [
    "rc,sm,self", "ud,self", "ib,self", "rc,ud,self", "rc,ud:aux,self", "ud:aux,self",
    "ib:aux,self", "^rc", "^ud", "^ib", "^rc:aux", "^ud:aux", "^ud,ud:aux", "^rc,ud", "^tcp",
    "sm,self", "all"])
def test_ours_follow_stocks(version, tls):
    stack = stack_of(version)
    stock, stocks_complaints = roles(stack, tls, module=False)
    both, complaints = roles(stack, tls)
    assert {name: role for name, role in both.items() if "verbs" in name} == stock
    assert both.get("rc_mlx4") == both.get("xrc_mlx4") == stock.get("rc_verbs")
    # From 1.15, UCP keeps an excluded ud_verbs for wire-up, and there it serves rc_mlx4 too.
    kept_for_wire_up = tls.startswith("^") and stock.get("ud_verbs") == "aux"
    assert both.get("ud_mlx4") == (None if kept_for_wire_up else stock.get("ud_verbs"))
    assert len(complaints) == len(stocks_complaints)


@pytest.mark.parametrize("version", OLDEST_AND_NEWEST)
@pytest.mark.parametrize("tls, settings, ours", [
    ("rc_v,ud_v", "", {}),
    ("ud,ud_mlx4:aux", "", {"ud_mlx4": "primary"}),
    ("rc,ud_mlx4,\\rc_mlx4", "", dict.fromkeys(["rc_mlx4", "xrc_mlx4", "ud_mlx4"], "primary")),
    ("rc", "xrc=off", {"rc_mlx4": "primary", "ud_mlx4": "aux"}),
    ("self," * 30 + "ud", "", {"ud_mlx4": "primary"})], ids=lambda value: str(value)[-25:])
def test_names_are_added_without_a_complaint(version, tls, settings, ours):
    found, complaints = roles(stack_of(version), tls, settings)
    assert {name: role for name, role in found.items() if "mlx4" in name} == ours
    assert not complaints


@pytest.mark.parametrize("settings", ["adapters=0", "port1=down"])
@pytest.mark.parametrize("tls", ["rc,self", "^ib"])
def test_node_without_a_port_hears_nothing_of_ours(settings, tls):
    assert roles(DEBIAN, tls, settings) == roles(DEBIAN, tls, settings, module=False)


def test_program_that_passes_no_configuration_gets_ours_too():
    result = DEBIAN.run([DEBIAN.compile("tests/jobs/ucp_mem_map.cpp")], env={"UCX_TLS": "rc"})
    assert "rc_mlx4/mlx4_0:1" in result.stdout


@pytest.mark.parametrize("version", OLDEST_AND_NEWEST)
@pytest.mark.parametrize("tls, lanes", [("rc,self", {"rc_mlx4"}), ("ud,self", {"ud_mlx4"}),
                                        ("ib,self", {"rc_mlx4"}), ("^ib", set())])
def test_job(version, tls, lanes):
    stack = stack_of(version)
    result = stack.launch(2, [stack.compile("contrib/examples/mpi_ring.c")],
                          env={"UCX_TLS": tls, "UCX_LOG_LEVEL": "info"})
    assert_quiet(result)
    assert "0 bytes wrong" in result.stdout
    assert set(re.findall(r"tag\((\w+)/mlx4_0", result.stdout)) == lanes
    assert (result.total["rc_wqes"] + result.total["ud_wqes"] > 0) == bool(lanes)
