# SPDX-License-Identifier: BSD-3-Clause
"""The seed that CI derives from the commit."""

import shutil

import pytest
from harness import run
from harness.seeds import seed_of_tree


def commit_in(tree):
    run(["git", "-C", tree, "-c", "user.name=test", "-c", "user.email=test@localhost", "commit",
         "--quiet", "--allow-empty", "--message=empty"])


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
def test_it_follows_the_commit_and_in_a_tarball_the_release(tmp_path):
    tarball = tmp_path / "unpacked"
    tarball.mkdir()
    (tarball / "CHANGELOG.md").write_text("one release")
    run(["git", "init", "--quiet", tmp_path])
    commit_in(tmp_path)
    of_commit, of_release = seed_of_tree(tmp_path), seed_of_tree(tarball)
    assert seed_of_tree(tmp_path) == of_commit
    commit_in(tmp_path)
    assert seed_of_tree(tmp_path) != of_commit
    assert seed_of_tree(tarball) == of_release, "the repository around it must not count"
    (tarball / "CHANGELOG.md").write_text("the next")
    assert seed_of_tree(tarball) != of_release
