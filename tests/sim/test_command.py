# SPDX-License-Identifier: BSD-3-Clause
# The mlx4sim command: its options, exit status, files and clean-up.

import os
import re
import shutil
import signal
import subprocess

import pytest
from harness import BUILD, SOURCE, run, run_sim

MLX4SIM = BUILD / "mlx4sim"
SIM_TEST = BUILD / "tests/sim/sim_test"
DEVICE = "/sys/class/infiniband/mlx4_0"


def shell(script, **options):
    return run_sim(["sh", "-ec", script], **options)


def test_a_quiet_command_stays_quiet_and_its_status_comes_back():
    for script, status in [("true", 0), ("exit 3", 3), ("kill -KILL $$", 128 + signal.SIGKILL)]:
        result = shell(script, check=False)
        assert (result.returncode, result.output) == (status, "")
        assert result.total["violations"] == 0


def test_a_missing_command_is_named():
    result = run_sim(["no-such-program"], check=False)
    assert result.returncode == 127
    assert "cannot run no-such-program" in result.stderr


def test_devinfo_shows_a_connectx_3():
    shown = " ".join(run_sim(["ibv_devinfo"]).stdout.split())
    for fact in ["hca_id: mlx4_0", "vendor_part_id: 4099", "port: 1 state: PORT_ACTIVE",
                 "port: 2 state: PORT_DOWN"]:
        assert fact in shown


@pytest.mark.parametrize("env, sim, node", [
    ({}, [], 0),
    ({"OMPI_COMM_WORLD_RANK": 5}, [], 5),
    ({"OMPI_COMM_WORLD_RANK": 5}, ["--ranks-per-node", 2], 2),
    ({"PMI_RANK": 5, "MLX4SIM_NODE": 7}, ["--ranks-per-node", 2], 7),
])
def test_a_process_finds_its_node(env, sim, node):
    result = run_sim(["cat", f"{DEVICE}/node_desc"], env=env, sim=sim)
    assert result.stdout == f"node{node} mlx4_0\n"
    assert len(result.stats["nodes"]) == node + 1


def test_a_process_on_no_node_is_told_why():
    result = run_sim(["ibv_devinfo"], env={"MLX4SIM_NODE": "first"}, check=False)
    assert result.returncode != 0
    assert "MLX4SIM_NODE=first gives no node" in result.stderr


def test_sysfs_mirrors_a_real_node():
    result = shell(f"""cd /; ls /sys/class/infiniband; readlink {DEVICE}/device/driver
                   for file in numa_node current_link_speed current_link_width; do
                       cat /sys/class/infiniband/mlx4_0/device/$file
                       cat /sys/class/infiniband/mlx4_1/device/$file
                   done; ibv_devices""",
                   sim=["--set", "adapters=2", "--set", "infinihost=on", "--set", "numa_node=0,1",
                        "--set", "pcie_gen=3,2", "--set", "pcie_width=4"])
    lines = result.stdout.splitlines()
    assert lines[:3] == ["mlx4_0", "mlx4_1", "mthca0"]
    assert lines[3].endswith("/mlx4_core")
    assert lines[4:10] == ["0", "1", "8.0 GT/s PCIe", "5.0 GT/s PCIe", "4", "4"]
    assert sorted(line.split()[0] for line in lines[12:]) == lines[:3]


def test_a_setting_for_one_node_wins_in_either_order():
    result = shell(f"for n in 0 1; do MLX4SIM_NODE=$n cat {DEVICE}/ports/2/link_layer; done",
                   sim=["--set", "node1.port2=eth", "--set", "port2=IB"])
    assert result.stdout.split() == ["InfiniBand", "Ethernet"]


@pytest.mark.parametrize("arguments, message", [
    ("run --set colour=red true", "unknown key 'colour'; the keys are model, adapters"),
    ("run --set model=cx9 true", "it takes: cx3, cx3-pro, cx3-vf, cx2"),
    ("run --set mtu=1500 true", "it takes: auto, 256, 512"),
    ("run --set ud_loss=2 true", "a probability from 0 to 1"),
    ("run --set pkeys=0x10000 true", "comma-separated hex"),
    ("run --set memlock=-1 true", "bytes, or unlimited"),
    ("run --set node999.xrc=on true", "use node0 to node255"),
    ("run --set xrc true", "[nodeN.]KEY=VALUE"),
    ("run --jitter soon true", "--jitter needs a number"),
    ("run --ranks-per-node 0 true", "--ranks-per-node needs a number from 1"),
    ("run --stats /no/such/folder/file true", "cannot write /no/such/folder/file"),
    ("run --fast true", "unknown option '--fast'"),
    ("run --stepped", "run needs a command"),
    ("inject port-down", "only inside 'mlx4sim run' or 'mlx4sim vm'"),
    (f"run {MLX4SIM} inject explode", "the actions are port-down, port-up"),
    (f"run {MLX4SIM} inject port-down port=3", "port= needs a number from 1 to 2"),
    (f"run {MLX4SIM} inject cut port=1", "cut does not take 'port=1'"),
    (f"run {MLX4SIM} inject fail-command command=fly", "one of: any, get_context"),
    (f"run {MLX4SIM} inject continue pid=2147483647", "has no device of this fabric open"),
], ids=lambda value: value.replace(str(MLX4SIM), "mlx4sim"))
def test_a_mistake_is_refused_with_the_valid_choices(arguments, message):
    result = run([MLX4SIM, *arguments.split()], check=False)
    assert result.returncode == 2
    assert message in result.stderr


def test_inject_changes_what_other_processes_see():
    result = shell(f"{MLX4SIM} inject port-up port=2; {MLX4SIM} inject port-down; ibv_devinfo")
    assert re.findall(r"PORT_\w+", result.stdout) == ["PORT_DOWN", "PORT_ACTIVE"]


def test_a_violation_fails_a_run_that_would_have_passed():
    result = run_sim([SIM_TEST, "--gtest_also_run_disabled_tests",
                      "--gtest_filter=*.DISABLED_leaves_a_violation"], check=False)
    assert (result.returncode, result.total["violations"]) == (70, 1)
    assert "violation [malformed-wqe] node0 mlx4_0 RC QP" in result.stderr


def test_the_trace_has_a_line_for_each_wqe_and_cqe(tmp_path):
    trace = tmp_path / "trace"
    run_sim([SIM_TEST, "--gtest_filter=datagrams.a_grh_*"], sim=["--trace", trace])
    wqe, cqe = trace.read_text().splitlines()
    assert re.search(r"node0 mlx4_0 UD QP 0x200 WQE 0 SEND .*length=1 .*sl=0 .*tclass=164", wqe)
    assert re.search(r"node1 mlx4_0 UD QP 0x200 CQE 0 .*receive SEND length=41", cqe)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_writes_its_statistics_and_leaves_nothing(tmp_path, number):
    scratch, stats = tmp_path / "scratch", tmp_path / "stats"
    scratch.mkdir()
    with subprocess.Popen(
            [MLX4SIM, "run", "--stats", stats, "sh", "-c", "ibv_devices; exec sleep 30"],
            env=os.environ | {"TMPDIR": str(scratch)}, stdout=subprocess.PIPE,
            preexec_fn=lambda: signal.signal(number, signal.SIG_DFL)) as process:
        process.stdout.readline()
        assert len(list(scratch.iterdir())) == 1
        process.send_signal(number)
        assert process.wait(20) == 128 + number
    assert not list(scratch.iterdir())
    assert '"total"' in stats.read_text()


def test_it_works_from_any_folder_and_keeps_an_existing_preload(tmp_path):
    folder = tmp_path / "moved here"
    folder.mkdir()
    for name in ["mlx4sim", "libmlx4sim.so"]:
        shutil.copy(BUILD / name, folder)
    result = run([folder / "mlx4sim", "run", "sh", "-c", "echo $LD_PRELOAD; ibv_devices"],
                 env={"LD_PRELOAD": "libm.so.6"})
    assert re.match(r"\S+/libmlx4sim.so:libm.so.6\n.*mlx4_0", result.stdout, re.DOTALL)


def test_the_manual_covers_every_key_action_counter_and_rule():
    manual = "".join((SOURCE / f"docs/dev/{page}.md").read_text() for page in ("emulator", "vm"))
    listed = re.findall(r"^  ([a-z-][\w-]+) ", run([MLX4SIM, "--help"]).stdout, re.MULTILINE)
    sources = "".join(file.read_text() for file in (SOURCE / "sim").rglob("*.cpp"))
    rules = re.findall(r'(?:violation|breaks|complain)\([^;"]*"([a-z]+(?:-\w+)+|headroom)",',
                       sources)
    assert len(listed) > 40 and len(set(rules)) > 15
    names = [*listed, *rules, *shell("true").total]
    assert [name for name in names if f"`{name}" not in manual] == []
