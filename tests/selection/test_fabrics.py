# SPDX-License-Identifier: BSD-3-Clause
"""With stock transports enabled too, UCP picks ours, on every kind of fabric."""

import os
import re
from pathlib import Path

import pytest
from harness import SOURCE, run, sim_settings
from harness.jobs import OURS, RC, XRC, assert_quiet, run_over
from harness.layouts import LARGE_JOB
from harness.perftest import free_port
from harness.stack import DEBIAN, NEWEST, conda_stack

# Emulated nodes share one host, where shared memory and TCP would hide a broken fabric.
BETWEEN_NODES = {"UCX_TLS": "^sm,tcp"}
STACKS = [None, pytest.param(NEWEST, marks=pytest.mark.ci)]


def ring(stack=DEBIAN):
    return stack.compile("contrib/examples/mpi_ring.c")


def run_ring(settings="", env=BETWEEN_NODES, version=None, program=None):
    """Returns the job, and the resources on which UCP put its lanes for messages."""
    stack = conda_stack(version) if version else DEBIAN
    result = stack.launch(2, program or [ring(stack)], sim=sim_settings(settings),
                          env={**env, "UCX_LOG_LEVEL": "info"})
    assert_quiet(result)
    assert "0 bytes wrong" in result.stdout
    lanes = " ".join(re.findall(r"tag\((.*?)\)", result.stdout)).split()
    return result, {lane for lane in lanes if "/mlx4_" in lane}


def bytes_sent(result, adapter, port):
    return result.stats["nodes"][0]["adapters"][adapter]["ports"][port - 1]["sent_bytes"]


@pytest.mark.parametrize("version", STACKS)
@pytest.mark.parametrize("settings, port", [
    ("", 1), ("model=cx2", 1), ("model=cx3-vf", 1), ("infinihost=on", 1),
    ("port1=down port2=ib", 2), ("port1=eth", 1), ("port1=eth vlans=100", 1),
    ("port1=eth model=cx3-pro", 1), ("node1.mtu=1024", 1), ("pkeys=0x8005 node1.pkeys=0x0005", 1),
    ("pkeys=0x8005 node1.pkeys=0x0000,0x0007,0x8005", 1)])
def test_ours_carry_messages_and_rendezvous(version, settings, port):
    result, lanes = run_ring(settings, version=version)
    assert lanes == {f"rc_mlx4/mlx4_0:{port}"}
    assert bytes_sent(result, 0, port) > 10 << 20


@pytest.mark.ci
@pytest.mark.parametrize("transport", OURS[1:], ids=str)
@pytest.mark.parametrize("settings", ["port1=eth vlans=100", "node1.mtu=1024",
                                      "pkeys=0x8005 node1.pkeys=0x0000,0x0007,0x8005"])
def test_other_transports_on_unusual_fabrics(transport, settings):
    run_over(transport, 2 * transport.ranks_per_node, [ring()], sim=sim_settings(settings))


def test_shared_memory_still_carries_messages_within_a_node():
    result, _ = run_ring(env={"UCX_TLS": "^tcp"})
    assert re.search(r"tag\((sysv|posix)/", result.stdout)
    assert result.total["rc_wqes"] < 200  # UCP may still add a rail for the largest messages


@pytest.mark.parametrize("version", STACKS)
def test_large_messages_use_both_cards(version):
    result, lanes = run_ring("adapters=2", version=version)
    assert lanes == {"rc_mlx4/mlx4_0:1", "rc_mlx4/mlx4_1:1"}
    assert min(bytes_sent(result, 0, 1), bytes_sent(result, 1, 1)) > 2 << 20


@pytest.mark.parametrize("version", STACKS)
@pytest.mark.parametrize("numa_nodes", ["0,0", "0,1"])
def test_with_four_ports_cabled_large_messages_use_both_cards(version, numa_nodes):
    result, _ = run_ring(f"adapters=2 port2=ib numa_node={numa_nodes}", version=version)
    assert min(card["sent_bytes"] for card in result.stats["nodes"][0]["adapters"]) > 2 << 20


@pytest.mark.parametrize("version", STACKS)
def test_the_manuals_setting_uses_all_four_ports(version):
    [value] = re.findall(r"UCX_MAX_RNDV_RAILS=(\d+)", (SOURCE / "docs/tuning.md").read_text())
    result, _ = run_ring("adapters=2 port2=ib", {**BETWEEN_NODES, "UCX_MAX_RNDV_RAILS": value},
                         version)
    assert min(bytes_sent(result, card, port) for card in (0, 1) for port in (1, 2)) > 1 << 20


def lanes_when_bound(near, version=None):
    if 0 not in os.sched_getaffinity(0):
        pytest.skip("it needs CPU 0, which is on NUMA node 0")
    stack = conda_stack(version) if version else DEBIAN
    _, lanes = run_ring(f"adapters=2 numa_node={near},{1 - near}",
                        {**BETWEEN_NODES, "UCX_MAX_RNDV_RAILS": 1}, version,
                        ["taskset", "-c", 0, ring(stack)])
    return lanes


@pytest.mark.parametrize("near", [0, 1])
def test_a_bound_process_prefers_the_near_card(near):
    assert lanes_when_bound(near) == {f"rc_mlx4/mlx4_{near}:1"}


@pytest.mark.ci
def test_ours_are_preferred_on_the_far_card_too_where_ucp_adds_its_distance():
    assert lanes_when_bound(0, NEWEST) == {"rc_mlx4/mlx4_0:1", "rc_mlx4/mlx4_1:1"}


@pytest.mark.parametrize("version", STACKS)
def test_large_messages_use_both_ports(version):
    result, _ = run_ring("port2=ib", version=version)
    assert min(bytes_sent(result, 0, 1), bytes_sent(result, 0, 2)) > 2 << 20


# UCP divides a port's bandwidth among a node's ranks, which must not cost the second rail. A slot
# of PCIe 3 x8 is faster than a QDR link.
@pytest.mark.ci
@pytest.mark.parametrize("ranks_per_node", [2, 16, 28])
@pytest.mark.parametrize("size, chosen", [({}, RC), (LARGE_JOB, XRC)], ids=["small", "large"])
def test_full_nodes_use_both_ports_too(size, chosen, ranks_per_node):
    # Open MPI tells UCP the number of ranks that it sees, unless the environment has a value.
    result, lanes = run_ring("port2=ib link_speed=qdr pcie_gen=3 pcie_width=8",
                             {**BETWEEN_NODES, **size, "UCX_NUM_PPN": ranks_per_node}, NEWEST)
    assert lanes == {f"{chosen}/mlx4_0:1", f"{chosen}/mlx4_0:2"}
    assert min(bytes_sent(result, 0, 1), bytes_sent(result, 0, 2)) > 2 << 20


@pytest.mark.parametrize("version", STACKS)
@pytest.mark.parametrize("settings", ["port2=ib subnet2=1", "port2=eth",
                                      "port2=ib subnet2=1 node1.subnet1=1 node1.subnet2=0"])
def test_two_active_ports_that_do_not_reach_each_other(version, settings):
    run_ring(settings, {"UCX_TLS": RC.tls}, version)
    run_ring(settings, version=version)


def test_two_limited_members_are_unreachable_at_once():
    result = DEBIAN.launch(2, [ring()], sim=sim_settings("pkeys=0x0005"), check=False,
                           env={"UCX_TLS": RC.tls, "OMPI_MCA_pml": "ucx"}, timeout=30)
    assert not result.timed_out and result.returncode != 0
    assert "unreachable" in result.output.lower() and result.total["ud_wqes"] == 0


@pytest.mark.parametrize("prefix", ["UCX_IB_", "UCX_RC_MLX4_"])
def test_service_level_traffic_class_and_path_bits_reach_the_wire(tmp_path, prefix):
    settings = {"SL": 3, "TRAFFIC_CLASS": 96, "IS_GLOBAL": "y", "LID_PATH_BITS": 2}
    run_over(RC, 2, [ring()], sim=["--set", "lmc=2", "--trace", tmp_path / "trace"],
             env={prefix + name: value for name, value in settings.items()})
    sends = re.findall(r"RC QP \S+ WQE \d+ SEND.*", (tmp_path / "trace").read_text())
    assert len(sends) > 200
    for expected in (r" sl=3\b", r" path_bits=2\b", r"class=(96|0x60)\b"):
        assert all(re.search(expected, line) for line in sends), sends[0]


def only_rank_0_has_the_plug_in(*command):
    """mlx4sim's library comes last, after the loader."""
    script = '[ "$OMPI_COMM_WORLD_RANK" = 0 ] || LD_PRELOAD=${LD_PRELOAD#*:}; exec "$@"'
    # Without the loader, Debian's OpenSHMEM exits cleanly only if osc/ucx is allowed.
    return ["--mca", "osc", "^pt2pt", "sh", "-c", script, "sh", *command]


def test_rank_without_the_plug_in_meets_ours_over_stock_transports():
    _, lanes = run_ring(program=only_rank_0_has_the_plug_in(ring()))
    assert "rc_verbs/mlx4_0:1" in lanes


@pytest.mark.parametrize("mode, in_adapter", [("guess", True), ("cpu", False)])
def test_mixed_job_has_rma_and_atomics(mode, in_adapter):
    program = only_rank_0_has_the_plug_in(DEBIAN.compile("contrib/examples/shmem_counter.c"))
    result = DEBIAN.launch(3, program, launcher="oshrun",
                           env={**BETWEEN_NODES, "UCX_ATOMIC_MODE": mode})
    assert_quiet(result)
    assert "each exactly once" in result.stdout
    assert result.total["rc_wqes"] > 600 and (result.total["atomics"] > 20) == in_adapter


def test_client_and_server_meet_through_a_listener(tmp_path):
    example = Path("/usr/share/doc/libucx-dev/examples/ucp_client_server.c")
    if not example.exists():
        pytest.skip("libucx-dev's examples are not installed")
    program = tmp_path / "client_server"
    run(["gcc", "-w", example, "-o", program, "-lucp", "-lucs"])
    both = ('MLX4SIM_NODE=0 stdbuf -oL "$@" -l 127.0.0.1 >server.log & '
            'until grep -q Waiting server.log; do sleep 0.05; done; '
            'MLX4SIM_NODE=1 "$@" -a 127.0.0.1; status=$?; kill $!; exit $status')
    env = {"UCX_TLS": "^sm", "UCX_NET_DEVICES": "lo,mlx4_0:1", "UCX_LOG_LEVEL": "info",
           "UCX_SOCKADDR_TLS_PRIORITY": "tcp"}
    result = DEBIAN.run(["sh", "-c", both, "sh", program, "-p", free_port(), "-ctag", "-i200"],
                        env=env, cwd=tmp_path, timeout=10)
    assert "tag(rc_mlx4/mlx4_0:1)" in result.stdout
    assert result.total["rc_wqes"] >= 200
