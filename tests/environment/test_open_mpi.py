# SPDX-License-Identifier: BSD-3-Clause
"""The loader gives Open MPI defaults, and leaves the user's and the site's choices alone."""

import re

import pytest
from harness import run
from harness.jobs import RC, assert_quiet
from harness.stack import (DEBIAN, MPI_ENVIRONMENT, NEWEST, OLDEST_AND_NEWEST, conda_stack,
                           sourcing, stack_of)

DEBIANS_FILE = "mtl = ^ofi\nbtl = ^uct,openib,ofi\npml = ^ucx\nosc = ^ucx,pt2pt\n"


def with_files(folder, site=DEBIANS_FILE, user="", override=None):
    """The environment in which Open MPI reads these parameter files."""
    (folder / ".openmpi").mkdir()
    (folder / ".openmpi/mca-params.conf").write_text(user)
    (folder / "openmpi-mca-params.conf").write_text(site)
    if override:
        (folder / "openmpi-mca-params-override.conf").write_text(override)
    return {"HOME": folder, "OPAL_SYSCONFDIR": folder}


def effective(env, stack=DEBIAN):
    listing = run(sourcing(stack.build / "env.sh", [
        "sh", "-c", 'for name in pml osc; do "$0" --parsable --level 9 --param $name all; done',
        stack.tool("ompi_info")]), env=env)
    assert "WARNING" not in listing.stderr
    return dict(re.findall(r":param:(\w+):value:(.*)", listing.stdout))


@pytest.mark.parametrize("version", OLDEST_AND_NEWEST)
@pytest.mark.parametrize("files, expected", [
    ({}, {"pml": "^none", "osc": "^pt2pt", "osc_ucx_priority": "60"}),
    ({"site": ""}, {"pml": "", "osc": ""}),
    ({"site": "pml = ob1\nosc = rdma,sm\n"}, {"pml": "ob1", "osc": "rdma,sm"}),
    ({"site": "pml=^cm,ucx  # ours\r\nosc = ^rdma,ucx,pt2pt\n"}, {"osc": "^rdma,pt2pt"}),
    ({"site": "pml = ^cm,ucx\n"}, {"pml": "^cm"}),
    ({"site": "opal_common_ucx_tls = rc_mlx5\n"}, {"pml_ucx_tls": "rc_mlx5"}),
    ({"user": "pml = ob1\n"}, {"pml": "ob1", "osc": "^pt2pt"}),
    ({"user": "pml = ^ucx\nosc = ^ucx\n"}, {"pml": "^ucx", "osc": "^ucx"}),
    ({"user": "pml_ucx_tls = any\n"}, {"pml_ucx_tls": "any"}),
    ({"override": "opal_common_ucx_tls = any\n"}, {"pml_ucx_tls": "any"})],
    ids=lambda files: ",".join(files))
def test_only_the_sites_exclusion_of_ucx_is_lifted(tmp_path, version, files, expected):
    values = effective(with_files(tmp_path, **files), stack_of(version))
    assert {name: values[name] for name in expected} == expected


def pml_of_job(env, *options, stack=DEBIAN):
    result = stack.launch(2, [*options, stack.compile("tests/jobs/mpi_many_buffers.cpp"), 1],
                          env={**env, "UCX_TLS": RC.tls, "OMPI_MCA_pml_base_verbose": 10})
    [chosen] = set(re.findall(r"select: component (\w+) selected", result.stderr))
    assert (result.total["rc_wqes"] > 0) == (chosen == "ucx")
    return chosen


@pytest.mark.parametrize("version", OLDEST_AND_NEWEST)
@pytest.mark.parametrize("user, pml", [("", "ucx"), ("pml = ob1\n", "ob1")])
def test_job_follows_the_users_file(tmp_path, version, user, pml):
    assert pml_of_job(with_files(tmp_path, user=user), stack=stack_of(version)) == pml


def test_job_follows_a_tune_file(tmp_path):
    (tmp_path / "my.tune").write_text("--mca pml ob1\n")
    assert pml_of_job({}, "--tune", tmp_path / "my.tune") == "ob1"


WRONG_IN_OSC_UCX = ["doubles", "narrow", "derived"]


@pytest.mark.parametrize("adapters", [1, 0])
def test_windows_stay_with_the_components_that_served_them(adapters):
    job = [DEBIAN.compile("tests/jobs/mpi_window_arithmetic.cpp"), *WRONG_IN_OSC_UCX]
    result = DEBIAN.launch(2, job, sim=["--set", f"adapters={adapters}"])
    assert "all checks passed" in result.stdout and result.stderr == ""


@pytest.mark.ci
@pytest.mark.parametrize("operation", WRONG_IN_OSC_UCX)
def test_faults_that_the_manual_lists_are_open_mpi_4s_own(operation):
    def passes(stack, module):
        job = ["--mca", "pml", "ucx", "--mca", "osc", "ucx",
               stack.compile("tests/jobs/mpi_window_arithmetic.cpp"), operation]
        result = stack.launch(2, job, module=module, env={"UCX_TLS": "rc,self"}, check=False)
        return "all checks passed" in result.stdout
    assert not passes(DEBIAN, module=False)
    assert passes(conda_stack(NEWEST), module=True)


def test_window_that_nothing_else_can_serve_goes_to_ucx():
    """Without shared memory, as between nodes, Debian's Open MPI has no other component."""
    job = ["--mca", "btl", "self", DEBIAN.compile("tests/jobs/mpi_one_sided.cpp"), "create"]
    result = DEBIAN.launch(2, job, env={"UCX_TLS": RC.tls})
    assert "all checks passed" in result.stdout and result.total["atomics"] > 20


def idle_pinned_bytes(env, **options):
    stack = conda_stack(NEWEST)
    result = stack.launch(2, [stack.compile("tests/jobs/mpi_many_buffers.cpp"), 0], env=env,
                          **options)
    assert_quiet(result)
    return result.total["peak_pinned_bytes"]


@pytest.mark.ci
@pytest.mark.parametrize("env", [{}, {"UCX_TLS": RC.tls}], ids=str)
def test_two_idle_ranks_of_open_mpi_5_pin_little(env):
    assert idle_pinned_bytes(env) < 32 << 20


@pytest.mark.ci
@pytest.mark.parametrize("user", ["btl = self,sm,uct\n", "pml = ob1\n"])
def test_open_mpi_5_keeps_the_components_that_the_user_may_need(tmp_path, user):
    assert idle_pinned_bytes(with_files(tmp_path, site="", user=user)) > 32 << 20


def test_ranks_that_mpirun_did_not_start_get_the_defaults_too():
    """As under srun. Python also opens Open MPI in a local scope."""
    script = ("import ctypes; mpi = ctypes.CDLL('libmpi.so.40'); "
              "mpi.MPI_Init(None, None); mpi.MPI_Finalize()")
    result = DEBIAN.run(["/usr/bin/python3", "-c", script],
                        env={**MPI_ENVIRONMENT, "OMPI_MCA_pml_base_verbose": 10})
    assert "select: component ucx selected" in result.stderr
