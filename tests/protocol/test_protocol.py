# SPDX-License-Identifier: BSD-3-Clause
"""Both ends of each protocol, driven with no adapter."""

from harness import gtest_cases

test_protocol = gtest_cases("tests/protocol/protocol_test")
