# SPDX-License-Identifier: BSD-3-Clause
"""A UCX with its Open MPI, Debian's or conda-forge's, and the plug-in built for it."""

import functools
import os
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Optional

import pytest

from .process import BUILD, SOURCE, Command, Environment, Result, run, run_sim
from .ucx_source import CACHE, DOWNLOAD_TIMEOUT

BUILD_TIMEOUT = 900
# For builds that are only run, never measured.
QUICK_BUILD = {"CXXFLAGS": "-O0"}

# The UCX versions that conda-forge has (it skipped 1.21), and the one to which Open MPI is added.
CONDA_VERSIONS = ("1.14", "1.15", "1.16", "1.17", "1.18", "1.19", "1.20", "1.22")
NEWEST = CONDA_VERSIONS[-1]

# Lets any user run more ranks than there are cores, under Open MPI 4 or 5.
MPI_ENVIRONMENT = {
    "OMPI_ALLOW_RUN_AS_ROOT": 1,
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": 1,
    "OMPI_MCA_mpi_yield_when_idle": 1,
}
MPIRUN_OPTIONS = ("--oversubscribe", "--bind-to", "none")


def sourcing(env_sh: Path, command: Command) -> Command:
    """`command`, run after sourcing `env_sh` as a user would."""
    return ["sh", "-c", '. "$0" && exec "$@"', env_sh, *command]


@dataclass(frozen=True)
class Stack:
    prefix: Path  # holds bin/ucx_info and bin/mpirun
    build: Path  # the plug-in's build tree for this UCX

    @property
    def wrong_in_software(self) -> set[str]:
        """Debian's UCX 1.13.1 gets fetch-and, -or and -xor wrong on the CPU."""
        return {"fetch_bits64", "fetch_bits32"} if self.prefix == Path("/usr") else set()

    def tool(self, name: str) -> Path:
        return self.prefix / "bin" / name

    def run(self, command: Command, *, module: bool = True, **options: Any) -> Result:
        """Runs `command` on mlx4sim, with the plug-in or without; the options are run_sim()'s."""
        return run_sim(sourcing(self.build / "env.sh", command) if module else command, **options)

    def compile(self, source: str, *libraries: str) -> Path:
        """Builds a program of the source tree with this Open MPI; shmem_* ones with OpenSHMEM."""
        path = SOURCE / source
        program = self.build / "programs" / path.stem
        inputs = [path, *path.parent.glob("*.h")]
        if program.exists() and all(program.stat().st_mtime > p.stat().st_mtime for p in inputs):
            return program
        program.parent.mkdir(parents=True, exist_ok=True)
        wrapper = "osh" if path.stem.startswith("shmem") else "mpi"
        wrapper, standard = (wrapper + "cc", "gnu11") if path.suffix == ".c" \
            else (wrapper + "cxx", "c++20")
        if path.stem.startswith("ucp"):
            libraries += ("-rdynamic", "-lucp", "-lucs")
        compilers = {f"{project}_{name}": compiler for project in ("OMPI", "OSHMEM")
                     for name, compiler in (("CC", "gcc"), ("CXX", "g++"))}
        run([self.tool(wrapper), f"-std={standard}", "-O2", "-g", "-Wall", "-Wextra", "-Werror",
             "-pthread", "-DOMPI_SKIP_MPICXX", f"-I{SOURCE}", path, *libraries, "-o", program],
            env=compilers)
        return program

    def launch(self, ranks: int, program: Command, *, launcher: str = "mpirun",
               env: Environment = None, **options: Any) -> Result:
        """Runs a job on mlx4sim, with no flag but those that sharing this machine needs."""
        return self.run([self.tool(launcher), *MPIRUN_OPTIONS, "-n", ranks, *program],
                        env={**MPI_ENVIRONMENT, **(env or {})}, **options)


DEBIAN = Stack(Path("/usr"), BUILD)


def make(build: Path, *targets: str, configure: Optional[Command] = None) -> None:
    """Builds `targets` in `build`, which is first configured with `configure` if it is new."""
    if configure is not None and not (build / "Makefile").exists():
        build.mkdir(parents=True, exist_ok=True)
        cached = ["CC=ccache gcc", "CXX=ccache g++"] if shutil.which("ccache") else []
        run([os.path.relpath(SOURCE / "configure", build), "--enable-werror", *cached, *configure],
            cwd=build, env=QUICK_BUILD)
    run(["make", "-s", f"-j{os.cpu_count()}", "-C", build, *targets], env={"MAKEFLAGS": ""},
        timeout=BUILD_TIMEOUT)


def conda_install(name: str, *packages: str) -> Path:
    """The prefix of a conda-forge environment, which is created on first use."""
    prefix = CACHE / name
    if not list(prefix.glob(f"conda-meta/{packages[0].split('=')[0]}-*.json")):
        if shutil.which("micromamba") is None:
            pytest.skip(f"{name} comes from conda-forge, and micromamba is not installed")
        run(["micromamba", "create", "-q", "-y", "-p", prefix, "-c", "conda-forge", *packages],
            timeout=DOWNLOAD_TIMEOUT)
    return prefix


def conda_prefix(version: str) -> Path:
    mpi = ["openmpi=5"] if version == NEWEST else []
    prefix = conda_install(f"ucx-{version}", f"ucx={version}", *mpi)
    if list(prefix.glob("conda-meta/rdma-core-2?.*")):  # too old; the system's will serve
        run(["micromamba", "remove", "-q", "-y", "-p", prefix, "--force", "rdma-core"])
    return prefix


@functools.cache
def conda_stack(version: str) -> Stack:
    """conda-forge's UCX of this version, with the plug-in built for it."""
    stack = Stack(conda_prefix(version), BUILD / f"ucx-{version}")
    make(stack.build, "env.sh", configure=[f"--with-ucx={stack.prefix}"])
    return stack


def stack_of(version: Optional[str]) -> Stack:
    return conda_stack(version) if version else DEBIAN


# Parameters for a test, which stack_of() resolves: Debian's UCX, and in CI the newest too.
OLDEST_AND_NEWEST = [pytest.param(None, id="debian"), pytest.param(NEWEST, marks=pytest.mark.ci)]


def conda_versions() -> list[Any]:
    """Parameters for a test: the newest UCX in CI, and the rest with --full."""
    return [pytest.param(version, marks=pytest.mark.ci if version == NEWEST else pytest.mark.full)
            for version in CONDA_VERSIONS]
