# SPDX-License-Identifier: BSD-3-Clause
"""rdma-core's own tests, those that an mlx4 adapter can run."""

import gzip
import re
import sys
from collections import Counter
from pathlib import Path

from .process import Command, Result, run

SHIPPED = Path("usr/share/doc/rdma-core/tests")
MODULES = [f"test_{name}" for name in (
    "addr", "atomic", "cq", "cq_events", "cqex", "device", "fork", "mr", "pd", "qp")]


def command(folder: Path) -> Command:
    """Debian ships the tests as documentation: compressed, and left out of slim images."""
    source = "/" / SHIPPED
    if not (source / "run_tests.py").exists():
        run(["apt-get", "download", "python3-pyverbs"], cwd=folder)
        run(["dpkg-deb", "-x", next(folder.glob("*.deb")), folder])
        source = folder / SHIPPED
    (folder / "tests").mkdir()
    for file in source.glob("*.py*"):
        content = gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
        (folder / "tests" / file.name.removesuffix(".gz")).write_bytes(content)
    return [sys.executable, folder / "tests" / "run_tests.py", "-v", *MODULES]


def _kind_of_skip(reason: str) -> str:
    for kind, pattern in [("device memory", "Device memory"), ("dma-buf", "dma-?buf|/dev/dri"),
                          ("link layer", "skip RoCE test|All gid indices populated"),
                          ("raw", "RAW QP")]:
        if re.search(pattern, reason):
            return kind
    return reason


def check(result: Result, *, ethernet: bool, root: bool) -> None:
    """All have run, and only those were skipped that the adapter gives a reason for."""
    skips = Counter(map(_kind_of_skip, re.findall(r"skipped ['\"](.*)", result.stderr)))
    assert "Ran 103 tests" in result.stderr, str(result)
    assert skips == Counter({"device memory": 14, "dma-buf": 10, "link layer": 0 if ethernet else 2,
                             "raw": 0 if ethernet and root else 5}), skips
