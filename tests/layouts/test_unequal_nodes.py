# SPDX-License-Identifier: BSD-3-Clause
"""Messages, atomics and fences are right by default on clusters whose nodes differ."""

import dataclasses

import pytest
from harness import sim_settings
from harness.jobs import assert_quiet
from harness.layouts import (BETWEEN_NODES, LARGE_JOB, PARTS, Layout, compare_with_stock, parts,
                             run_job, without_loader)
from harness.stack import DEBIAN, NEWEST, OLDEST_AND_NEWEST, conda_stack, conda_versions, stack_of

both_stacks = pytest.mark.parametrize("version", OLDEST_AND_NEWEST)
both_sizes = pytest.mark.parametrize("is_large", [False, True], ids=["small", "large"])

TWO_FABRICS = "port2=ib subnet2=1"
LAYOUTS = {
    "a_second_card": Layout("node1.adapters=2"),
    "a_cable_out": Layout("port2=ib node1.port2=down"),
    "two_fabrics": Layout(TWO_FABRICS),
    "one_fabric_missing": Layout(f"{TWO_FABRICS} node1.port1=down"),
    "an_older_card": Layout("node1.model=cx2"),
    "no_xrc": Layout("node1.xrc=off"),
    "no_plug_in": Layout(without_plug_in=(1,)),
    "a_limited_member": Layout("node2.pkeys=0x7fff"),
    "a_link_slower_than_ethernet": Layout("port1=eth port2=ib node0.link_speed=qdr"),
}

# The self-tests make a few, and each part of the job that uses the adapter several dozen.
MANY_ATOMICS = 200


def assert_right(stack, layout, **options):
    result = run_job(stack, layout, **options)
    expected = PARTS - stack.wrong_in_software
    if layout.without_plug_in and stack != DEBIAN:
        expected -= {"fence"}  # this UCX's rc_verbs ends a fence with a read by an invalid key
    else:
        assert result.returncode == 0, str(result)
    assert expected <= parts(result), str(result)
    assert "Unsupported" not in result.output and result.total["violations"] == 0, str(result)
    return result


@both_stacks
@both_sizes
@pytest.mark.parametrize("name", LAYOUTS)
def test_every_operation_is_right(name, is_large, version):
    result = assert_right(stack_of(version), dataclasses.replace(LAYOUTS[name], is_large=is_large))
    assert result.total["atomics"] > MANY_ATOMICS / 2


@pytest.mark.parametrize("version", conda_versions()[:-1])
@both_sizes
@pytest.mark.parametrize("name", ["a_second_card", "one_fabric_missing", "an_older_card", "no_xrc"])
def test_on_every_ucx_version(name, is_large, version):
    assert_right(conda_stack(version), dataclasses.replace(LAYOUTS[name], is_large=is_large))


@both_stacks
@both_sizes
@pytest.mark.parametrize("xrc", ["on", "off"])
def test_a_fence_orders_two_endpoints_of_one_port_to_a_peers_two_cards(xrc, is_large, version):
    assert_right(stack_of(version), Layout(
        f"xrc={xrc} numa_node=1 node0.adapters=2 node0.numa_node=0,1", is_large, (0, 1, 1, 2)))


@both_stacks
def test_a_large_job_takes_no_rail_over_ethernet_ports_that_share_no_switch(version):
    assert_right(stack_of(version), Layout("port2=eth node1.subnet2=1", is_large=True))


@both_stacks
@both_sizes
def test_a_uniform_job_keeps_its_device_atomics(is_large, version):
    result = assert_right(stack_of(version), Layout(is_large=is_large))
    assert_quiet(result)
    assert parts(result) >= PARTS - {"fetch_bits32"} and result.total["atomics"] > 2 * MANY_ATOMICS


@both_stacks
def test_masked_32_bit_atomics_meet_software_ones_in_the_adapter(version):
    stack = stack_of(version)
    on_cpu, masked = (assert_right(stack, dataclasses.replace(
        LAYOUTS["one_fabric_missing"], env={"UCX_MLX4_ATOMIC32": mode}))
        for mode in ("cpu", "masked"))
    assert masked.total["atomics"] > 1.5 * on_cpu.total["atomics"]


@both_stacks
@both_sizes
@pytest.mark.parametrize("settings, without", [("", ()), ("", (0,)), ("model=cx2", ())])
def test_with_shared_memory_within_a_node(settings, without, is_large, version):
    stack = stack_of(version)
    ours, _ = compare_with_stock(stack, Layout(settings, is_large, (0, 0, 0), without,
                                               env={"UCX_TLS": "^tcp"}))
    # Where the flag goes through shared memory, stock's may overtake the data too.
    as_on_stock = stack.wrong_in_software | ({"fence"} if settings or without else set())
    assert parts(ours) >= PARTS - as_on_stock


@both_stacks
@pytest.mark.parametrize("name, is_large", [
    ("one_fabric_missing", False), ("an_older_card", False), ("no_xrc", True),
    ("no_plug_in", False)])
def test_openshmem_loses_no_addition(name, is_large, version):
    stack, layout = stack_of(version), LAYOUTS[name]
    lacks = f'[ "$OMPI_COMM_WORLD_RANK" != 1 ] || {without_loader("exec $0")}; '
    script = lacks * len(layout.without_plug_in) + "exec $0"
    result = stack.launch(3, ["sh", "-c", script, stack.compile("tests/cases/shmem_sum.cpp")],
                          launcher="oshrun", sim=["--jitter", 1, *sim_settings(layout.settings)],
                          env={**BETWEEN_NODES, **(LARGE_JOB if is_large else {})})
    assert "\n0 additions were lost" in "\n" + result.stdout, str(result)
    assert "Unsupported" not in result.output and result.total["atomics"] >= 1200


@both_stacks
@pytest.mark.parametrize("name", ["a_second_card", "a_cable_out"])
def test_mpi_ranks_connect_to_each_other_at_once(name, version):
    stack = stack_of(version)
    result = stack.launch(3, [stack.compile("tests/cases/mpi_all_to_all.cpp")], env=BETWEEN_NODES,
                          sim=sim_settings(LAYOUTS[name].settings))
    assert_quiet(result)
    assert "all checks passed" in result.stdout and result.total["rc_wqes"] > 30


@pytest.mark.ci
@pytest.mark.parametrize("is_preloaded", [True, False])
def test_where_the_newest_ucx_cannot_reconfigure_an_endpoint(is_preloaded):
    stack = conda_stack(NEWEST)
    env = {"UCX_FENCE_MODE": "ep_based"} | \
        ({} if is_preloaded else {"UCX_PLUGIN_PATH": stack.build / "lib/uct-mlx4"})
    assert_right(stack, dataclasses.replace(LAYOUTS["an_older_card"], env=env), module=is_preloaded)


@pytest.mark.ci
@pytest.mark.parametrize("mode, has_device_atomics", [("guess", False), ("device", True)])
def test_xrc_offers_atomics_that_it_cannot_keep_right_only_if_asked(mode, has_device_atomics):
    stack = conda_stack(NEWEST)
    result = assert_right(stack, Layout(is_large=True, env={
        "UCX_PLUGIN_PATH": stack.build / "lib/uct-mlx4", "UCX_FENCE_MODE": "strong",
        "UCX_ATOMIC_MODE": mode}), module=False)
    assert result.total["xrc_wqes"] > 200
    assert (result.total["atomics"] > MANY_ATOMICS) == has_device_atomics


@pytest.mark.ci
@both_sizes
@pytest.mark.parametrize("name", ["one_fabric_missing", "no_xrc"])
def test_from_ucxs_plugin_path(name, is_large):
    stack = conda_stack(NEWEST)
    layout = dataclasses.replace(LAYOUTS[name], is_large=is_large,
                                 env={"UCX_PLUGIN_PATH": stack.build / "lib/uct-mlx4"})
    assert assert_right(stack, layout, module=False).total["atomics"] > MANY_ATOMICS / 2
