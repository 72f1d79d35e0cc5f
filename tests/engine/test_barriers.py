# SPDX-License-Identifier: BSD-3-Clause
"""The engine compiles for the other CPUs, with their barriers in it. Nothing here runs it."""

import pytest
from harness import BUILD, SOURCE, run

pytestmark = pytest.mark.ci


@pytest.mark.parametrize("target, barriers", [
    ("aarch64-linux-gnu", ["dmb\toshst", "dmb\toshld", "dsb\tst"]),
    ("powerpc64le-linux-gnu", ["\tsync", "\tlwsync"])])
def test_engine_compiles_with_the_barriers_of(target, barriers):
    assembly = run(["clang++", f"--target={target}", "-std=c++20", "-O1", "-Wall", "-Wextra",
                    "-Werror", f"-I{SOURCE}", "-idirafter/usr/include", "-S", "-o-",
                    BUILD / "engine_unit.cpp"]).stdout
    assert [barrier for barrier in barriers if barrier not in assembly] == []
