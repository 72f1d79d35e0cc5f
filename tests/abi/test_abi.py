# SPDX-License-Identifier: BSD-3-Clause
"""abi/ against the installed UCX."""

from harness import gtest_cases

test_abi = gtest_cases("tests/abi/abi_test")
