# SPDX-License-Identifier: BSD-3-Clause
"""Random operations and faults on each transport, against a reference model."""

import pytest

from harness import gtest_cases

BINARY = "tests/model/model_test"

test_few_seeds = gtest_cases(BINARY, sim=["--stepped"])
test_many_seeds = pytest.mark.full(
    gtest_cases(BINARY, sim=["--stepped"], filter="model.holds/*", timeout=400,
                env={"MODEL_SEED": 100, "MODEL_SEEDS": 80}))
