# SPDX-License-Identifier: BSD-3-Clause
"""The loader gives Open MPI defaults, and leaves the user's and the site's choices alone."""

import re

import pytest
from harness import sim_settings
from harness.jobs import RC, assert_quiet
from harness.loader import chosen_pmls, ring_on_nodes_2_and_3
from harness.stack import (DEBIAN, MPI_ENVIRONMENT, NEWEST, OLDEST_AND_NEWEST, conda_stack,
                           stack_of)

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
    listing = stack.run([
        "sh", "-c", 'for name in pml osc; do "$0" --parsable --level 9 --param $name all; done',
        stack.tool("ompi_info")], env=env)
    assert "WARNING" not in listing.stderr
    return dict(re.findall(r":param:(\w+):value:(.*)", listing.stdout))


@pytest.mark.parametrize("version", OLDEST_AND_NEWEST)
@pytest.mark.parametrize("files, expected", [
    ({}, {"pml": "^none", "osc": "^ucx,pt2pt"}),
    ({"site": ""}, {"pml": "", "osc": ""}),
    ({"site": "pml = ob1\nosc = rdma,sm\n"}, {"pml": "ob1", "osc": "rdma,sm"}),
    ({"site": "pml=^cm,ucx  # ours\r\nosc = ^rdma,ucx,pt2pt\n"},
     {"osc": "^rdma,ucx,pt2pt"}),
    ({"site": "pml = ^cm,ucx\nosc = rdma,sm\n"}, {"pml": "^cm"}),
    ({"user": "osc = ucx\n"}, {"pml": "^none", "osc": "ucx"}),
    ({"site": "opal_common_ucx_tls = rc_mlx5\n"}, {"pml_ucx_tls": "rc_mlx5"}),
    ({"user": "pml = ob1\n"}, {"pml": "ob1", "osc": "^ucx,pt2pt"}),
    ({"user": "pml = ^ucx\nosc = ^ucx\n"}, {"pml": "^ucx", "osc": "^ucx"}),
    ({"user": "pml_ucx_tls = any\n"}, {"pml_ucx_tls": "any"}),
    ({"override": "opal_common_ucx_tls = any\n"}, {"pml_ucx_tls": "any"})],
    ids=lambda files: ",".join(files))
def test_only_the_sites_exclusion_of_pml_ucx_is_lifted(tmp_path, version, files, expected):
    values = effective(with_files(tmp_path, **files), stack_of(version))
    assert {name: values[name] for name in expected} == expected


@pytest.mark.parametrize("version", OLDEST_AND_NEWEST)
@pytest.mark.parametrize("osc", ["", "^ucx", "pt2pt", "rdma,pt2pt"])
def test_exclusion_of_pml_ucx_stays_where_pt2pt_may_serve(tmp_path, version, osc):
    values = effective(with_files(tmp_path, site=f"pml = ^ucx\nosc = {osc}\n"), stack_of(version))
    assert values["pml"] == ("^none" if version else "^ucx")  # Open MPI 5 has no pt2pt


# Prints the environment as MPI_Init left it. It names no variable that differs from run to run.
SHOW_ENVIRONMENT = """if True:
    import ctypes, os
    mpi = ctypes.CDLL(os.environ["LIBMPI"], os.RTLD_GLOBAL)
    mpi.MPI_Init(None, None)
    os.system("env | grep -E '^OMPI_MCA_(pml|osc|btl|mtl|opal_common)'; env | cut -d= -f1")
    mpi.MPI_Finalize()"""


@pytest.mark.parametrize("version", OLDEST_AND_NEWEST)
@pytest.mark.parametrize("settings", ["adapters=0", "port1=down"])
def test_without_a_port_everything_is_as_without_the_module(tmp_path, version, settings):
    stack = stack_of(version)
    env = {**with_files(tmp_path), "LIBMPI": stack.prefix / "lib/libmpi.so.40" if version
           else "libmpi.so.40"}

    def observe(module):
        options = {"module": module, "sim": sim_settings(settings), "env": env}
        job = stack.launch(1, ["/usr/bin/python3", "-c", SHOW_ENVIRONMENT], **options)
        info = stack.run([stack.tool("ompi_info"), "--all", "--parsable"], **options)
        # env.sh itself sets ASAN_OPTIONS, and its shell these two.
        variables = set(job.stdout.splitlines()) - {"ASAN_OPTIONS", "PWD", "_"}
        assert "OMPI_COMM_WORLD_RANK" in variables and ":param:pml:value:^ucx" in info.stdout
        # Open MPI leaves the defaults of a few parameters uninitialised.
        parameters = re.sub(r".*:value:.*\n(?=.*:source:default\n)", "", info.stdout)
        lines = "".join([job.stderr, parameters, info.stderr]).splitlines()
        return variables | {re.sub(r"^\[\S+:\d+\]", "", line) for line in lines}  # host and PID
    assert observe(True) ^ observe(False) == set()


def on_two_hosts(folder, settings, *options, stack=DEBIAN, module=True):
    result = stack.run(ring_on_nodes_2_and_3(folder, stack, options), module=module,
                       sim=sim_settings(settings), timeout=60, check=False,
                       env=MPI_ENVIRONMENT | with_files(folder))
    assert not result.timed_out, str(result)
    return result, chosen_pmls(result)


@pytest.mark.parametrize("version", OLDEST_AND_NEWEST)
@pytest.mark.parametrize("settings, pml", [
    ("", "ucx"), ("node0.adapters=0", "ucx"), ("node2.adapters=0 node3.port1=down", "ob1")])
def test_ranks_choose_by_their_own_nodes_and_not_by_mpiruns(tmp_path, version, settings, pml):
    result, chosen = on_two_hosts(tmp_path, settings, stack=stack_of(version))
    assert chosen == [pml, pml] and "0 bytes wrong" in result.check().stdout
    assert ("initializing pml component ucx" in result.stderr) == (pml == "ucx")
    assert_quiet(result)


@pytest.mark.ci
@pytest.mark.parametrize("version", OLDEST_AND_NEWEST)
@pytest.mark.parametrize("settings, rank_1_has", [
    ("node2.adapters=0", "one"), ("node3.adapters=0", "none"),
    ("node0.adapters=0 node2.port1=down", "one"), ("node0.adapters=0 node3.port1=down", "none")])
def test_ranks_with_and_without_a_port_fail_in_mpi_init_and_say_why(tmp_path, version, settings,
                                                                    rank_1_has):
    result, _ = on_two_hosts(tmp_path, settings, stack=stack_of(version))
    assert result.returncode != 0 and "mpi_init" in result.stderr.lower()
    assert re.search(f"uct-mlx4: the ranks chose different pmls.* has {rank_1_has}\\. .*pml=ob1",
                     result.stderr), str(result)


@pytest.mark.parametrize("module, variable", [(False, "LD_PRELOAD"), (True, "OMPI_MCA_pml=ob1")])
def test_cure_for_that_gives_the_job_as_without_the_module(tmp_path, module, variable):
    result, chosen = on_two_hosts(tmp_path, "node2.adapters=0", "-x", variable, module=module)
    assert chosen == ["ob1", "ob1"] and "0 bytes wrong" in result.check().stdout


def pml_of_job(env, *options, stack=DEBIAN):
    result = stack.launch(2, [*options, stack.compile("tests/jobs/mpi_many_buffers.cpp"), 1],
                          env={**env, "UCX_TLS": RC.tls, "OMPI_MCA_pml_base_verbose": 10})
    [chosen] = set(chosen_pmls(result))
    assert (result.total["rc_wqes"] > 0) == (chosen == "ucx")
    return chosen


@pytest.mark.parametrize("version", OLDEST_AND_NEWEST)
@pytest.mark.parametrize("user, pml", [("", "ucx"), ("pml = ob1\n", "ob1")])
def test_job_follows_the_users_file(tmp_path, version, user, pml):
    assert pml_of_job(with_files(tmp_path, user=user), stack=stack_of(version)) == pml


def test_job_follows_a_tune_file(tmp_path):
    (tmp_path / "my.tune").write_text("--mca pml ob1\n")
    assert pml_of_job({}, "--tune", tmp_path / "my.tune") == "ob1"


MPI_ERR_WIN = 53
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


def add_doubles_as_between_nodes(*options, **more):
    job = ["--mca", "btl", "self,tcp", "--mca", "btl_tcp_if_include", "lo", *options,
           DEBIAN.compile("tests/jobs/mpi_window_arithmetic.cpp"), "doubles", "locked"]
    result = DEBIAN.launch(2, job, timeout=30, check=False, **more)
    assert not result.timed_out, str(result)
    return result


@pytest.mark.parametrize("module, adapters", [(False, 1), (True, 1), (True, 0)])
@pytest.mark.parametrize("site, options", [
    ("pml = ^ucx\nosc = ^ucx\nbtl = ^openib\n", ""), (DEBIANS_FILE, "--mca osc ^ucx"),
    (DEBIANS_FILE, "-x OMPI_MCA_osc=^ucx")], ids=["by_site", "by_mca", "by_x"])
def test_window_is_right_where_osc_ucx_is_excluded(tmp_path, module, adapters, site, options):
    result = add_doubles_as_between_nodes(*options.split(), env=with_files(tmp_path, site=site),
                                          module=module, sim=sim_settings(f"adapters={adapters}"))
    assert "all checks passed" in result.stdout, str(result)


@pytest.mark.parametrize("module, adapters", [(False, 1), (True, 1), (True, 0)])
def test_window_that_debian_has_no_component_for_fails_loudly(module, adapters):
    result = add_doubles_as_between_nodes(module=module, sim=sim_settings(f"adapters={adapters}"),
                                          env={"OMPI_MCA_osc_base_verbose": 10})
    assert result.returncode == MPI_ERR_WIN and "component ucx" not in result.stderr, str(result)


@pytest.mark.parametrize("osc", ["ucx", "^pt2pt"])
def test_user_who_asks_for_osc_ucx_gets_it(osc):
    """Without shared memory, as between nodes, Debian's Open MPI has no other component."""
    job = ["--mca", "btl", "self", "--mca", "osc", osc,
           DEBIAN.compile("tests/jobs/mpi_one_sided.cpp"), "create"]
    result = DEBIAN.launch(2, job, env={"UCX_TLS": RC.tls})
    assert "all checks passed" in result.stdout and result.total["atomics"] > 20


@pytest.mark.parametrize("env", [{}, {"UCT_MLX4_DISABLE": "y"}, {"OMPI_MCA_pml": "ob1"}], ids=str)
def test_openshmem_exits_cleanly_although_osc_ucx_is_excluded(env):
    result = DEBIAN.launch(2, [DEBIAN.compile("contrib/examples/shmem_counter.c")],
                           launcher="oshrun", env={"UCX_TLS": "rc,self", **env})
    assert "each exactly once" in result.stdout and result.stderr == ""


def idle_job(env, **options):
    """What two ranks of Open MPI 5 pin, and which of the uct and ofi btls they start."""
    stack = conda_stack(NEWEST)
    result = stack.launch(2, [stack.compile("tests/jobs/mpi_many_buffers.cpp"), 0],
                          env={**env, "OMPI_MCA_btl_base_verbose": 10}, **options)
    assert_quiet(result)
    return (result.total["peak_pinned_bytes"],
            set(re.findall(r"initializing btl component (uct|ofi)", result.stderr)))


@pytest.mark.ci
@pytest.mark.parametrize("env", [{}, {"UCX_TLS": RC.tls}], ids=str)
def test_two_idle_ranks_of_open_mpi_5_pin_little(env):
    pinned_bytes, started = idle_job(env)
    assert pinned_bytes < 32 << 20 and started == set()


@pytest.mark.ci
@pytest.mark.parametrize("user", ["btl = self,sm,uct\n", "pml = ob1\n"])
def test_open_mpi_5_keeps_the_components_that_the_user_may_need(tmp_path, user):
    env = with_files(tmp_path, site="", user=user)
    (_, without), (_, started) = idle_job(env, module=False), idle_job(env)
    assert "uct" in started and started == without


def test_ranks_that_mpirun_did_not_start_get_the_defaults_too():
    """As under srun. Python also opens Open MPI in a local scope."""
    script = ("import ctypes; mpi = ctypes.CDLL('libmpi.so.40'); "
              "mpi.MPI_Init(None, None); mpi.MPI_Finalize()")
    result = DEBIAN.run(["/usr/bin/python3", "-c", script],
                        env={**MPI_ENVIRONMENT, "OMPI_MCA_pml_base_verbose": 10})
    assert "select: component ucx selected" in result.stderr
