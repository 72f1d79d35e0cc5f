# SPDX-License-Identifier: BSD-3-Clause
"""Builds UCX's own UCT tests. Their copy learns our transports' names and nothing else.

    PYTHONPATH=tests python3 -m harness.ucx_suite    # builds, and prints the binary's path
"""

import functools
import hashlib
import os
import re
import shutil
from pathlib import Path

from .process import SOURCE, run
from .ucx_source import CACHE, build_definitions, ucx_source

MAKEFILE = SOURCE / "tests/ucx_suite/suite.mk"
BUILD_TIMEOUT = 1200

# (file, pattern, replacement). Ours take the places of the mlx5 transports; XRC counts as RC.
RENAMES = [
    ("uct/uct_test.h", r"\b(rc|ud)_mlx5\b", r"\1_mlx4"),
    ("uct/uct_test.h", r"\bdc_mlx5\b", "xrc_mlx4"),
    ("uct/uct_test.cc", r'"ud_mlx5"', '"ud_mlx4"'),
    ("uct/uct_test.cc", r'(\w+)\("rc_mlx5"\)', r'\1("rc_mlx4") || \1("xrc_mlx4")'),
    ("uct/test_flush.cc", r'!= "rc_mlx5"', '!= "rc_mlx4"'),
    ("uct/test_flush.cc", r'!= "dc_mlx5"', '!= "xrc_mlx4"'),
    ("uct/test_peer_failure.cc", r'"RC_RC_IB_', '"RC_VERBS_RC_IB_'),
    ("uct/test_p2p_am.cc", r"(uct_p2p_am_alignment, align_\w+,\s+)",
     r'\1has_transport("xrc_mlx4") || '),  # see ALLOWED_SKIPS
]


def _copy_tests(source: Path, folder: Path) -> None:
    for part in ("common", "uct"):
        shutil.copytree(source / "test/gtest" / part, folder / part, dirs_exist_ok=True)
    for name, pattern, replacement in RENAMES:
        text, count = re.subn(pattern, replacement, (folder / name).read_text())
        assert count > 0, f"{name} no longer has {pattern}"
        (folder / name).write_text(text)
    (folder / "config.h").write_text(build_definitions(Path("ucx_info")))


@functools.cache
def uct_gtest() -> Path:
    """The test binary, built on first use. It finds the plug-in through the loader."""
    recipe = hashlib.sha256(repr(RENAMES).encode() + MAKEFILE.read_bytes()).hexdigest()
    folder = CACHE / f"suite-{recipe[:12]}"
    binary = folder / "uct_gtest"
    if not binary.exists():
        source = ucx_source("bookworm")
        _copy_tests(source, folder)
        compiler = ["CXX=ccache g++"] if shutil.which("ccache") else []
        run(["make", "-s", f"-j{os.cpu_count()}", "-f", MAKEFILE, f"UCX_SOURCE={source}",
             *compiler], cwd=folder, timeout=BUILD_TIMEOUT)
    return binary


if __name__ == "__main__":
    print(uct_gtest())
