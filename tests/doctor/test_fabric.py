# SPDX-License-Identifier: BSD-3-Clause
"""uct-mlx4-doctor --fabric names the node on which a fault was planted, and no other."""

import os
import re

import pytest
from harness import run, sim_settings
from harness.doctor import DOCTOR, assert_found, complaints, findings
from harness.process import VERSION
from harness.stack import DEBIAN, NEWEST, conda_stack

# Starts the ranks as srun would, but for those in $ABSENT; `before N` prepares rank N.
LAUNCH = """
ranks=$1; shift
for rank in $(seq 0 $((ranks - 1))); do
    case " $ABSENT " in *" $rank "*) continue ;; esac
    (export SLURM_PROCID=$rank SLURM_STEP_NUM_TASKS=$ranks SLURMD_NODENAME=n$rank
     before $rank; exec "$@") &
    pids="$pids $!"
done
status=0
for pid in $pids; do wait $pid; [ $? = 1 ] && status=1; done
exit $status
"""


def launch(folder, nodes, settings="", *, before=":", absent="", wait=20, options=("--json",),
           stack=DEBIAN):
    script = f"before() {{ {before}; }}\n{LAUNCH}"
    return stack.run(["bash", "-c", script, "bash", nodes, DOCTOR, "--fabric", folder, "--wait",
                      wait, *options], sim=sim_settings(settings), env={"ABSENT": absent},
                     check=False, timeout=240)


def on(rank, command):
    return f"if [ $1 = {rank} ]; then {command}; fi"


def accused(lines):
    return {line.split()[1].rstrip(":") for line in complaints(lines)}


@pytest.mark.parametrize("settings, rails", [("node1.symbol_errors=3", 1),
                                             ("port2=eth model=cx3-pro ud_dup=0.1", 2)])
def test_sound_fabric_has_no_complaint_and_nothing_is_left_behind(tmp_path, settings, rails):
    result = launch(tmp_path, 4, settings)
    lines = findings(result)
    assert complaints(lines) == [] and list(tmp_path.iterdir()) == []
    for rail in range(1, rails + 1):
        assert_found(lines, f"ok rail {rail}", "6 of 6 links carried exact data")
        assert_found(lines, f"note rail {rail}", "round trip", "median", "slowest")
    assert result.total["rc_wqes"] >= rails * 6 * 2 * 128


def test_it_runs_under_mpirun_and_tells_ranks_of_one_host_apart(tmp_path):
    result = DEBIAN.launch(3, [DOCTOR, "--fabric", tmp_path / "new", "--brief"],
                           sim=sim_settings("node1.mtu=1024"))
    host = os.uname().nodename
    assert result.stdout.splitlines() == [
        f"{host}[0]: ok", f"{host}[1]: warning: mlx4_0:1 has MTU 1024, where 2 of 3 have 4096",
        f"{host}[2]: ok", "fabric: ok"]


def test_without_a_launcher_it_is_told_the_number_of_nodes(tmp_path):
    script = 'for n in 0 1; do MLX4SIM_NODE=$n SLURMD_NODENAME=n$n "$@" & done; wait'
    result = DEBIAN.run(["sh", "-c", script, "sh", DOCTOR, "--fabric", tmp_path, "--nodes", 2])
    assert "1 of 1 links" in result.stdout
    assert result.stdout.endswith("uct-mlx4 is working between these nodes.\n")


def test_strict_fails_on_an_odd_node(tmp_path):
    assert launch(tmp_path, 3, "node1.mtu=1024", options=["--strict"]).returncode == 1


PLANTED = {
    "n2": ("problem", "is cut off: it reaches none of its 6 partners ->"),
    "n5": ("warning", "is lossy"),
    "n8": ("warning", "has MTU 2048, where 29 of 30 have 4096"),
    "n11": ("problem", "different partitions"),
    "n14": ("warning", "has firmware 2.40.7000, where 29 of 30 have 2.42.5000"),
    "n17": ("warning", "has link rate 14 Gb/sec (1X FDR)"),
    "n20": ("warning", "has slot 8.0 GT/s PCIe x2"),
    "n23": ("problem", "messages were damaged"),
    "n26": ("problem", "no port is active"),
    "fabric": ("problem", "1 of 32 nodes did not come: rank 29 ->"),
}
SETTINGS = ("node5.ud_loss=0.05 node8.mtu=2048 node11.pkeys=0x8005 node14.firmware=2.40.7000 "
            "node17.link_width=1 node20.pcie_width=2 node23.bad_byte=2000 node26.port1=down")


@pytest.mark.full
def test_one_fault_of_each_kind_is_found_among_32_nodes(tmp_path):
    newest = conda_stack(NEWEST)
    other_ucx = (f"export LD_LIBRARY_PATH={newest.prefix}/lib "
                 f"LD_PRELOAD={newest.build}/lib/uct-mlx4/libuct_mlx4.so.0:${{LD_PRELOAD#*:}}")
    result = launch(tmp_path, 32, SETTINGS, absent="29", wait=10,
                    before=f"{on(2, 'mlx4sim inject cut')}; {on(31, other_ucx)}")
    lines = findings(result)
    planted = {**PLANTED, "n31": ("warning", f"has version {VERSION} on UCX {NEWEST}")}
    assert accused(lines) == set(planted), lines
    for topic, (level, text) in planted.items():
        assert_found(lines, f"{level} {topic}:", text)
    assert_found(lines, "warning n11", "has partition 0x0005")
    assert "31 of 32 nodes have come" in result.stderr

    # Each end sends 200 probes and answers 200, on three links for each node.
    assert result.total["ud_wqes"] < 32 * 3 * 2 * 400 * 1.25


@pytest.mark.parametrize("settings, before, start, phrase", [
    ("node1.ud_loss=0.05", ":", "warning n1", "is lossy"),
    ("node1.pkeys=0x8005", ":", "problem n1", "different partitions"),
    ("node1.bad_byte=2000", ":", "problem n1", "messages were damaged"),
    ("node1.symbol_errors=5000", ":", "warning n1", "symbol_error 5000"),
    ("node1.port2=ib", ":", "warning n1", "has port count 2, where 3 of 4 have 1"),
    ("node1.pkeys=0x7fff", ":", "warning n1", "has membership limited"),
    ("", on(1, "LD_PRELOAD=${LD_PRELOAD#*:}"), "problem n1", "is not loaded into UCX"),
], ids=["loss", "partition", "damage", "symbol_errors", "ports", "membership", "no_plug_in"])
def test_fault_on_one_node_is_laid_to_it_alone(tmp_path, settings, before, start, phrase):
    lines = findings(launch(tmp_path, 4, settings, before=before))
    assert_found(lines, start, phrase)
    assert accused(lines) == {"n1"}, lines


def test_split_fabric_has_its_smaller_part_named(tmp_path):
    lines = findings(launch(tmp_path, 5, "node0.subnet1=1 node1.subnet1=1"))
    assert accused(lines) == {"n0", "n1"}, lines
    assert_found(lines, "problem n0", "is cut off, with 1 more, from the rest", "different subnets")


def test_fault_between_two_nodes_is_laid_to_their_path(tmp_path):
    lines = findings(launch(tmp_path, 5, "node0.pkeys=0x7fff node1.pkeys=0x7fff"))
    assert [line for line in lines if line.startswith("problem")] == [
        line for line in lines if "the path from n0 to n1 gets no answer: both ports" in line] != []


@pytest.mark.ci
def test_node_that_dies_in_the_test_is_named(tmp_path):
    """It is killed once it has left its card, and the last node comes only then."""
    card = f"until ls {tmp_path}/*/*-n1-*.card >/dev/null 2>&1; do sleep 0.05; done"
    before = (on(1, f"me=$BASHPID; ({card}; mlx4sim inject kill pid=$me; touch {tmp_path}/dead) &"
                 " :") + "; " + on(3, f"until [ -e {tmp_path}/dead ]; do sleep 0.05; done"))
    result = launch(tmp_path, 4, before=before, wait=5)
    lines = findings(result)
    assert_found(lines, "problem n1", "came, but gave no result")
    assert accused(lines) == {"n1"} and "3 of 4 nodes have finished" in result.stderr


def test_leftovers_of_an_interrupted_test_are_named(tmp_path):
    (tmp_path / "uct-mlx4-fabric/roster.claim").mkdir(parents=True)
    (tmp_path / "uct-mlx4-fabric/all.roster").write_text("")
    result = launch(tmp_path, 2)
    assert result.returncode == 1 and f"remove {tmp_path}/uct-mlx4-fabric" in result.stderr


def test_directory_that_cannot_be_made_is_named(tmp_path):
    (tmp_path / "file").touch()
    result = run([DOCTOR, "--fabric", tmp_path / "file", "--nodes", 2], check=False)
    assert result.returncode == 1 and re.search("cannot create .*file.*share", result.stderr)
