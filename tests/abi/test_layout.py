# SPDX-License-Identifier: BSD-3-Clause
"""abi/ against UCX's own source, wherever Debian has it, and against conda-forge's binaries."""

import re

import pytest
from harness import SOURCE, run
from harness.stack import CONDA_VERSIONS, DEBIAN, conda_prefix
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
    """A mirror that serves Debian 12 need not have this source. The next test needs none."""
    try:
        source = ucx_source("trixie")
    except AssertionError as failure:
        if not re.search(r"404 +Not Found|does not have a Release file", str(failure)):
            raise
        pytest.skip("this Debian mirror does not have Debian 13's source package of UCX")
    compile_layout_check(source, conda_prefix("1.18"), tmp_path, assertions)


# How the size of each of our types must compare with that of UCX's.
SIZES = [("raw::md", "==", "uct_md_t"), ("raw::md_ops", "==", "uct_md_ops_t"),
         ("md_config", "==", "uct_md_config_t"), ("raw::iface_config", "==", "uct_iface_config_t"),
         ("raw::am_handler", "==", "uct_am_handler_t"),
         ("raw::base_iface", ">=", "uct_base_iface_t")]


@pytest.mark.full
@pytest.mark.parametrize("version", CONDA_VERSIONS)
def test_sizes_are_those_that_conda_forges_ucx_reports(tmp_path, version):
    prefix = conda_prefix(version)
    theirs = dict(re.findall(r"sizeof\((\w+)\) = \.+ (\d+)",
                             run([prefix / "bin/ucx_info", "-y"]).stdout))
    (tmp_path / "sizes.cpp").write_text(
        '#include "abi/config.h"\n#include "abi/raw_iface.h"\n#include "abi/raw_md.h"\n' +
        "".join(f"static_assert(sizeof(mlx4::abi::{ours}) {relation} {theirs[name]});\n"
                for ours, relation, name in SIZES))
    run(["g++", "-std=c++20", "-fsyntax-only", f"-I{SOURCE}", "-isystem", prefix / "include",
         tmp_path / "sizes.cpp"])
