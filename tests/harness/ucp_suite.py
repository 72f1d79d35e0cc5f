# SPDX-License-Identifier: BSD-3-Clause
"""Builds UCX's own UCP tests, unedited. tests/ucp_suite/our_transports.cpp points them at ours.

    PYTHONPATH=tests python3 -m harness.ucp_suite    # builds, and prints the binary's path
"""

import functools
import os
import shutil
from pathlib import Path

from .process import SOURCE, run
from .ucx_source import CACHE, build_definitions, ucx_source

BUILD_TIMEOUT = 1200


@functools.cache
def ucp_gtest() -> Path:
    """The test binary, built on first use. It finds the plug-in through the loader."""
    folder = CACHE / "ucp-suite"
    folder.mkdir(parents=True, exist_ok=True)
    ours = {name: (SOURCE / "tests/ucp_suite" / name).read_text()
            for name in ("suite.mk", "our_transports.cpp")}
    for name, text in {**ours, "config.h": build_definitions(Path("ucx_info"))}.items():
        if not (folder / name).exists() or (folder / name).read_text() != text:
            (folder / name).write_text(text)  # only then, so that make can go by its time
    compiler = ["CXX=ccache g++"] if shutil.which("ccache") else []
    run(["make", "-s", f"-j{os.cpu_count()}", "-f", "suite.mk",
         f"UCX_SOURCE={ucx_source('bookworm')}", *compiler], cwd=folder, timeout=BUILD_TIMEOUT)
    return folder / "ucp_gtest"


if __name__ == "__main__":
    print(ucp_gtest())
