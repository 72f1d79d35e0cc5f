# SPDX-License-Identifier: BSD-3-Clause
"""The oldest system that is supported: glibc 2.28, rdma-core 28, g++ 12 and Python 3.6.

It comes from conda-forge, whose oldest rdma-core this is. Enterprise Linux 8 has that glibc and
that Python.
"""

import re

import pytest
from harness import BUILD, SOURCE, run, sim_settings
from harness.doctor import assert_found, complaints, findings
from harness.jobs import OURS, UD, assert_quiet
from harness.stack import DEBIAN, MPI_ENVIRONMENT, MPIRUN_OPTIONS, conda_install, make, sourcing

pytestmark = pytest.mark.full

GLIBC = (2, 28)
TRIPLET = "x86_64-conda-linux-gnu"
TREE = BUILD / "floor"


@pytest.fixture(scope="module")
def floor():
    """The old system's prefix, against which all that is installed has been built in TREE."""
    prefix = conda_install("floor", "rdma-core=28.9", "libnl", "sysroot_linux-64=2.28",
                           "gxx_impl_linux-64=12", "ucx=1.14", "nlohmann_json")
    make(TREE, "all", configure=[
        f"CC={prefix}/bin/{TRIPLET}-gcc", f"CXX={prefix}/bin/{TRIPLET}-g++", f"--with-ucx={prefix}",
        f"PKG_CONFIG_LIBDIR={prefix}/share/pkgconfig"])
    return prefix


def run_on(floor, command, *, sim=(), **options):
    """Runs a program under the old glibc's dynamic linker, on the emulator built for it."""
    libraries = floor / TRIPLET / "sysroot/lib64"
    linker = [libraries / "ld-linux-x86-64.so.2", "--library-path", libraries]
    return run([TREE / "mlx4sim", "run", *sim, "--",
                *sourcing(TREE / "env.sh", [*linker, *command])], **options)


@pytest.mark.parametrize("binary, newest", [
    ("lib/uct-mlx4/libuct_mlx4.so.0", (2, 17)), ("lib/uct-mlx4/ucx-1.14/transports.so", GLIBC),
    ("uct-mlx4-doctor", GLIBC), ("mlx4sim", GLIBC), ("libmlx4sim.so", GLIBC)])
def test_no_symbol_is_newer_than_the_floor(floor, binary, newest):
    needed = run(["objdump", "--private-headers", TREE / binary]).stdout.split("References:")[1]
    glibc = [tuple(map(int, version)) for version in re.findall(r"GLIBC_(\d+)\.(\d+)", needed)]
    assert max(glibc) <= newest
    assert all(int(minor) <= 8 for minor in re.findall(r"IBVERBS_1\.(\d+)", needed))
    assert "GLIBCXX" not in needed, "the old system's libstdc++ is older than the compiler's"


@pytest.fixture(scope="module")
def traffic(floor):
    program = TREE / "ucp_random_traffic"
    run([floor / f"bin/{TRIPLET}-g++", "-std=c++20", "-pthread", "-static-libstdc++", f"-I{SOURCE}",
         f"-I{floor}/include", SOURCE / "tests/traffic/ucp_random_traffic.cpp", f"-L{floor}/lib",
         f"-Wl,-rpath,{floor}/lib", "-rdynamic", "-lucp", "-lucs", "-ldl", "-o", program])
    return program


@pytest.mark.parametrize("transport", OURS, ids=str)
def test_checked_job_runs_there(floor, traffic, tmp_path, transport):
    stats = tmp_path / "stats.json"
    over_ud = ["queued-atomics", "over-ud"] * (transport is UD)
    result = run_on(floor, [traffic, 1, 2, 40, *over_ud], sim=["--stats", stats],
                    env={"UCX_TLS": transport.tls, "UCX_MLX4_XRC_DOMAIN": tmp_path,
                         "UCX_MLX4_REPORT": tmp_path / "report", "LD_DEBUG": "libs",
                         "LD_DEBUG_OUTPUT": tmp_path / "linker"})
    assert_quiet(result)
    loaded = "".join(file.read_text() for file in tmp_path.glob("linker.*"))
    for library in (f"{floor}/lib/libibverbs.so.1", f"{floor}/lib/libmlx4.so.1",
                    f"{floor}/{TRIPLET}/sysroot/lib64/libpthread.so.0"):
        assert f"calling init: {library}" in loaded
    assert int(re.findall(rf'"{transport.counter}": (\d+)', stats.read_text())[0]) > 100
    summary = run([TREE / "uct-mlx4-doctor", "--summarize", tmp_path / "report"]).stdout
    assert f"{transport}/mlx4_0:1: sent" in summary


@pytest.mark.parametrize("settings, env, link", [
    ("", {}, "InfiniBand"), ("port1=eth model=cx3-pro", {}, "RoCE v1, GID ::ffff:"),
    ("port1=eth model=cx3-pro", {"UCX_MLX4_GID_INDEX": 3}, "RoCE v2, GID ::ffff:")])
def test_self_test_passes_there_on_each_kind_of_link(floor, tmp_path, settings, env, link):
    (tmp_path / "sh").symlink_to("/bin/sh")  # a PATH without the Open MPI of this newer system
    lines = findings(run_on(floor, [TREE / "uct-mlx4-doctor", "--json", "--self-test"],
                            sim=sim_settings(settings), env={"PATH": tmp_path, **env}, check=False))
    assert complaints(lines) == []
    assert_found(lines, "note platform", "rdma-core 28.9")
    assert_found(lines, "ok mlx4_0:1", link)
    for transport in OURS:
        assert_found(lines, f"ok {transport}", "every operation is exact")


def test_scripts_run_under_python_3_6(tmp_path):
    python = conda_install("python-3.6", "python=3.6") / "bin/python3"
    job = ["mpirun", *MPIRUN_OPTIONS, "-n", 2, DEBIAN.compile("contrib/examples/mpi_ring.c")]
    result = DEBIAN.run([python, BUILD / "uct-mlx4-compare", "-n", 1, "--", *job], cwd=tmp_path,
                        env={**MPI_ENVIRONMENT, "UCX_TLS": "rc,self"})
    assert "Output: agreed." in result.stdout
    (tmp_path / "osu_bw").write_text('#!/bin/sh\nprintf "# Size  MB/s\\n8  1.50\\n"\n')
    (tmp_path / "osu_bw").chmod(0o755)
    result = run(sourcing(BUILD / "env.sh", [python, BUILD / "run-osu", tmp_path, "--test=bw",
                                             "--transport=rc_mlx4"]), env=MPI_ENVIRONMENT)
    assert result.stdout.split()[-2:] == ["8", "1.50"]
