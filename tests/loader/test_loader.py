# SPDX-License-Identifier: BSD-3-Clause
"""The loader picks the binary for the UCX that it finds, and otherwise stays out of the way."""

import graphlib
import re

import pytest
from harness import BUILD, SOURCE, run, run_sim, sim_settings
from harness.loader import LOADER, OUR_SETTING, build_library, install, transports_of
from harness.stack import DEBIAN, MPI_ENVIRONMENT, MPIRUN_OPTIONS, NEWEST, conda_stack, sourcing


def settings_with(preload, stack=DEBIAN, settings="", **env):
    return run_sim([stack.tool("ucx_info"), "-c"], sim=sim_settings(settings),
                   env={"LD_PRELOAD": preload, **env})


def assert_falls_back(loader, *phrases):
    result = settings_with(loader)
    assert "\nUCX_TCP_" in result.stdout and OUR_SETTING not in result.stdout
    [line] = result.stderr.splitlines()
    for phrase in ("UCX 1.13.1", "stock transports", *phrases):
        assert phrase in line
    return line


def exported(library):
    return set(run(["nm", "-DC", "--defined-only", "--format=just-symbols",
                    library]).stdout.splitlines())


def test_manual_lists_each_function_that_the_loader_exports():
    manual = (SOURCE / "docs/dev/loader.md").read_text().split("## Interposed functions")[1]
    assert exported(LOADER) == set(re.findall(r"^\| `(\w+)` \|", manual.split("\n#")[0], re.M))


def test_transports_export_only_their_entries():
    assert {name for name in exported(transports_of(DEBIAN))
            if not name.startswith(("operator new", "operator delete"))} == {
        "uct_mlx4_start", "uct_mlx4_after_query_components", "uct_mlx4_with_aliases",
        "uct_mlx4_wireup_resources", "uct_mlx4_fence"}


def test_loaders_files_have_no_circle_of_includes():
    """A source and its header count as one."""
    uses = {}
    for name in re.findall(r"uct_mlx4/(\w+\.[ch])\b", (SOURCE / "uct_mlx4/loader.inc").read_text()):
        path = SOURCE / "uct_mlx4" / name
        included = set(re.findall(r'#include "uct_mlx4/(\w+)\.h"', path.read_text()))
        uses.setdefault(path.stem, set()).update(included - {path.stem})
    assert "symbols" in uses["loader"]
    graphlib.TopologicalSorter(uses).prepare()  # raises CycleError


def test_process_without_ucx_gains_only_the_loader_and_libdl():
    def libraries(env):
        return set(re.findall(r"/([^/]+\.so\S*)", run(["cat", "/proc/self/maps"], env=env).stdout))
    assert libraries({"LD_PRELOAD": LOADER}) - libraries({}) == {LOADER.resolve().name,
                                                                 "libdl.so.2"}


@pytest.mark.parametrize("settings", ["adapters=0", "port1=down", "adapters=0 infinihost=on"])
@pytest.mark.parametrize("has_binary", [True, False])
def test_without_an_active_port_ucx_is_as_without_the_module(tmp_path, settings, has_binary):
    loader = LOADER if has_binary else install(tmp_path, {})
    assert settings_with(loader, settings=settings).output == \
        settings_with("", settings=settings).output


@pytest.mark.parametrize("settings", ["port1=down port2=ib", "port1=eth", "infinihost=on",
                                      "model=cx3-vf"])
def test_any_active_port_will_do(settings):
    assert OUR_SETTING in settings_with(LOADER, settings=settings).stdout


def test_unknown_ucx_gets_one_line_and_stock_transports(tmp_path):
    binary = transports_of(DEBIAN)
    assert_falls_back(install(tmp_path, {"1.18": binary, "1.22": binary}), "for UCX 1.18, 1.22,",
                      "--with-ucx")


def test_first_of_two_preloaded_loaders_serves(tmp_path):
    (tmp_path / LOADER.name).write_bytes(LOADER.read_bytes())  # an installation with no binaries
    result = settings_with(f"{LOADER}:{tmp_path / LOADER.name}")
    assert result.stdout.count("\nUCX_RC_MLX4_SL=") == 1 and result.stderr == ""


def test_damaged_binary_gets_one_line_and_stock_transports(tmp_path):
    (tmp_path / "empty").touch()
    assert_falls_back(install(tmp_path, {"1.13": tmp_path / "empty"}), "file too short",
                      "--with-ucx")


def test_binary_that_lacks_an_entry_is_not_started(tmp_path):
    binary = build_library(tmp_path / "binary", "mock_transports.c",
                           "-Duct_mlx4_wireup_resources=another")
    assert_falls_back(install(tmp_path, {"1.13": binary}), "another release", "--with-ucx")


@pytest.mark.parametrize("needed, absent, cure", [
    ("libmlx4.so", "libnone.so", "LD_LIBRARY_PATH"),
    ("GLIBC_2.34", "GLIBC_9.99", "build uct-mlx4 where the program runs")])
def test_binary_that_lacks_a_library_is_not_blamed_on_ucx(tmp_path, needed, absent, cure):
    binary = transports_of(DEBIAN).read_bytes().replace(needed.encode(), absent.encode())
    (tmp_path / "binary").write_bytes(binary)
    line = assert_falls_back(install(tmp_path, {"1.13": tmp_path / "binary"}), absent, cure)
    assert "--with-ucx" not in line


@pytest.mark.ci
def test_binary_for_another_version_is_refused(tmp_path):
    assert_falls_back(install(tmp_path, {"1.13": transports_of(conda_stack(NEWEST))}))


@pytest.mark.ci
def test_two_ucx_versions_share_one_prefix(tmp_path):
    newest = conda_stack(NEWEST)
    loader = install(tmp_path, {"1.13": transports_of(DEBIAN), NEWEST: transports_of(newest)})
    for stack in (DEBIAN, newest):
        result = settings_with(loader, stack)
        assert OUR_SETTING in result.stdout and result.stderr == ""


@pytest.mark.ci
@pytest.mark.parametrize("preloaded", ["none", "the_same", "another"])
@pytest.mark.parametrize("adapters", [1, 0])
def test_newest_ucx_loads_the_plug_in_from_its_plugin_path(tmp_path, preloaded, adapters):
    stack = conda_stack(NEWEST)
    folder = stack.build / "lib/uct-mlx4"
    preload = {"none": "", "the_same": folder / LOADER.name,
               "another": install(tmp_path, {NEWEST: transports_of(stack)})}[preloaded]
    result = settings_with(preload, stack, f"adapters={adapters}", UCX_PLUGIN_PATH=folder)
    assert result.stdout.count("\nUCX_RC_MLX4_MAX_NUM_EPS=") == adapters and result.stderr == ""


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
def test_env_sh_does_no_harm_without_an_adapter(launcher, program):
    name, *arguments = program.split()
    job = [launcher, *MPIRUN_OPTIONS, "-n", 2, DEBIAN.compile(f"tests/jobs/{name}.cpp"), *arguments]
    env = {**MPI_ENVIRONMENT, "UCX_NET_DEVICES": "lo"}
    if launcher == "oshrun":  # Debian's crashes at exit otherwise: see docs/dev/testing.md
        env["OMPI_MCA_osc"] = "^pt2pt"
    for module in (False, True):
        result = DEBIAN.run(job, module=module, sim=sim_settings("adapters=0"), env=env)
        assert "all checks passed" in result.stdout and result.stderr == ""
