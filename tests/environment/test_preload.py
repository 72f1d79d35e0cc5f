# SPDX-License-Identifier: BSD-3-Clause
"""The loader reaches every rank, beside whatever else the user passes on or preloads."""

import pytest
from harness import BUILD, run
from harness.jobs import RC, STOCK_RC, run_over
from harness.loader import LOADER, over_ssh
from harness.stack import MPI_ENVIRONMENT, OLDEST_AND_NEWEST, sourcing, stack_of

ENV_SH = BUILD / "env.sh"
JEMALLOC = "libjemalloc.so.2"


def on_another_host(folder, options, command, user_file=""):
    (folder / ".openmpi").mkdir()
    (folder / ".openmpi/mca-params.conf").write_text(user_file)
    job = [*over_ssh(folder), "-H", "127.0.0.2", "-n", 1, *options, *command]
    result = run(sourcing(ENV_SH, job), env={**MPI_ENVIRONMENT, "HOME": folder}, cwd=folder)
    assert result.stderr == ""
    return result.stdout.split()


@pytest.mark.parametrize("options, user_file", [
    ("-x A=1", ""), ("--mca mca_base_env_list A=1", ""), ("", "mca_base_env_list = A=1\n"),
    ("--mca mca_base_env_list_delimiter , --mca mca_base_env_list A=1,B=2", ""),
    ("--tune my.tune", ""), ("-x A=1 -x LD_PRELOAD", ""),
    ("--mca mca_base_env_list LD_PRELOAD;A=1", "")])
def test_other_hosts_get_the_loader_and_the_users_variables(tmp_path, options, user_file):
    (tmp_path / "my.tune").write_text("-x A=1\n")
    assert on_another_host(tmp_path, options.split(), ["printenv", "A", "LD_PRELOAD"],
                           user_file) == ["1", str(LOADER)]


@pytest.mark.parametrize("options, user_file", [
    (f"-x LD_PRELOAD={JEMALLOC}", ""), (f"--mca mca_base_env_list LD_PRELOAD={JEMALLOC};A=1", ""),
    ("", f"mca_base_env_list = A=1;LD_PRELOAD={JEMALLOC}\n")])
def test_users_own_preload_is_joined_by_the_loader(tmp_path, options, user_file):
    assert on_another_host(tmp_path, options.split(), ["printenv", "LD_PRELOAD"], user_file) == \
        [f"{JEMALLOC}:{LOADER}"]


def test_empty_preload_turns_the_loader_off(tmp_path):
    assert on_another_host(tmp_path, ["-x", "LD_PRELOAD="], ["printenv", "LD_PRELOAD"]) == []


@pytest.mark.parametrize("version", OLDEST_AND_NEWEST)
def test_job_with_jemalloc_runs_over_our_transports(version):
    stack = stack_of(version)
    preload = f"LD_PRELOAD={JEMALLOC}:{BUILD}/libmlx4sim.so"
    run_over(RC, 2, ["-x", preload, stack.compile("contrib/examples/mpi_ring.c")], stack=stack)


@pytest.mark.parametrize("own_defaults, users_options", [(False, False), (True, False),
                                                         (False, True)])
def test_program_built_with_address_sanitizer_runs_and_is_checked(tmp_path, own_defaults,
                                                                  users_options):
    defaults = 'const char* __asan_default_options(void) { return "verbosity=0"; }'
    (tmp_path / "main.c").write_text(f"""#include <stdlib.h>
        {defaults if own_defaults else ""}
        int main(int argc, char** argv) {{ char* p = calloc(2, 1); p[argc] = 1; free(p); }}""")
    run(["gcc", "-fsanitize=address", "main.c"], cwd=tmp_path)
    # Without address randomisation, which on recent kernels can defeat GCC 12's sanitizer.
    program = ["env", *["ASAN_OPTIONS=detect_leaks=0"] * users_options, "setarch", "-R", "./a.out"]
    assert run(sourcing(ENV_SH, program), cwd=tmp_path).output == ""
    overflow = run(sourcing(ENV_SH, [*program, "more"]), cwd=tmp_path, check=False)
    assert "heap-buffer-overflow" in overflow.stderr


@pytest.mark.parametrize("version", OLDEST_AND_NEWEST)
def test_ranks_that_cannot_see_the_prefix_run_on_stock_after_one_line_each(version):
    """As in a container, every variable that names the installation names nothing."""
    stack = stack_of(version)
    hide = ("import os, sys; os.execve(sys.argv[2], sys.argv[2:], {name: value.replace("
            "sys.argv[1], '/nowhere/') for name, value in os.environ.items()})")
    result = run_over(STOCK_RC, 2, ["/usr/bin/python3", "-c", hide, f"{stack.build}/lib/",
                                    stack.compile("contrib/examples/mpi_ring.c")], stack=stack,
                      env={"UCX_TLS": "rc,self"})
    lines = result.stderr.splitlines()
    assert len(lines) == 2 and all("cannot be preloaded" in line for line in lines)
