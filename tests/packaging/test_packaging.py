# SPDX-License-Identifier: BSD-3-Clause
"""Each way of installing ends with an unprivileged user running the examples."""

import os
import re
import shutil
import tempfile
from pathlib import Path

import pytest
from harness import BUILD, SOURCE, run
from harness.installing import make_tarball, require_namespaces
from harness.jobs import RC, assert_quiet
from harness.process import VERSION
from harness.stack import BUILD_TIMEOUT, MPI_ENVIRONMENT, MPIRUN_OPTIONS, QUICK_BUILD, conda_install

NOBODY = 65534

RUN_EXAMPLES = f"""
mpicc "$1/examples/mpi_ring.c" -o mpi_ring &&
oshcc "$1/examples/shmem_counter.c" -o shmem_counter &&
mlx4sim run -- uct-mlx4-doctor &&
mlx4sim run --stats mpi.json -- mpirun {" ".join(MPIRUN_OPTIONS)} -n 2 ./mpi_ring &&
mlx4sim run --stats shmem.json -- oshrun {" ".join(MPIRUN_OPTIONS)} -n 2 ./shmem_counter
"""


def check_extras(prefix):
    """A command that fails unless the manual and the scripts are installed."""
    pages = " ".join(str(page.relative_to(SOURCE)) for page in SOURCE.glob("docs/**/*.md"))
    return (f"(cd {prefix}/share/doc/uct-mlx4 && ls README.md CHANGELOG.md {pages} && "
            f"uct-mlx4-compare --version && run-osu --help && "
            f"{prefix}/share/uct-mlx4/run-osu --help) >/dev/null")


def run_examples(public, shared, set_up, inside=()):
    home = Path(tempfile.mkdtemp(dir=public))
    as_user = []
    if os.geteuid() == 0:
        os.chown(home, NOBODY, NOBODY)
        as_user = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
    env = {**MPI_ENVIRONMENT, "HOME": home, "PATH": "/usr/bin:/bin", "UCX_TLS": RC.tls}
    result = run([*inside, *as_user, "bash", "-c", f"{set_up} && {RUN_EXAMPLES}", "bash", shared],
                 cwd=home, env=env, timeout=300)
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


@pytest.mark.full
def test_tarball(public, from_tarball):
    run_examples(public, from_tarball, f'. "$1/env.sh" && {check_extras(public / "tarball")}')


@pytest.mark.full
def test_module_load(public, from_tarball):
    run_examples(public, from_tarball, f'. {start_up_file("modules")} && '
                 'module use "$1/modulefiles" && module load uct-mlx4')


@pytest.mark.full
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


@pytest.fixture(scope="module")
def debian_packages():
    """The plug-in's and the emulator's."""
    return run([SOURCE / "dev", "deb"], env={"DEB_CXXFLAGS_SET": QUICK_BUILD["CXXFLAGS"]},
               timeout=BUILD_TIMEOUT).stdout.split()


@pytest.mark.full
def test_debian_package_takes_only_the_ucx_that_it_was_built_for(debian_packages):
    depends = run(["dpkg-deb", "--field", debian_packages[0], "Depends"]).stdout
    assert "libucx0 (>= 1.13" in depends and "libucx0 (<< 1.14~)" in depends
    assert "emulator" not in depends


def assert_emulator_is_apart(plug_in, emulator):
    """Takes the lists of the two packages' files."""
    assert "transports.so" in plug_in and "mlx4sim" not in plug_in
    assert "bin/mlx4sim" in emulator and "transports.so" not in emulator
    assert not re.search(r"\.la$", plug_in + emulator, re.MULTILINE)


@pytest.mark.full
def test_emulator_is_a_debian_package_of_its_own(debian_packages):
    assert_emulator_is_apart(*(run(["dpkg-deb", "--contents", package]).stdout
                               for package in debian_packages))


@pytest.mark.full
@pytest.mark.parametrize("system, profile", [("environment-modules", "modules"), ("lmod", "lmod")])
def test_after_dpkg_the_module_loads_by_its_name(public, debian_packages, system, profile):
    """The packages go into an overlay that only this test sees, and that ends with it."""
    require_namespaces()
    install = f"""
        layers=$(mktemp -d -p {public}) && mount -t tmpfs tmpfs $layers || exit
        for top in usr etc var; do
            mkdir $layers/$top $layers/$top.work && mount -t overlay overlay /$top \\
                -o lowerdir=/$top,upperdir=$layers/$top,workdir=$layers/$top.work || exit
        done
        (export PATH=$PATH:/usr/sbin:/sbin DEBIAN_FRONTEND=noninteractive
         apt-get -qq install --no-install-recommends {system} &&
         dpkg --path-include='/usr/share/*' -i {" ".join(debian_packages)}
        ) >$layers/log 2>&1 && exec "$@"
        cat $layers/log; exit 1"""
    run_examples(public, "/usr/share/uct-mlx4",
                 f". /etc/profile.d/{profile}.sh; module load uct-mlx4 && {check_extras('/usr')}",
                 inside=["unshare", "--mount", "sh", "-c", install, "sh"])


@pytest.mark.full
def test_rpm(public):
    """Built without RPM's check of dependencies, which knows nothing of Debian's packages."""
    top = public / "rpm"
    database = ["--dbpath", top / "db"]
    run(["rpmbuild", "-tb", "--nodeps", *database, "--define", f"_topdir {top}", make_tarball()],
        env=QUICK_BUILD, timeout=BUILD_TIMEOUT)
    [package] = top.glob("RPMS/*/uct-mlx4-[0-9]*.rpm")
    requires = run(["rpm", *database, "-qp", "--requires", package]).stdout
    assert {"ucx >= 1.13", "ucx < 1.14"} <= set(requires.splitlines())
    [emulator] = top.glob("RPMS/*/uct-mlx4-emulator-[0-9]*.rpm")
    assert_emulator_is_apart(*(run(["rpm", *database, "-qpl", each]).stdout
                               for each in (package, emulator)))
    for each in (package, emulator):
        run(["sh", "-c", f"rpm2cpio {each} | cpio -id"], cwd=top)
    module = next((top / "usr/share/modulefiles/uct-mlx4").iterdir())
    module.write_text(module.read_text().replace("/usr/", f"{top}/usr/"))
    run_examples(public, top / "usr/share/uct-mlx4",
                 f". {start_up_file('modules')} && module use {top}/usr/share/modulefiles && "
                 f"module load uct-mlx4 && {check_extras(top / 'usr')}")


@pytest.mark.full
def test_distcheck():
    run(["make", "-s", f"-j{os.cpu_count()}", "-C", BUILD, "distcheck",
         "PYTEST_FLAGS=-k test_example"], env=QUICK_BUILD, timeout=2 * BUILD_TIMEOUT)


def test_recipes_name_the_current_version():
    recipes = SOURCE / "contrib/packaging"
    assert f"uct-mlx4 ({VERSION})" in (recipes / "debian/changelog").read_text()
    assert f"Version:        {VERSION}\n" in (recipes / "uct-mlx4.spec").read_text()
    assert f'version("{VERSION}")' in (recipes / "spack/package.py").read_text()
    assert f"version = '{VERSION}'" in next(recipes.glob("*.eb")).read_text()


@pytest.mark.parametrize("option, phrase", [("--with-ucx", "no UCX in"),
                                            ("PKG_CONFIG_LIBDIR", "nlohmann-json3-dev")])
@pytest.mark.ci
def test_configure_names_what_is_missing(tmp_path, option, phrase):
    result = run([SOURCE / "configure", f"{option}={tmp_path}"], cwd=tmp_path, check=False)
    assert result.returncode != 0 and phrase in result.stderr
