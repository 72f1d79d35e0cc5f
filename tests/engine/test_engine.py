# SPDX-License-Identifier: BSD-3-Clause
# Runs the engine's GoogleTest cases, with doorbells and BlueFlame trapped.

from harness import gtest_cases

test_engine = gtest_cases("tests/engine/engine_test", sim=[])
