# SPDX-License-Identifier: BSD-3-Clause
"""The transports through UCT's interface."""

import re

import pytest
from harness import BUILD, gtest_cases
from harness.jobs import OURS, RC, UD, XRC
from harness.stack import DEBIAN

BINARY = "tests/uct/uct_test"

test_stepped = gtest_cases(BINARY, sim=["--stepped"], filter="-live*", timeout=400)
test_live = gtest_cases(BINARY, sim=[], filter="live*", timeout=200)
test_without_eager_rings = pytest.mark.full(
    gtest_cases(BINARY, sim=["--stepped"], filter="*rc_mlx4-live*", timeout=400,
                env={"UCX_MLX4_EAGER_RINGS": 0}))


@pytest.mark.parametrize("transport", OURS, ids=str)
def test_ucp_worker_wait_sleeps_and_wakes_a_receiver_and_a_blocked_sender(transport):
    result = DEBIAN.run([BUILD / "tests/uct/ucp_wait"], env={"UCX_TLS": transport.tls})
    wakeups = dict(re.findall(r"(\w+)_wakeups (\d+)", result.stdout))
    assert wakeups.keys() == {"sender", "receiver"}
    assert all(int(count) < 50 for count in wakeups.values()), "a worker spun"
    assert result.total[transport.counter] >= 3000


@pytest.mark.ci
@pytest.mark.parametrize("descriptor", ["ucps", "own-epoll"])
@pytest.mark.parametrize("transport", OURS, ids=str)
def test_a_server_is_quiet_a_second_after_a_burst_and_wakes_for_each_message(transport, descriptor):
    result = DEBIAN.run([BUILD / "tests/uct/ucp_sleeper", descriptor], timeout=40,
                        env={"UCX_TLS": transport.tls})
    assert int(re.findall(r"wakeups (\d+)", result.stdout)[0]) < 100
    assert result.total[transport.counter] >= 1000


@pytest.mark.parametrize("transport", [UD, *(pytest.param(t, marks=pytest.mark.full)
                                             for t in (RC, XRC))], ids=str)
def test_each_allocation_of_start_up_connection_and_growth_may_fail(transport):
    result = DEBIAN.run([BUILD / "tests/uct/failing_allocations", transport], timeout=300,
                        env={"UCX_FAILURE": "warn", "UCX_MLX4_CHANNEL_TIMEOUT": "2s",
                             "UCX_UD_MLX4_TIMEOUT": "2s"})
    assert int(re.findall(r"tried (\d+) allocations", result.stdout)[0]) > 50


@pytest.mark.ci
@pytest.mark.parametrize("transport", OURS, ids=str)
def test_with_ucps_error_handling_the_survivors_go_on(transport, tmp_path):
    result = DEBIAN.run([BUILD / "tests/uct/ucp_survivors"], env={
        "UCX_TLS": transport.tls, "UCX_MLX4_XRC_DOMAIN": tmp_path, "UCX_KEEPALIVE_INTERVAL": "1s",
        "UCX_RC_TIMEOUT": "100ms", "UCX_MLX4_CHANNEL_TIMEOUT": "5s", "UCX_UD_MLX4_TIMEOUT": "5s"})
    assert result.total[transport.counter] >= 80


# The last two endings are noticed outside progress: by a time-out, and by the peer's goodbye.
@pytest.mark.parametrize("ending, messages, pause_ms", [
    ("dies", 3000, 0), *(pytest.param(*case, marks=pytest.mark.ci) for case in [
        ("dies", 0, 0), ("dies", 8, 200), ("dies", 1, 2000)]), ("exits", 0, 100)])
@pytest.mark.parametrize("transport, engine", [*((each, "native") for each in OURS), (RC, "verbs")],
                         ids=str)
def test_ucps_atomics_on_a_dead_peer_end(transport, engine, ending, messages, pause_ms):
    result = DEBIAN.run([BUILD / "tests/uct/ucp_dead_target", ending, messages, pause_ms], env={
        "UCX_TLS": transport.tls, "UCX_MLX4_ENGINE": engine, "UCX_KEEPALIVE_INTERVAL": "1s",
        "UCX_RC_TIMEOUT": "100ms", "UCX_MLX4_CHANNEL_TIMEOUT": "1500ms",
        "UCX_UD_MLX4_TIMEOUT": "1500ms"}, timeout=40)
    assert result.total[transport.counter] > 0


@pytest.mark.parametrize("ending", ["dies", "exits", "answers"])
def test_a_peer_that_ends_during_ucps_wire_up_over_xrc_fails_only_what_needs_it(ending):
    result = DEBIAN.run([BUILD / "tests/uct/ucp_wire_up", ending], timeout=30, env={
        "UCX_TLS": XRC.tls, "UCX_RC_TIMEOUT": "100ms", "UCX_RESOLVE_REMOTE_EP_ID": "y"})
    assert result.total["xrc_wqes"] > 0
