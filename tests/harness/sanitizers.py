# SPDX-License-Identifier: BSD-3-Clause
"""Build trees with sanitizers, and the environment that their programs run in."""

import functools
from pathlib import Path

from .process import BUILD, SOURCE
from .stack import make

ENVIRONMENT = {
    "UCX_HANDLE_ERRORS": "none",
    "UBSAN_OPTIONS": "print_stacktrace=1",
    "TSAN_OPTIONS": f"halt_on_error=1 suppressions={SOURCE}/tests/sanitizers/tsan.supp",
}
# UCX's memory hooks run in a thread that is ending, after TSan has forgotten it.
FOR_THREADS = {"UCX_MEM_EVENTS": "n"}


@functools.cache
def build_with(sanitizers: str, *targets: str) -> Path:
    tree = BUILD / sanitizers.split(",")[0]
    make(tree, *targets, configure=[
        f"CXXFLAGS=-O1 -g1 -fsanitize={sanitizers} -fno-sanitize-recover=all"])
    return tree
