# SPDX-License-Identifier: BSD-3-Clause
"""What a release says of itself, and what it installs."""

import os
import re
import shutil

import pytest
from harness import BUILD, SOURCE, run, run_sim
from harness.process import VERSION
from harness.stack import make, sourcing

COMMANDS = ["mlx4sim", "run-osu", "uct-mlx4-compare", "uct-mlx4-doctor"]
COMMIT_SH = SOURCE / "tools/release/commit.sh"
ADDRESS = "https://example.org/report?card=cx3&x=%20"


def release_of(command):
    return run([command, "--version"]).stdout.rstrip().split(" ", 1)[1]


@pytest.mark.parametrize("command", COMMANDS)
def test_version_names_the_commit(command):
    assert release_of(BUILD / command) == (BUILD / "release.txt").read_text().rstrip()
    assert re.fullmatch(rf"{VERSION} \(commit [0-9a-f]{{12,}}(, modified)?\)",
                        release_of(BUILD / command))


def test_commit_is_that_of_the_checkout_or_the_tarball_and_never_a_neighbours(tmp_path):
    git = ["git", "-C", tmp_path, "-c", "user.name=n", "-c", "user.email=n@example.org"]
    (tmp_path / "file").touch()
    (tmp_path / "unpacked").mkdir()
    for arguments in (["init"], ["add", "file"], ["commit", "-m", "First"]):
        run([*git, *arguments])
    commit = run([*git, "rev-parse", "HEAD"]).stdout[:12]
    assert run([COMMIT_SH, tmp_path]).stdout == f"{commit}\n"
    (tmp_path / "file").write_text("changed")
    assert run([COMMIT_SH, tmp_path]).stdout == f"{commit}, modified\n"
    assert run([COMMIT_SH, tmp_path / "unpacked"], check=False).returncode != 0
    (tmp_path / "unpacked/.tarball-commit").write_text("0123456789ab\n")
    assert run([COMMIT_SH, tmp_path / "unpacked"]).stdout == "0123456789ab\n"


@pytest.mark.ci
def test_new_commit_recompiles_only_the_file_that_names_it():
    make(BUILD, "all")
    (BUILD / "release.txt").write_text("that of an earlier commit\n")
    made = run(["make", "-C", BUILD], env={"MAKEFLAGS": ""}, timeout=300).stdout
    compiled = re.findall(r"^ +(?:CC|CXX) +(\S+)$", made, re.MULTILINE)
    assert compiled and all(name.endswith("release.o") for name in compiled)
    assert "transports" not in made
    assert "CXX" not in run(["make", "-C", BUILD], env={"MAKEFLAGS": ""}).stdout


@pytest.mark.parametrize("command", COMMANDS)
def test_manual_page_has_every_option_of_the_command(command):
    page = (SOURCE / f"docs/{command}.1").read_text().replace("\\-", "-")
    options = set(re.findall(r"--[a-z][a-z-]+", run([BUILD / command, "--help"]).stdout))
    assert len(options) > 3 and options - set(re.findall(r"--[a-z][a-z-]+", page)) <= {"--help"}


def test_no_address_for_reports_is_invented():
    assert "Send" not in run([BUILD / "uct-mlx4-doctor", "--help"]).stdout


@pytest.mark.ci
@pytest.mark.parametrize("option", ["--with-report-address", '--with-report-address=a"b'])
def test_configure_refuses_what_is_no_address(tmp_path, option):
    result = run([SOURCE / "configure", option], cwd=tmp_path, check=False)
    assert result.returncode != 0 and "needs a mail address or a URL" in result.stderr


def files_in(prefix):
    return [path for path in prefix.rglob("*") if not path.is_dir()]


@pytest.mark.full
def test_tarball_installs_commands_that_name_its_commit_and_have_pages(from_tarball):
    prefix = from_tarball.parents[1]
    commit = run([COMMIT_SH, SOURCE]).stdout.strip()
    assert sorted(os.listdir(prefix / "bin")) == COMMANDS
    for command in COMMANDS:
        assert release_of(prefix / "bin" / command) == f"{VERSION} (commit {commit})"
        assert (prefix / f"share/man/man1/{command}.1").exists()
    assert [path for path in files_in(prefix) if path.suffix in (".la", ".pyc")] == []


@pytest.mark.full
def test_site_can_leave_out_the_emulator_and_name_an_address(tmp_path):
    tree, prefix = tmp_path / "build", tmp_path / "prefix"
    make(tree, "install", configure=[f"--prefix={prefix}", "--disable-emulator",
                                     f"--with-report-address={ADDRESS}"])
    assert list(tree.glob("*sim*.o")) == list(prefix.rglob("*mlx4sim*")) == []
    assert ADDRESS in run([prefix / "bin/uct-mlx4-doctor", "--help"]).stdout
    env_sh = prefix / "share/uct-mlx4/env.sh"
    said = run_sim(sourcing(env_sh, ["uct-mlx4-doctor", "--self-test"])).stdout
    assert f"send this output to {ADDRESS}" in said and "uct-mlx4 is working" in said
    if shutil.which("mlx4sim") is None:
        assert "uct-mlx4-emulator" in run(sourcing(env_sh, ["run-osu", "."]), check=False).stderr
    make(tree, "uninstall")
    assert files_in(prefix) == []
