# SPDX-License-Identifier: BSD-3-Clause
"""What the tests of packages and of Slurm share."""

import os
from pathlib import Path

import pytest

from .process import BUILD, run
from .stack import make


def make_tarball() -> Path:
    make(BUILD, "dist")
    return max(BUILD.glob("uct-mlx4-*.tar.gz"), key=os.path.getmtime)


def require_namespaces() -> None:
    if run(["unshare", "--mount", "--net", "true"], check=False).returncode != 0:
        pytest.skip("this needs mount and network namespaces of its own, which takes root")
