# SPDX-License-Identifier: BSD-3-Clause
"""Random operations and faults on each transport, against a reference model."""

import pytest

from harness import gtest_cases
from harness.seeds import commit_seed

BINARY = "tests/model/model_test"

test_few_seeds = gtest_cases(BINARY, sim=["--stepped"])
test_seeds_from_the_commit = pytest.mark.ci(
    gtest_cases(BINARY, sim=["--stepped"], filter="model.holds/*", timeout=400,
                env={"MODEL_SEED": commit_seed(), "MODEL_SEEDS": 8}))
test_many_seeds = pytest.mark.full(
    gtest_cases(BINARY, sim=["--stepped"], filter="model.holds/*", timeout=400,
                env={"MODEL_SEED": 100, "MODEL_SEEDS": 80}))
