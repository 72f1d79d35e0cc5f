# SPDX-License-Identifier: BSD-3-Clause
"""abi/ against the installed UCX."""

import pytest
from harness import gtest_cases, run
from harness.stack import conda_stack, conda_versions, make

test_abi = gtest_cases("tests/abi/abi_test")


@pytest.mark.parametrize("version", conda_versions())
def test_abi_on_other_ucx(version):
    build = conda_stack(version).build
    make(build, "tests/abi/abi_test")
    assert "[  PASSED  ]" in run([build / "tests/abi/abi_test"]).stdout
