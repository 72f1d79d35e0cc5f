# SPDX-License-Identifier: BSD-3-Clause
"""Each finding of uct-mlx4-doctor, on an emulated node that deserves it."""

import json

import pytest
from harness import BUILD, run, run_sim, sim_settings
from harness.stack import DEBIAN, NEWEST, conda_stack, stack_of

DOCTOR = BUILD / "uct-mlx4-doctor"


def findings(result):
    """As lines like "problem memory: text -> cure". The exit status must agree with them."""
    report = json.loads(result.stdout)
    working = not any(finding["level"] == "problem" for finding in report["findings"])
    assert (report["working"], result.returncode) == (working, 0 if working else 1), str(result)
    return ["{level} {topic}: {text} -> {cure}".format(**found) for found in report["findings"]]


def diagnose(settings="", env=None, options=(), stack=DEBIAN):
    return findings(stack.run([DOCTOR, "--json", *options], sim=sim_settings(settings), env=env,
                              check=False))


def assert_found(lines, start, *phrases):
    assert any(line.startswith(start) and all(p in line for p in phrases) for line in lines), lines


def test_healthy_node_fits_one_screen_and_is_warned_only_of_windows():
    lines = DEBIAN.run([DOCTOR]).stdout.splitlines()
    assert len(lines) <= 24 and lines[-1] == "uct-mlx4 is working here."
    assert [line for line in lines if line.startswith(("warning", "problem"))] == \
        [line for line in lines if "osc/ucx can" in line]


@pytest.mark.parametrize("version, faults", [
    (None, "doubles"), pytest.param(NEWEST, "padded pairs", marks=pytest.mark.ci)])
def test_it_warns_of_this_open_mpis_faults_in_windows(version, faults):
    stack = stack_of(version)
    env = {"PATH": f"{stack.prefix}/bin:/bin", "LD_LIBRARY_PATH": stack.prefix / "lib"}
    lines = diagnose(env=env, stack=stack)
    assert_found(lines, "warning Open MPI", "osc/ucx", faults, "--mca osc ^ucx")
    assert any("doubles" in line for line in lines) == (version is None)


def test_it_is_silent_on_windows_where_osc_ucx_is_excluded():
    assert not any("osc/ucx" in line for line in diagnose(env={"OMPI_MCA_osc": "^ucx"}))


@pytest.mark.parametrize("settings, start, phrases", [
    ("adapters=0", "problem adapters", ["no mlx4 adapter", "mlx4_ib"]),
    ("adapters=0 infinihost=on", "note mthca0", ["InfiniHost", "not supported"]),
    ("port1=down", "problem adapters", ["no port is active", "subnet manager"]),
    ("memlock=65536", "problem memory", ["64 KiB", "ulimit -l unlimited"]),
    ("memlock=4294967296", "warning memory", ["ulimit -l unlimited"]),
    ("mtt_bytes=134217728", "problem mlx4_0", ["256 MiB", "log_mtts_per_seg"]),
    ("numa_node=1 pcie_width=4", "warning mlx4_0", ["NUMA node 1", "x4", "x8 slot"]),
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
    ("UCX_TLS", "rc_mlx4,ud_mlx4:aux", "note selection", ["UCX_ATOMIC_MODE=cpu"]),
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
    loader = tmp_path / "libuct_mlx4.so.0"
    loader.symlink_to(BUILD / "lib/uct-mlx4" / loader.name)
    result = run([DOCTOR, "--json"], env={"LD_PRELOAD": loader, "PATH": tmp_path}, check=False)
    assert_found(findings(result), "problem plug-in", "--with-ucx")
    assert_found(findings(result), "note Open MPI", "not on PATH")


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
    assert_found(lines, "ok mlx4_0:1", "eight interfaces")
    assert_found(lines, "note mlx4_0:1", "arming a CQ behind an unread entry")
    assert_found(lines, "ok mlx4_0:1", "XRC SRQ that is gone", "remote invalid request")


def test_self_test_sees_a_masked_atomic_undo_a_store():
    result = DEBIAN.run([DOCTOR, "--json", "--self-test"], sim=["--jitter", 1], check=False)
    assert_found(findings(result), "note mlx4_0:1", "undid a store")


@pytest.mark.parametrize("arguments", [["--ranks", "0"], ["--ranks", "4x"], ["--what"], ["extra"]])
def test_wrong_option_is_refused(arguments):
    result = run([DOCTOR, *arguments], check=False)
    assert result.returncode == 2 and result.stdout == "" and "uct-mlx4-doctor" in result.stderr
