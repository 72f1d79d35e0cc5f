# SPDX-License-Identifier: BSD-3-Clause
"""abi/ against UCX's own source, wherever Debian has it."""

import re

import pytest
from harness import SOURCE, run
from harness.stack import DEBIAN, conda_prefix
from harness.ucx_source import build_definitions, ucx_source


def compile_layout_check(source, prefix, folder, assertions):
    """Generated headers come from the installation in `prefix`, and the rest from `source`."""
    definitions = re.sub(r"#define ENABLE_ASSERT .*\n", "",
                         build_definitions(prefix / "bin/ucx_info"))
    (folder / "config.h").write_text(definitions + "#define ENABLE_ASSERT 1\n" * assertions)
    run(["g++", "-std=c++20", "-fsyntax-only", "-fpermissive", "-w", "-DHAVE_CONFIG_H",
         f"-I{folder}", f"-I{SOURCE}", f"-I{source}/src", f"-I{prefix}/include", "-xc++",
         SOURCE / "tests/abi/layout_check.inc"])


@pytest.mark.ci
@pytest.mark.parametrize("assertions", [False, True])
def test_layout_is_that_of_debian_12s_ucx(tmp_path, assertions):
    compile_layout_check(ucx_source("bookworm"), DEBIAN.prefix, tmp_path, assertions)


@pytest.mark.full
@pytest.mark.parametrize("assertions", [False, True])
def test_layout_is_that_of_debian_13s_ucx(tmp_path, assertions):
    compile_layout_check(ucx_source("trixie"), conda_prefix("1.18"), tmp_path, assertions)
