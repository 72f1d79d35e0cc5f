# SPDX-License-Identifier: BSD-3-Clause
"""Each way of installing ends with an unprivileged user running the examples."""

import os
import re
import shutil
import tarfile
import tempfile
from pathlib import Path

import pytest
from harness import BUILD, SOURCE, run
from harness.jobs import RC, assert_quiet
from harness.stack import (BUILD_TIMEOUT, MPI_ENVIRONMENT, MPIRUN_OPTIONS, QUICK_BUILD,
                           conda_install, make)

NOBODY = 65534

RUN_EXAMPLES = f"""
mpicc "$1/examples/mpi_ring.c" -o mpi_ring &&
oshcc "$1/examples/shmem_counter.c" -o shmem_counter &&
mlx4sim run -- uct-mlx4-doctor &&
mlx4sim run --stats mpi.json -- mpirun {" ".join(MPIRUN_OPTIONS)} -n 2 ./mpi_ring &&
mlx4sim run --stats shmem.json -- oshrun {" ".join(MPIRUN_OPTIONS)} -n 2 ./shmem_counter
"""


@pytest.fixture(scope="module")
def public():
    """A folder outside the checkout that any user can read, unlike pytest's own."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)


@pytest.fixture(scope="module")
def from_tarball(public):
    make(BUILD, "dist")
    with tarfile.open(max(BUILD.glob("uct-mlx4-*.tar.gz"), key=os.path.getmtime)) as tarball:
        tarball.extractall(public / "unpacked")
    [tree] = (public / "unpacked").iterdir()
    run(["./configure", f"--prefix={public}/tarball"], cwd=tree, env=QUICK_BUILD)
    make(tree, "install")
    shutil.rmtree(tree)
    return public / "tarball/share/uct-mlx4"


def run_examples(public, shared, set_up):
    home = Path(tempfile.mkdtemp(dir=public))
    as_user = []
    if os.geteuid() == 0:
        os.chown(home, NOBODY, NOBODY)
        as_user = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
    env = {**MPI_ENVIRONMENT, "HOME": home, "PATH": "/usr/bin:/bin", "UCX_TLS": RC.tls}
    result = run([*as_user, "bash", "-c", f"{set_up} && {RUN_EXAMPLES}", "bash", shared], cwd=home,
                 env=env)
    assert_quiet(result)
    assert "0 bytes wrong" in result.stdout and "each exactly once" in result.stdout
    for stats in ("mpi.json", "shmem.json"):
        assert int(re.findall(r'"rc_wqes": *(\d+)', (home / stats).read_text())[0]) > 200


def start_up_file(system):
    """Debian's packages of the two module systems exclude each other."""
    if system == "lmod":
        return next(conda_install("lmod", "lmod").glob("lmod/*/init/bash"))
    return "/usr/share/modules/init/bash"


def environment_after(commands, env):
    """Without the module system's own book-keeping."""
    text = run(["bash", "-c", f"{commands} && env"], env={"PATH": "/usr/bin:/bin", **env}).stdout
    return dict(re.findall(r"^(PATH|LD_PRELOAD|ASAN_\w+|OMPI_\w+|UC[TX]_\w+)=(.*)$", text, re.M))


@pytest.mark.ci
def test_tarball(public, from_tarball):
    run_examples(public, from_tarball, '. "$1/env.sh"')


@pytest.mark.ci
def test_module_load(public, from_tarball):
    run_examples(public, from_tarball, f'. {start_up_file("modules")} && '
                 'module use "$1/modulefiles" && module load uct-mlx4')


@pytest.mark.ci
@pytest.mark.parametrize("system", ["modules", "lmod"])
@pytest.mark.parametrize("env", [{}, {"ASAN_OPTIONS": "detect_leaks=0", "LD_PRELOAD": "libm.so.6"}],
                         ids=["clean", "with_user_settings"])
def test_module_sets_what_env_sh_sets_and_unloading_undoes_it(from_tarball, system, env):
    use = f". {start_up_file(system)} && module use {from_tarball}/modulefiles"
    loaded = environment_after(f"{use} && module load uct-mlx4", env)
    assert {name: value for name, value in loaded.items() if not name.startswith("UCT_")} == \
        environment_after(f"{use} && . {from_tarball}/env.sh", env)
    assert environment_after(f"{use} && module load uct-mlx4 && module unload uct-mlx4", env) == \
        environment_after(use, env)


@pytest.mark.ci
@pytest.mark.parametrize("system", ["modules", "lmod"])
def test_packaged_module_keeps_the_users_mpirun_ahead_of_usr_bin(tmp_path, system):
    module = (SOURCE / "contrib/modulefile.in").read_text().replace("@bindir@", "/usr/bin")
    (tmp_path / "uct-mlx4").write_text(module.replace("@pkglibdir@", f"{BUILD}/lib/uct-mlx4"))
    env = {"PATH": "/opt/mpi/bin:/usr/bin:/bin"}
    load = f". {start_up_file(system)} && module use {tmp_path} && module load uct-mlx4"
    loaded = environment_after(load, env)
    unloaded = environment_after(f"{load} && module unload uct-mlx4", env)
    assert "LD_PRELOAD" in loaded and "LD_PRELOAD" not in unloaded
    assert loaded["PATH"] == unloaded["PATH"] == env["PATH"]


@pytest.mark.full
def test_git_clone(public):
    if not (SOURCE / ".git").exists():
        pytest.skip("this is not a git checkout")
    run(["git", "clone", "-q", SOURCE.as_uri(), public / "clone"])
    run([public / "clone/dev", "install", public / "cloned"], env=QUICK_BUILD,
        timeout=BUILD_TIMEOUT)
    shutil.rmtree(public / "clone")
    run_examples(public, public / "cloned/share/uct-mlx4", '. "$1/env.sh"')


@pytest.mark.full
def test_debian_package(public):
    """Unpacked beside the system's files, not among them, so env.sh is pointed there."""
    package = run([SOURCE / "dev", "deb"], env={"DEB_CXXFLAGS_SET": QUICK_BUILD["CXXFLAGS"]},
                  timeout=BUILD_TIMEOUT).stdout.strip()
    assert "libucx0" in run(["dpkg-deb", "--field", package, "Depends"]).stdout
    run(["dpkg-deb", "--extract", package, public / "deb"])
    shared = public / "deb/usr/share/uct-mlx4"
    env_sh = shared / "env.sh"
    env_sh.write_text(env_sh.read_text().replace("/usr/", f"{public}/deb/usr/"))
    run_examples(public, shared, '. "$1/env.sh"')


@pytest.mark.full
def test_distcheck():
    run(["make", "-s", f"-j{os.cpu_count()}", "-C", BUILD, "distcheck",
         "PYTEST_FLAGS=-k test_example"], env=QUICK_BUILD, timeout=2 * BUILD_TIMEOUT)


def test_recipes_name_the_current_version():
    [version] = re.findall(r"AC_INIT\(\[uct-mlx4\], \[(.*)\]\)",
                           (SOURCE / "configure.ac").read_text())
    recipes = SOURCE / "contrib/packaging"
    assert f"uct-mlx4 ({version})" in (recipes / "debian/changelog").read_text()
    assert f"Version:        {version}\n" in (recipes / "uct-mlx4.spec").read_text()
    assert f'version("{version}")' in (recipes / "spack/package.py").read_text()
    assert f"version = '{version}'" in next(recipes.glob("*.eb")).read_text()


@pytest.mark.parametrize("option, phrase", [("--with-ucx", "no UCX in"),
                                            ("PKG_CONFIG_LIBDIR", "libhwloc-dev")])
@pytest.mark.ci
def test_configure_names_what_is_missing(tmp_path, option, phrase):
    result = run([SOURCE / "configure", f"{option}={tmp_path}"], cwd=tmp_path, check=False)
    assert result.returncode != 0 and phrase in result.stderr
