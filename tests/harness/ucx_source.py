# SPDX-License-Identifier: BSD-3-Clause
"""UCX's source, from Debian's source packages. Nothing of the system's is changed."""

import os
import re
import tempfile
from pathlib import Path

from .process import run

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "uct-mlx4"
DOWNLOAD_TIMEOUT = 600


def _debian_mirror() -> str:
    listing = run(["apt-get", "indextargets", "--format", "$(LABEL) $(REPO_URI)"]).stdout
    mirror = re.search(r"^Debian (\S+)$", listing, re.MULTILINE)
    assert mirror, "apt knows of no Debian mirror: run 'apt-get update'"
    return mirror[1]


def ucx_source(release: str) -> Path:
    """The unpacked source of the UCX in a Debian release, such as "bookworm"."""
    tree = CACHE / f"source-{release}"
    if tree.exists():
        return tree
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        work = Path(folder)
        (work / "lists/partial").mkdir(parents=True)
        (work / "sources.list").write_text(f"deb-src {_debian_mirror()} {release} main\n")
        apt = ["apt-get", "-qq", f"-oDir::Etc::SourceList={work}/sources.list",
               "-oDir::Etc::SourceParts=-", f"-oDir::State::Lists={work}/lists",
               f"-oDir::Cache={work}"]
        run([*apt, "update"], timeout=DOWNLOAD_TIMEOUT)
        run([*apt, "source", "ucx"], cwd=work, timeout=DOWNLOAD_TIMEOUT)
        next(path for path in work.glob("ucx-*") if path.is_dir()).rename(tree)
    return tree


def build_definitions(ucx_info: Path) -> str:
    """A config.h for UCX's private headers that agrees with an installed build."""
    lines = run([ucx_info, "-b"]).stdout.splitlines()
    return "".join(f"{line}\n" for line in lines
                   if line.startswith("#define") and "restrict" not in line)
