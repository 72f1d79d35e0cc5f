# SPDX-License-Identifier: BSD-3-Clause
"""Each finding of uct-mlx4-doctor, on an emulated node that deserves it."""

import json
import os
import platform
import re
import shutil
from pathlib import Path

import pytest
from harness import run, run_sim, sim_settings
from harness.doctor import DOCTOR, assert_found, complaints, diagnose, findings
from harness.loader import LOADER
from harness.stack import DEBIAN, NEWEST, conda_stack, stack_of


def test_healthy_node_fits_one_screen_and_has_no_warning():
    lines = DEBIAN.run([DOCTOR]).stdout.splitlines()
    assert len(lines) <= 24 and lines[-1] == "uct-mlx4 is working here."
    assert complaints(lines) == []


@pytest.mark.parametrize("version, faults, cure", [
    (None, "doubles", "--mca osc ^ucx --mca pml ob1"),
    pytest.param(NEWEST, "padded pairs", "--mca osc ^ucx", marks=pytest.mark.ci)])
def test_it_warns_of_this_open_mpis_faults_in_windows(version, faults, cure):
    stack = stack_of(version)
    env = {"PATH": f"{stack.prefix}/bin:/bin", "LD_LIBRARY_PATH": stack.prefix / "lib",
           "OMPI_MCA_osc": "ucx"}
    lines = diagnose(env=env, stack=stack)
    assert_found(lines, "warning Open MPI", "osc/ucx", faults, cure)
    assert any("doubles" in line for line in lines) == (version is None)


@pytest.mark.parametrize("env, start, phrases", [
    ({}, "note Open MPI", ["windows between nodes may fail", "--mca osc ucx"]),
    ({"OMPI_MCA_osc": "^ucx"}, "problem Open MPI", ["osc allows pt2pt", "osc=^ucx,pt2pt"]),
    ({"OMPI_MCA_osc": "^ucx", "OMPI_MCA_pml": "ucx"}, "warning Open MPI", ["pt2pt", "hangs"])])
def test_it_says_what_an_exclusion_of_osc_ucx_leads_to(env, start, phrases):
    assert_found(diagnose(env=env), start, *phrases)


@pytest.mark.parametrize("settings", ["adapters=0", "port1=down"])
def test_without_a_port_it_blames_neither_the_plug_in_nor_open_mpi(settings):
    lines = diagnose(settings)
    assert_found(lines, "ok plug-in", "fits UCX 1.13.1")
    assert [line.split(":")[0] for line in lines if line.startswith("problem")] == \
        ["problem adapters"]


@pytest.mark.ci
@pytest.mark.parametrize("settings, start, phrases", [
    ("adapters=0", "problem adapters", ["no mlx4 adapter", "mlx4_ib"]),
    ("adapters=0 infinihost=on", "note mthca0", ["InfiniHost", "UCX_MLX4_ENGINE=verbs"]),
    ("port1=down", "problem adapters", ["no port is active", "subnet manager"]),
    ("memlock=65536", "problem memory", ["64 KiB", "ulimit -l unlimited"]),
    ("memlock=4294967296", "warning memory", ["ulimit -l unlimited"]),
    ("mtt_bytes=134217728", "problem mlx4_0", ["256 MiB", "log_mtts_per_seg"]),
    ("numa_node=1 pcie_width=4", "warning mlx4_0", ["NUMA node 1", "x4", "x8 slot"]),
    ("mtt_bytes=1g", "warning mlx4_0", ["can register only 1024 MiB", "log_mtts_per_seg"]),
    ("pcie_width=2", "warning mlx4_0", ["slow slot", "x2", "x8 slot"]),
    ("pcie_gen=1", "warning mlx4_0", ["slow slot", "2.5 GT/s", "8.0 GT/s"]),
    ("link_speed=ddr", "ok mlx4_0:1", ["link 20 Gb/sec (4X DDR); error counters: all 0"]),
    ("link_width=1", "warning mlx4_0:1", ["14 Gb/sec (1X FDR), on one lane of four", "cable"]),
    ("symbol_errors=3", "ok mlx4_0:1", ["error counters: symbol_error 3 "]),
    ("symbol_errors=500", "warning mlx4_0:1", ["symbol_error 500", "cable"]),
    ("pkeys=0x0005", "warning mlx4_0:1", ["limited member", "subnet manager"]),
    ("model=cx3-vf", "ok mlx4_0", ["BlueFlame no"]),
    ("model=cx2", "warning mlx4_0:1", ["masked atomics are absent"]),
    ("xrc=off", "warning mlx4_0:1", ["xrc_mlx4 is not available", "MAX_NUM_EPS"]),
    ("pkeys=0x0000,0x0005,0x8007", "ok mlx4_0:1", ["P_Key 0x8007,"]),
    ("pkeys=0x0005", "ok mlx4_0:1", ["P_Key 0x0005 (limited member)"]),
    ("port1=eth model=cx3-pro", "ok mlx4_0:1", ["RoCE v1, GID ::ffff:"]),
])
def test_finding_about_the_node(settings, start, phrases):
    assert_found(diagnose(settings), start, *phrases)


@pytest.mark.parametrize("name, value, start, phrases", [
    ("UCX_TLS", "rc,self", "ok selection", ["messages rc_mlx4/", "atomics rc_mlx4/"]),
    ("UCX_TLS", "rc_v,self", "problem selection", ["messages rc_verbs/", "UCX_TLS=rc,sm,self"]),
    ("UCX_IB_SUBNET_PREFIX", "fe80:0:0:7", "problem adapters", ["UCX_IB_SUBNET_PREFIX"]),
    ("UCX_TLS", "ud_mlx4,self", "ok selection", ["messages ud_mlx4/", "atomics in software"]),
    ("UCX_IB_PKEY", "0x42", "problem mlx4_0:1", ["not in partition 0x42", "UCX_IB_PKEY"]),
    ("OMPI_MCA_pml", "ob1", "problem Open MPI", ["pml is ob1", "unset OMPI_MCA_pml"]),
    ("OMPI_MCA_opal_common_ucx_tls", "rc_mlx5", "problem Open MPI", ["lacks ours"]),
])
def test_finding_about_the_environment(name, value, start, phrases):
    assert_found(diagnose(env={name: value}), start, *phrases)


def test_without_the_module_it_says_to_load_it():
    lines = findings(run_sim([DOCTOR, "--json"], check=False))
    assert_found(lines, "problem plug-in", "not loaded into UCX 1.13.1", "module load")
    assert_found(lines, "problem Open MPI", "leaves UCX out")


def test_without_a_binary_for_this_ucx_it_says_to_build_one(tmp_path):
    (tmp_path / LOADER.name).symlink_to(LOADER)
    result = run([DOCTOR, "--json"], env={"LD_PRELOAD": tmp_path / LOADER.name, "PATH": tmp_path},
                 check=False)
    assert_found(findings(result), "problem plug-in", "no binary", "--with-ucx")
    assert_found(findings(result), "note Open MPI", "not on PATH")


def plug_in_finding(loader):
    [line] = findings(run([DOCTOR, "--json", "--plug-in"], env={"LD_PRELOAD": loader}, check=False))
    return line


def test_missing_library_is_named_and_no_rebuild_is_advised(tmp_path):
    shutil.copytree(LOADER.parent, tmp_path / "lib")
    binary = tmp_path / "lib/ucx-1.13/transports.so"
    binary.write_bytes(binary.read_bytes().replace(b"libmlx4.so", b"libnone.so"))
    line = plug_in_finding(tmp_path / "lib" / LOADER.name)
    assert_found([line], "problem plug-in", "libnone.so", "install that library")
    assert "--with-ucx" not in line


def test_loader_that_this_node_cannot_see_is_named(tmp_path):
    assert "cannot be read here" in plug_in_finding(tmp_path / LOADER.name)


@pytest.mark.ci
@pytest.mark.parametrize("has_binary", [False, True])
def test_ucx_of_the_mpirun_on_path_is_tried_too(tmp_path, has_binary):
    other = conda_stack(NEWEST)
    shutil.copytree(LOADER.parent, tmp_path / "lib")
    if has_binary:
        shutil.copytree(other.build / f"lib/uct-mlx4/ucx-{NEWEST}", tmp_path / f"lib/ucx-{NEWEST}")
    preload = f'LD_PRELOAD={tmp_path}/lib/{LOADER.name}:$LD_PRELOAD exec "$@"'
    lines = findings(run_sim(["sh", "-c", preload, "sh", DOCTOR, "--json"], check=False,
                             env={"PATH": f"{other.prefix}/bin:/bin"}))
    assert_found(lines, "ok plug-in", "UCX 1.13")
    if has_binary:
        assert_found(lines, "note mpirun", f"{other.prefix}/lib", "loads too")
    else:
        assert_found(lines, "problem mpirun", f"not loaded into UCX {NEWEST}", "no binary")


def test_card_with_no_port_up_is_warned_of_beside_one_that_works():
    lines = diagnose("adapters=2", faults=["port-down adapter=1"])
    assert complaints(lines) == [
        "warning mlx4_1: has no port up -> check the cables, and that a subnet manager runs"]


@pytest.mark.ci
def test_port_that_does_not_reach_itself_is_not_called_working():
    assert_found(diagnose("ud_loss=1"), "problem mlx4_0:1", "do not even reach itself")


def test_it_says_that_one_node_alone_cannot_tell_whether_it_is_cut_off():
    assert_found(diagnose(faults=["cut"]), "note fabric", "no other node was tried", "--fabric DIR")


@pytest.mark.parametrize("env, ranks, level", [
    ({"UCX_TLS": "rc_mlx4,ud_mlx4:aux,self"}, 4800, "problem"),
    ({"UCX_RC_MLX4_MAX_NUM_EPS": "inf"}, 4800, "problem"),
    ({"UCX_RC_MLX4_MAX_NUM_EPS": "inf"}, 1900, "warning" if os.cpu_count() != 1 else None),
    ({}, 4800, None)])
def test_job_that_needs_more_qps_than_the_adapter_has(env, ranks, level):
    lines = complaints(diagnose("max_qps=2000", env, ["--ranks", ranks]))
    if level is None:
        assert lines == []
    else:
        assert_found(lines, f"{level} selection", "has 2000", f"unset {min(env)},", "xrc_mlx4")


def test_it_advises_unsetting_only_what_is_set(tmp_path):
    (tmp_path / "ucx.conf").write_text("UCX_TLS=rc_v,self\n")
    (tmp_path / ".openmpi").mkdir()
    (tmp_path / ".openmpi/mca-params.conf").write_text("pml = ob1\n")
    lines = diagnose(env={"UCX_CONFIG_DIR": tmp_path, "HOME": tmp_path})
    assert_found(lines, "problem selection", "-> set UCX_TLS=rc,sm,self")
    assert_found(lines, "problem Open MPI", "remove any pml from mca-params.conf")
    assert not any("unset" in line for line in lines)


@pytest.mark.parametrize("settings, line, statuses", [
    ("", "n7: ok", [0, 0]),
    ("pcie_width=2 xrc=off", r"n7: warning: mlx4_0: is in a slow slot.* \(and 1 more\)", [0, 1]),
    ("port1=down", r"n7: problem: adapters: no port is active \(and 1 more\)", [1, 1])])
def test_brief_is_one_line_and_strict_fails_on_a_warning(settings, line, statuses):
    for options, status in zip(([], ["--strict"]), statuses):
        result = DEBIAN.run([DOCTOR, "--brief", *options], sim=sim_settings(settings), check=False,
                            env={"SLURMD_NODENAME": "n7"})
        assert re.fullmatch(line + "\n", result.stdout) and result.returncode == status


def test_strict_passes_on_a_healthy_node_with_debians_open_mpi():
    assert "osc = ^ucx" in Path("/etc/openmpi/openmpi-mca-params.conf").read_text()
    result = DEBIAN.run([DOCTOR, "--brief", "--strict"], sim=sim_settings("port2=eth"),
                        env={"PATH": "/usr/bin:/bin"})
    assert result.stdout.endswith(": ok\n")


def test_json_names_the_host():
    assert json.loads(DEBIAN.run([DOCTOR, "--json", "--plug-in"]).stdout)["host"] == platform.node()


@pytest.mark.parametrize("settings, ranks, messages, atomics", [
    ("", 256, "rc_mlx4/", "rc_mlx4/"), ("", 257, "xrc_mlx4/", "xrc_mlx4/"),
    ("xrc=off", 257, "ud_mlx4/", "in software")])
@pytest.mark.parametrize("version", [None, pytest.param(NEWEST, marks=pytest.mark.ci)])
def test_job_size_decides_the_transport(version, settings, ranks, messages, atomics):
    stack = conda_stack(version) if version else DEBIAN
    env = {"UCX_TLS": "^tcp", "LD_LIBRARY_PATH": stack.prefix / "lib" if version else ""}
    assert_found(diagnose(settings, env, ["--ranks", ranks], stack), "ok selection",
                 f"messages {messages}", f"rendezvous {messages}", f"atomics {atomics}")


@pytest.mark.parametrize("settings", ["", "port1=eth model=cx2 blueflame=single-map"])
def test_self_test_runs_every_transport(settings):
    lines = diagnose(settings, options=["--self-test"])
    for transport in ("rc_mlx4", "xrc_mlx4", "ud_mlx4"):
        assert_found(lines, f"ok {transport}", "every operation is exact")
    assert_found(lines, "note mlx4_0:1", "round trip", "rc_mlx4", "rc_verbs", "ud_verbs")
    assert_found(lines, "note platform", f"kernel {platform.release()}", "rdma-core 44.0")
    assert_found(lines, "note platform", platform.node(), "CPU ", platform.machine())
    assert_found(lines, "ok mlx4_0:", "board MT_", "firmware 2.")
    assert_found(lines, "ok plug-in", "UCX 1.13.1")
    assert_found(lines, "ok mlx4_0:1", "0 of 200 round trips")
    [in_ring] = re.findall(r"2000 messages of varied length is exact; (\d+) took", str(lines))
    assert int(in_ring) > 1500  # the others are too long for it
    assert_found(lines, "ok mlx4_0:1", "the last byte landed last")
    [watched] = re.findall(r"landed last in each of \d+ RDMA writes, over ([\d.]+) s", str(lines))
    assert float(watched) >= 1
    assert_found(lines, "ok mlx4_0:1", "eight interfaces")
    assert_found(lines, "note mlx4_0:1", "arming a CQ behind an unread entry")
    assert_found(lines, "ok mlx4_0:1", "XRC SRQ that is gone", "remote invalid request")


def test_self_test_sees_a_masked_atomic_undo_a_store():
    result = DEBIAN.run([DOCTOR, "--json", "--self-test"], sim=["--jitter", 1], check=False)
    assert_found(findings(result), "note mlx4_0:1", "undid a store")
    assert_found(findings(result), "ok mlx4_0:1", "the last byte landed last")


@pytest.mark.parametrize("loss, least, most", [
    (0.05, 3, 50), pytest.param(0.3, 60, 140, marks=pytest.mark.full)])
def test_self_test_counts_loss_and_ends(loss, least, most):
    [line] = complaints(diagnose(f"ud_loss={loss}", options=["--self-test"]))
    lost = re.match(r"warning mlx4_0:1: (\d+) of 200 round trips of a datagram were lost", line)
    assert lost and least <= int(lost[1]) <= most, line


def test_self_test_sees_damaged_messages():
    lines = diagnose("bad_byte=2000", options=["--self-test"])
    for transport in ("rc_mlx4", "xrc_mlx4"):
        assert_found(lines, f"problem {transport}", "damaged")


def self_test_where_the_last_byte_lands_first(env):
    return findings(DEBIAN.run([DOCTOR, "--json", "--self-test"], check=False, env=env,
                               sim=["--jitter", 1, "--set", "write_order=last-first"]))


@pytest.mark.ci
def test_self_test_sees_the_eager_ring_fail_where_the_last_byte_of_a_write_lands_early():
    lines = self_test_where_the_last_byte_lands_first({})
    assert_found(lines, "problem rc_mlx4", "stream of", "UCX_MLX4_EAGER_RINGS=0")
    assert_found(lines, "problem mlx4_0:1", "landed before", "UCX_MLX4_EAGER_RINGS=0")


@pytest.mark.full
def test_its_cure_for_that_leaves_no_problem():
    lines = self_test_where_the_last_byte_lands_first({"UCX_MLX4_EAGER_RINGS": 0})
    assert_found(lines, "ok rc_mlx4", "is exact; 0 took an eager ring")
    assert_found(lines, "note mlx4_0:1", "landed before")
    assert complaints(lines) == []


def test_self_test_of_a_limited_member_says_why_it_cannot_run():
    lines = diagnose("pkeys=0x0005", options=["--self-test"])
    assert_found(lines, "warning mlx4_0:1", "cannot be tested over loopback", "--fabric")


@pytest.mark.parametrize("arguments", [
    ["--ranks", "0"], ["--ranks", "4x"], ["--what"], ["extra"], ["--fabric"], ["--fabric", "x"],
    ["--fabric", "--brief"], ["--nodes", "2"], ["--json", "--brief"], ["--wait", "-1"],
    ["--summarize", "x", "--plug-in"], ["--summarize", "x", "--self-test"]])
def test_wrong_option_is_refused(arguments):
    result = run([DOCTOR, *arguments], check=False)
    assert result.returncode == 2 and result.stdout == "" and "uct-mlx4-doctor" in result.stderr
