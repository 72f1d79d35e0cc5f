# SPDX-License-Identifier: BSD-3-Clause
"""A seed that changes with each commit, so that CI's random tests keep meeting new cases."""

import functools
import hashlib
import os
import shutil
from pathlib import Path

from .process import SOURCE, run

FIRST, COUNT = 10**6, 10**9  # above the fixed seeds


def seed_of_tree(tree: Path) -> int:
    """From the commit. A tarball has none, and gets a seed that is fixed for its release."""
    # Without its own .git, git would answer for whichever repository the tree was unpacked in.
    has_git = (tree / ".git").exists() and shutil.which("git")
    head = run(["git", "-C", tree, "rev-parse", "HEAD"], check=False) if has_git else None
    name = head.stdout.encode() if head and head.returncode == 0 \
        else (tree / "CHANGELOG.md").read_bytes()
    return FIRST + int(hashlib.sha256(name).hexdigest(), 16) % COUNT


@functools.cache
def commit_seed() -> int:
    """COMMIT_SEED in the environment replays the seed that an earlier run has printed."""
    given = os.environ.get("COMMIT_SEED", "").strip()
    if given and not given.isdigit():
        raise ValueError(f"COMMIT_SEED is '{given}', but must be a whole number")
    return int(given) if given else seed_of_tree(SOURCE)
