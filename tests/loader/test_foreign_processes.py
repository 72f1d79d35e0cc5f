# SPDX-License-Identifier: BSD-3-Clause
"""Processes that differ from the build: in glibc, libstdc++, hwloc, or their copies of UCX."""

import re
from pathlib import Path
from sysconfig import get_config_var

import pytest
from harness import run, sim_settings
from harness.doctor import DOCTOR
from harness.jobs import RC, STOCK_RC, run_over
from harness.loader import LOADER, build_library, calling, transports_of, with_variables
from harness.stack import DEBIAN, NEWEST, conda_install, conda_prefix

DEBIANS_LIBRARIES = Path("/usr/lib") / get_config_var("MULTIARCH")


def needed_by(binary):
    return set(re.findall(r"NEEDED +(\S+)", run(["objdump", "-p", binary]).stdout))


def test_loader_needs_nothing_that_glibc_2_17_lacks():
    versions = re.findall(r" GLIBC_(\S+)", run(["objdump", "-p", LOADER]).stdout)
    assert max([int(part) for part in version.split(".")] for version in versions) <= [2, 17]
    assert needed_by(LOADER) == {"libc.so.6", "libdl.so.2"}


@pytest.mark.parametrize("binary", [lambda: transports_of(DEBIAN), lambda: DOCTOR],
                         ids=["transports", "doctor"])
def test_no_library_is_needed_of_which_an_application_brings_its_own(binary):
    needed = needed_by(binary())
    assert "libuct.so.0" in needed and not any(re.search(r"stdc|hwloc|numa", n) for n in needed)


def old_ucx():
    return conda_install("ucx-1.9", "ucx=1.9", "--no-deps")


@pytest.mark.ci
@pytest.mark.parametrize("version", ["2.17", "2.28"])
@pytest.mark.parametrize("bind_now", ["", "1"])
def test_programs_run_under_an_old_glibc(version, bind_now):
    [root] = conda_install(f"glibc-{version}", f"sysroot_linux-64={version}",
                           "--no-deps").glob("*/sysroot")
    linker = [root / "lib64/ld-linux-x86-64.so.2", "--library-path", root / "lib64"]
    # The second goes through the loader's lookups.
    for program, text in (([root / "usr/bin/getconf", "GNU_LIBC_VERSION"], f"glibc {version}"),
                          ([old_ucx() / "bin/ucx_info", "-p", "-u", "t"], "self/")):
        without, preloaded = (
            run([*linker, *program], env={"LD_PRELOAD": preload, "LD_BIND_NOW": bind_now})
            for preload in ("", LOADER))
        assert text in without.stdout
        assert preloaded.stdout.split("create time")[0] == without.stdout.split("create time")[0]
        # A machine that has a port says that it has no binary for this UCX.
        assert re.sub(r"uct-mlx4: installed for.*\n", "", preloaded.stderr) == without.stderr


@pytest.mark.ci
@pytest.mark.parametrize("tls", ["self", "sysv,self", "sm,self"])
def test_ucx_1_9_keeps_the_result_of_its_private_function(tmp_path, tls):
    ucx = old_ucx()
    user = build_library(tmp_path / "user.so", "ucx_user.c", "-isystem", ucx / "include",
                         f"-L{ucx}/lib", f"-Wl,-rpath,{ucx}/lib", "-lucp")
    without, preloaded = (DEBIAN.run(calling(f"{user} start print_bitmap"), module=module,
                                     env={"UCX_TLS": tls}) for module in (False, True))
    assert re.search(r"bitmap [1-9a-f]", without.stdout) and preloaded.stdout == without.stdout
    [line] = preloaded.stderr.splitlines()
    assert "UCX 1.9.0: there is no binary" in line


def old_library(name):
    if name == "libstdc++":
        return conda_install("libstdcxx-7", "libstdcxx-ng=7", "--no-deps") / "lib/libstdc++.so.6"
    return conda_install("hwloc-1", "libhwloc=1", "--no-deps") / "lib/libhwloc.so.5"


@pytest.mark.ci
@pytest.mark.parametrize("name", ["libstdc++", "hwloc"])
@pytest.mark.parametrize("loaded", [False, True], ids=["on_the_path", "loaded"])
def test_transports_work_beside_an_old_library_and_use_nothing_of_it(tmp_path, name, loaded):
    library = old_library(name)
    user = build_library(tmp_path / "user.so", "ucx_user.c", "-lucp")
    command = with_variables(calling(*[f"{library} global"] * loaded, f"{user} start"),
                             LD_LIBRARY_PATH=library.parent, LD_DEBUG="bindings",
                             LD_DEBUG_OUTPUT=tmp_path / "bindings")
    result = DEBIAN.run(command, env={"UCX_TLS": "rc_mlx4,ud_mlx4:aux"})
    assert "rc_mlx4/mlx4_0:1" in result.stdout and result.stderr == ""
    bound = re.findall(r"transports.so \S+ to (\S+) .*symbol `(\w+)",
                       "".join(log.read_text() for log in tmp_path.glob("bindings.*")))
    borrowed = {symbol for holder, symbol in bound if name in Path(holder).name}
    assert bound and all(re.match(r"_Z(n[wa]|d[la])", symbol) for symbol in borrowed)  # new, delete


@pytest.mark.ci
def test_job_and_doctor_run_with_an_old_libstdcxx_first_on_the_path():
    folder = old_library("libstdc++").parent
    job = with_variables([DEBIAN.compile("contrib/examples/mpi_ring.c")], LD_LIBRARY_PATH=folder)
    run_over(STOCK_RC, 2, ["--mca", "pml", "ucx", *job], module=False)
    run_over(RC, 2, job)
    result = DEBIAN.run(with_variables([DOCTOR], LD_LIBRARY_PATH=folder))
    assert "uct-mlx4 is working here" in result.stdout


@pytest.mark.ci
def test_error_is_thrown_and_caught_beside_an_old_libstdcxx():
    script = 'LD_PRELOAD="$LD_PRELOAD:$0" exec ucx_info -d -t rc_mlx4'
    result = DEBIAN.run(["sh", "-c", script, old_library("libstdc++")], env={"UCX_IB_PKEY": "0x42"})
    assert "not in partition 0x42" in result.output


def test_memory_for_the_adapter_prefers_its_numa_node(tmp_path):
    if not Path("/proc/self/numa_maps").exists():
        pytest.skip("this kernel has no NUMA")
    user = build_library(tmp_path / "user.so", "ucx_user.c", "-lucp")
    script = ("import ctypes, os, sys; ctypes.CDLL(sys.argv[1]).start(); "
              "print(open('/proc/self/numa_maps').read(), flush=True); os._exit(0)")
    for module in (False, True):
        result = DEBIAN.run(["/usr/bin/python3", "-c", script, user], module=module,
                            env={"UCX_TLS": "rc"})
        assert (" prefer:0" in result.stdout) == module


def wheel(folder, libraries):
    """A library with a private UCX under other names and with no modules, as a wheel has."""
    folder.mkdir()
    user = build_library(folder / "user", "ucx_user.c", f"-L{libraries}", "-lucp",
                         f"-Wl,--disable-new-dtags,-rpath,{folder}")
    for original in [user, *libraries.glob("libuc[mpst].so.0")]:
        content = re.sub(rb"libu(c[mpst]\.so\.0)", rb"libw\1", original.read_bytes())
        content = content.replace(bytes(libraries / "ucx"), bytes(libraries / "non"))
        (folder / original.name.replace("libu", "libw")).write_bytes(content)
    return user


@pytest.mark.parametrize("version", [None, pytest.param(NEWEST, marks=pytest.mark.ci)])
@pytest.mark.parametrize("settings", ["", "adapters=0"])
@pytest.mark.parametrize("steps", [
    ["{private} start", "{shared} start"], ["{shared} start", "{private} start"],
    ["{private}", "{shared} global start", "{private} start"]],
    ids=["private_first", "shared_first", "shared_made_global_later"])
def test_each_of_two_copies_of_ucx_keeps_to_itself(tmp_path, version, settings, steps):
    private = wheel(tmp_path / "wheel",
                    conda_prefix(version) / "lib" if version else DEBIANS_LIBRARIES)
    shared = build_library(tmp_path / "shared.so", "ucx_user.c", "-lucp")
    command = calling(*(step.format(private=private, shared=shared) for step in steps))

    def contexts(module):
        result = DEBIAN.run(command, module=module, sim=sim_settings(settings), timeout=30,
                            env={"UCX_NET_DEVICES": "lo" if settings else "lo,mlx4_0:1"})
        return result, [set(re.findall(r"^1\.\S+| (?:\w+)/\S+$", text, re.M))
                        for text in re.split(r"^UCX ", result.stdout, flags=re.M)[1:]]
    (_, expected), (result, found) = contexts(False), contexts(True)
    assert len(expected) == len(found) == 2
    for stock, ours in zip(expected, found):
        assert {name for name in ours if "_mlx4/" not in name} == stock
        assert (" rc_mlx4/mlx4_0:1" in ours) == (" rc_verbs/mlx4_0:1" in stock)
    assert ("rc_mlx4" in result.stdout) == (not settings)
    assert ["private or a second copy" in line for line in result.stderr.splitlines()] == \
        [True] * (not settings)
