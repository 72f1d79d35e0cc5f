# SPDX-License-Identifier: BSD-3-Clause
"""What each interposed function of UCX passes on, and when it calls the transports."""

import pytest
from harness import sim_settings
from harness.loader import LOADER, build_library, calling, install
from harness.stack import DEBIAN, NEWEST, conda_prefix

QUERY = ["query", "status 0, 7 components"]
WIRE_UP = ["prepare ep 3 1 2 4 5 6 7 8 9", "status -2"]


def mock_ucx(folder, minor):
    (folder / "libucp.so.0").symlink_to("libuct.so.0")
    return build_library(folder / "libuct.so.0", "mock_ucx.c", f"-DMINOR={minor}",
                         "-Wl,-soname,libuct.so.0")


def with_mock_transports(folder, version, *options):
    return install(folder, {version: build_library(folder / "mock", "mock_transports.c", *options)})


def output(command, loader, settings="", **env):
    result = DEBIAN.run(command, module=False, sim=sim_settings(settings), timeout=20,
                        env={"LD_PRELOAD": loader, **env})
    return result.stdout.splitlines(), result.stderr.splitlines()


@pytest.mark.parametrize("minor", [8, 10, 13])
@pytest.mark.parametrize("settings, lines", [("", 1), ("adapters=0", 0), ("port1=down", 0)])
def test_ucx_without_the_transports_gets_its_own_arguments_and_results(tmp_path, minor, settings,
                                                                       lines):
    command = calling(f"{mock_ucx(tmp_path, minor)} start start print_bitmap wire_up")
    expected = [*QUERY, *QUERY, "bitmap 8000000000000105", *WIRE_UP]
    assert output(command, "") == (expected, [])
    stdout, stderr = output(command, install(tmp_path, {}), settings)
    assert stdout == expected and len(stderr) == lines


def test_transports_are_called_after_the_query_and_choose_the_wire_ups_bitmap(tmp_path):
    command = calling(f"{mock_ucx(tmp_path, 13)} start wire_up")
    assert output(command, with_mock_transports(tmp_path, "1.13", "-DADDED_BIT=0x10")) == ([
        "entry start 1.13", "query", "entry after_query_components", QUERY[1],
        "entry wireup_resources 3", "prepare ep 3 1 12 4 5 6 7 8 9", "status -2"], [])


@pytest.mark.parametrize("settings", ["", "adapters=0"])
def test_wire_up_does_not_wait_for_the_dynamic_linker(tmp_path, settings):
    ucx = mock_ucx(tmp_path, 13)
    waiting = build_library(tmp_path / "waiting.so", "wire_up_in_dlopen.c", ucx)
    stdout, _ = output(calling(f"{ucx} start", str(waiting)),
                       with_mock_transports(tmp_path, "1.13"), settings)
    assert stdout[-2:] == WIRE_UP


def test_ucx_that_takes_the_address_of_an_unloaded_one_gets_its_own_functions(tmp_path):
    first = build_library(tmp_path / "first.so", "mock_ucx.c")
    second = build_library(tmp_path / "second.so", "mock_ucx.c", "-O2", "-fno-inline")
    command = calling(f"{first} start wire_up close", f"{second} start wire_up")
    assert output(command, LOADER, "adapters=0") == ([*QUERY, *WIRE_UP] * 2, [])


def test_real_libucp_reaches_each_entry(tmp_path):
    user = build_library(tmp_path / "user.so", "ucx_user.c", "-lucp")
    command = [DEBIAN.tool("mpirun"), "--allow-run-as-root", "--oversubscribe", "-n", 2,
               DEBIAN.compile("contrib/examples/mpi_ring.c")]
    loader = with_mock_transports(tmp_path, "1.13")
    stdout, _ = output(calling(f"{user} start"), loader)
    assert stdout[:2] == ["entry start 1.13", "entry after_query_components"]
    stdout, _ = output(command, loader, UCX_TLS="rc,self", OMPI_MCA_mpi_yield_when_idle=1)
    assert any(line.startswith("entry wireup_resources") for line in stdout)


@pytest.mark.ci
@pytest.mark.parametrize("preloaded", [False, True])
def test_transports_on_the_plugin_path_are_started_once(tmp_path, preloaded):
    loader = with_mock_transports(tmp_path, NEWEST)
    stdout, _ = output([conda_prefix(NEWEST) / "bin/ucx_info", "-c"], loader if preloaded else "",
                       UCX_PLUGIN_PATH=tmp_path)
    assert [line for line in stdout if line.startswith("entry start")] == [f"entry start {NEWEST}"]
