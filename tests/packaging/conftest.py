# SPDX-License-Identifier: BSD-3-Clause
"""One installation from the release tarball, for all the tests here."""

import os
import shutil
import tarfile
import tempfile
from pathlib import Path

import pytest
from harness import run
from harness.installing import make_tarball
from harness.stack import QUICK_BUILD, make


@pytest.fixture(scope="session")
def public():
    """A folder outside the checkout that any user can read, unlike pytest's own."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)


@pytest.fixture(scope="session")
def from_tarball(public):
    with tarfile.open(make_tarball()) as tarball:
        tarball.extractall(public / "unpacked")
    [tree] = (public / "unpacked").iterdir()
    run(["./configure", f"--prefix={public}/tarball"], cwd=tree, env=QUICK_BUILD)
    make(tree, "install")
    shutil.rmtree(tree)
    return public / "tarball/share/uct-mlx4"
