# SPDX-License-Identifier: BSD-3-Clause
"""The transports through UCT's interface."""

from harness import gtest_cases

BINARY = "tests/uct/uct_test"

test_stepped = gtest_cases(BINARY, sim=["--stepped"], filter="-live*", timeout=400)
test_live = gtest_cases(BINARY, sim=[], filter="live*", timeout=200)
