# SPDX-License-Identifier: BSD-3-Clause
"""`mlx4sim vm` as a command: what the guest sees, how it ends, and what it refuses."""

import os
import re
import signal
import subprocess
from pathlib import Path

import pytest
from harness import BUILD, run, run_sim, sim_settings

MLX4SIM = BUILD / "mlx4sim"
AS_ROOT = ["--user", 0]


def shell(script, *, sim=(), **options):
    return run_sim(["sh", "-ec", script], verb="vm", sim=sim, timeout=400, **options)


@pytest.mark.parametrize("arguments, message", [
    ("vm", "vm needs a command"),
    ("vm --ranks-per-node 2 true", "vm does not take --ranks-per-node"),
    ("run --kernel /boot/vmlinuz true", "run does not take --kernel"),
    ("vm --set port1=eth true", "cannot have Ethernet ports"),
    ("vm --set memlock=1m true", "use 'ulimit -l' in the guest"),
    ("vm --set model=cx3-vf true", "SR-IOV is not modelled"),
    ("vm --nodes 3 --set adapters=4 true", "a guest can have 8 adapters, not 12"),
    (f"run {MLX4SIM} vm true", "cannot run inside another mlx4sim"),
], ids=lambda value: value.replace(str(MLX4SIM), "mlx4sim"))
def test_a_mistake_is_refused_before_anything_boots(arguments, message):
    result = run([MLX4SIM, *arguments.split()], check=False)
    assert result.returncode == 2 and message in result.stderr, str(result)


def test_without_qemu_it_says_what_to_install(tmp_path):
    result = run([MLX4SIM, "vm", "true"], env={"PATH": tmp_path}, check=False)
    assert result.returncode == 2 and "install qemu-system-x86" in result.stderr, str(result)


@pytest.mark.ci
def test_a_kernel_that_cannot_be_had_is_explained(tmp_path):
    for name in ("apt-get", "apt-cache"):
        (tmp_path / name).symlink_to("/bin/false")
    result = run([MLX4SIM, "vm", "true"], check=False,
                 env={"PATH": f"{tmp_path}:/usr/bin:/bin", "XDG_CACHE_HOME": tmp_path / "cache"})
    assert result.returncode == 2 and "elsewhere give --kernel" in result.stderr, str(result)
    assert not list((tmp_path / "cache/uct-mlx4").iterdir())
    for kernel, message in [(tmp_path / "none", "cannot read"), (MLX4SIM, "no mlx4_ib module")]:
        result = run([MLX4SIM, "vm", "--kernel", kernel, "true"], check=False)
        assert result.returncode == 2 and message in result.stderr, str(result)


@pytest.mark.full
def test_the_command_runs_as_the_caller_would_run_it_and_changes_nothing(tmp_path):
    folder = tmp_path / "it's here"
    folder.mkdir()
    (folder / "kept").write_text("from the host\n")
    script = """cat kept; echo changed >kept; echo "$PWD|$WORD|$1|$(id -u)"; ls /sys/class/net
                wc -c; seq 30000; echo complaint >/dev/stderr; exit 3"""
    result = run(["sh", "-c", 'head -c 100000 /dev/zero | "$@"', "sh",
                  MLX4SIM, "vm", "sh", "-c", script, "sh", "an 'argument'"],
                 cwd=folder, env={"WORD": "two\nlines", "TMPDIR": folder}, check=False, timeout=400)
    numbers = "".join(f"{number}\n" for number in range(1, 30001))
    assert result.stdout == (f"from the host\n{folder}|two\nlines|an 'argument'|{os.getuid()}\n"
                             f"lo\n100000\n{numbers}"), result.stderr
    assert result.returncode == 3
    assert re.sub("mlx4sim: unpacking.*\n", "", result.stderr) == "complaint\n"
    assert [file.read_text() for file in folder.iterdir()] == ["from the host\n"]


@pytest.mark.full
def test_a_missing_command_is_named():
    result = run_sim(["no-such-program"], verb="vm", sim=["--set", "adapters=0"], check=False)
    assert result.returncode == 127 and "cannot run no-such-program" in result.stderr, str(result)


@pytest.mark.full
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=["SIGINT", "SIGKILL"])
def test_an_interrupted_guest_leaves_nothing(tmp_path, number):
    def accept_ctrl_c():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    stats = tmp_path / "stats"
    with subprocess.Popen([MLX4SIM, "vm", "--stats", stats, "sh", "-c", "echo up; exec sleep 300"],
                          env=os.environ | {"TMPDIR": str(tmp_path)}, stdin=subprocess.DEVNULL,
                          stdout=subprocess.PIPE,
                          preexec_fn=accept_ctrl_c) as process:
        assert process.stdout.readline() == b"up\n"
        qemu = int(Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text())
        process.send_signal(number)
        assert process.wait(60) == (128 + number if number == signal.SIGINT else -number)
    run(["sh", "-c", f"while grep -qs '^State:.[^Z]' /proc/{qemu}/status; do sleep 0.1; done"])
    assert list(tmp_path.iterdir()) == [stats]
    assert ('"total"' in stats.read_text()) == (number == signal.SIGINT)


@pytest.mark.full
def test_a_panic_ends_with_the_kernels_last_lines():
    result = shell("echo c >/proc/sysrq-trigger", sim=AS_ROOT, check=False)
    assert result.returncode == 71, str(result)
    assert re.search("guest has stopped.*Kernel panic - not syncing: sysrq", result.stderr, re.S)


@pytest.mark.full
def test_a_hang_ends_with_the_kernels_last_lines():
    halt = "import ctypes; ctypes.CDLL(None).reboot(0xcdef0123)"
    result = shell(f"/usr/bin/python3 -Sc '{halt}'", sim=[*AS_ROOT, "--hang-timeout", 45],
                   check=False)
    assert result.returncode == 71, str(result)
    assert re.search("guest (hangs|has stopped).*System halted", result.stderr, re.S)


@pytest.mark.full
def test_a_violation_and_a_kernel_warning_are_shown_and_traced(tmp_path):
    trace = tmp_path / "trace"
    result = shell(f"""{MLX4SIM} inject fail-command command=create_cq; ! ibv_rc_pingpong
                   {BUILD}/tests/sim/sim_test --gtest_also_run_disabled_tests \
                   --gtest_filter='*.DISABLED_leaves_a_violation'""",
                   sim=["--nodes", 2, "--trace", trace], check=False)
    assert (result.returncode, result.total["violations"]) == (70, 1), str(result)
    assert re.search("mlx4sim: kernel: .*command 0x16 failed", result.stderr)
    assert "violation [malformed-wqe]" in trace.read_text()


@pytest.mark.full
@pytest.mark.parametrize("settings", [
    "port2=ib adapters=2",
    "model=cx2 xrc=off cqe_size=32 lmc=2 mtu=2048 subnet1=3 pkeys=0x8001,0xffff "
    "max_msg_sz=1m pcie_gen=2 pcie_width=4",
    "model=cx3-pro blueflame=off"])
def test_both_front_ends_describe_the_same_adapter(settings):
    script = """ibv_devinfo -v -d mlx4_0; ls /sys/class/infiniband
                for file in fw_ver board_id hca_type hw_rev node_{guid,desc,type} sys_image_guid \\
                    device/{vendor,device,class,{current,max}_link_{speed,width}} \\
                    ports/1/{state,phys_state,link_layer,rate,lid,lid_mask_count,sm_lid} \\
                    ports/1/{gids/{0,1},pkeys/{0,1,2}}; do
                    grep -H . /sys/class/infiniband/mlx4_0/$file
                done"""
    # The stand-in has no CQ moderation, and the driver's completion vectors go by the CPUs.
    real, stand_in = (
        re.sub(r"\s+(cq moderation|max_cq_count|max_cq_period|num_comp_vectors).*", "",
               run_sim(["bash", "-ec", script], verb=verb, sim=sim_settings(settings),
                       timeout=400).stdout).splitlines() for verb in ("vm", "run"))
    assert len(real) > 100 and real == stand_in
