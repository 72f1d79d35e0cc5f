# SPDX-License-Identifier: BSD-3-Clause
"""The loader picks the binary for the UCX that it finds, and otherwise stays out of the way."""

import re

import pytest
from harness import BUILD, run
from harness.stack import DEBIAN, MPI_ENVIRONMENT, MPIRUN_OPTIONS, NEWEST, conda_stack, sourcing

LOADER = BUILD / "lib/uct-mlx4/libuct_mlx4.so.0"
OUR_SETTING = "\nUCX_RC_MLX4_"


def transports_of(stack):
    return next(stack.build.glob("lib/uct-mlx4/ucx-*/transports.so"))


def install(folder, binaries):
    """A loader in `folder`, with the given binary for each UCX version."""
    (folder / LOADER.name).symlink_to(LOADER)
    for version, binary in binaries.items():
        (folder / f"ucx-{version}").mkdir()
        (folder / f"ucx-{version}/transports.so").symlink_to(binary)
    return {"LD_PRELOAD": folder / LOADER.name}


def assert_falls_back(env, *phrases):
    result = run(["ucx_info", "-c"], env=env)
    assert "\nUCX_TCP_" in result.stdout and OUR_SETTING not in result.stdout
    [line] = result.stderr.splitlines()
    for phrase in ("UCX 1.13.1", "stock transports", "--with-ucx", *phrases):
        assert phrase in line


def exported(library):
    return set(run(["nm", "-D", "--defined-only", "--format=just-symbols", library]).stdout.split())


def test_only_entry_points_are_exported():
    assert exported(LOADER) == {
        "uct_query_components", "ucs_module_global_init", "ucp_init_version",
        "ucp_context_dev_tl_bitmap", "opal_init_util", "mca_base_var_process_env_list",
        "__asan_default_options"}
    assert exported(transports_of(DEBIAN)) == {"uct_mlx4_start", "uct_mlx4_with_aliases"}


def test_process_without_ucx_gains_only_the_loader():
    def libraries(env):
        return set(re.findall(r"/\S+\.so\S*", run(["cat", "/proc/self/maps"], env=env).stdout))
    assert libraries({"LD_PRELOAD": LOADER}) - libraries({}) == {str(LOADER.resolve())}


def test_unknown_ucx_gets_one_line_and_stock_transports(tmp_path):
    binary = transports_of(DEBIAN)
    assert_falls_back(install(tmp_path, {"1.18": binary, "1.22": binary}), "for UCX 1.18, 1.22,")


def test_first_of_two_preloaded_loaders_serves(tmp_path):
    (tmp_path / LOADER.name).write_bytes(LOADER.read_bytes())  # an installation with no binaries
    result = run(["ucx_info", "-c"], env={"LD_PRELOAD": f"{LOADER}:{tmp_path / LOADER.name}"})
    assert result.stdout.count("\nUCX_RC_MLX4_SL=") == 1 and result.stderr == ""


def test_damaged_binary_gets_one_line_and_stock_transports(tmp_path):
    (tmp_path / "empty").touch()
    assert_falls_back(install(tmp_path, {"1.13": tmp_path / "empty"}), "file too short")


def test_binary_that_lacks_a_library_is_told_to_find_it_and_not_to_rebuild(tmp_path):
    binary = transports_of(DEBIAN).read_bytes().replace(b"libhwloc.so", b"libwhere.so")
    (tmp_path / "binary").write_bytes(binary)
    result = run(["ucx_info", "-c"], env=install(tmp_path, {"1.13": tmp_path / "binary"}))
    [line] = result.stderr.splitlines()
    assert "libwhere.so" in line and "LD_LIBRARY_PATH" in line and "--with-ucx" not in line


@pytest.mark.ci
def test_binary_for_another_version_is_refused(tmp_path):
    assert_falls_back(install(tmp_path, {"1.13": transports_of(conda_stack(NEWEST))}))


@pytest.mark.ci
def test_two_ucx_versions_share_one_prefix(tmp_path):
    newest = conda_stack(NEWEST)
    env = install(tmp_path, {"1.13": transports_of(DEBIAN), NEWEST: transports_of(newest)})
    for stack in (DEBIAN, newest):
        result = run([stack.tool("ucx_info"), "-c"], env=env)
        assert OUR_SETTING in result.stdout and result.stderr == ""


@pytest.mark.ci
@pytest.mark.parametrize("also_preloaded", [False, True])
def test_newest_ucx_loads_the_plug_in_from_its_plugin_path(also_preloaded):
    stack = conda_stack(NEWEST)
    folder = stack.build / "lib/uct-mlx4"
    env = {"UCX_PLUGIN_PATH": folder, "LD_PRELOAD": folder / LOADER.name if also_preloaded else ""}
    listing = run([stack.tool("ucx_info"), "-c"], env=env).stdout
    assert listing.count("\nUCX_RC_MLX4_MAX_NUM_EPS=") == 1


def test_env_sh_is_idempotent_and_keeps_the_users_choices():
    def after(times):
        command = ["env"]
        for _ in range(times):
            command = sourcing(BUILD / "env.sh", command)
        env = {"ASAN_OPTIONS": "detect_leaks=0", "LD_PRELOAD": "libm.so.6"}
        text = run(command, env=env).stdout
        return dict(re.findall(r"^(PATH|LD_PRELOAD|ASAN_\w+|OMPI_\w+|UCX_\w+)=(.*)$", text, re.M))
    once = after(1)
    assert once == after(2)
    assert once["ASAN_OPTIONS"] == "verify_asan_link_order=0:detect_leaks=0"
    assert once["LD_PRELOAD"] == f"{LOADER}:libm.so.6"
    assert not any(name.startswith(("UCX_", "OMPI_MCA_")) for name in once)


@pytest.mark.parametrize("launcher, program", [
    ("mpirun", "mpi_collectives"), ("mpirun", "mpi_window_arithmetic doubles"),
    ("oshrun", "shmem_rma")])
def test_env_sh_does_no_harm_without_an_adapter(tmp_path, launcher, program):
    name, *arguments = program.split()
    job = [launcher, *MPIRUN_OPTIONS, "-n", 2, DEBIAN.compile(f"tests/jobs/{name}.cpp"), *arguments]
    env = {**MPI_ENVIRONMENT, "SYSFS_PATH": tmp_path, "UCX_NET_DEVICES": "lo"}
    result = run(sourcing(BUILD / "env.sh", job), env=env)
    assert "all checks passed" in result.stdout and result.stderr == ""
