# SPDX-License-Identifier: BSD-3-Clause
"""The UCT-level tests and the random test, on the verbs engine."""

import pytest
from harness import gtest_cases
from harness.seeds import commit_seed

UCT, MODEL = "tests/verbs/uct_test", "tests/verbs/model_test"
VERBS = {"UCX_MLX4_ENGINE": "verbs"}
ci, full = pytest.mark.ci, pytest.mark.full


def random_test(model, seed, seeds):
    return gtest_cases(MODEL, sim=["--stepped", "--set", f"model={model}"], timeout=400,
                       filter="model.holds/*-*xrc*",
                       env={**VERBS, "MODEL_SEED": seed, "MODEL_SEEDS": seeds})


test_stepped = ci(
    gtest_cases(UCT, sim=["--stepped"], filter="-live*:*xrc*", env=VERBS, timeout=400))
test_live = ci(gtest_cases(UCT, sim=[], filter="live*-*xrc*", env=VERBS, timeout=200))

test_few_seeds = gtest_cases(MODEL, sim=["--stepped"], filter="-*xrc*", env=VERBS)
test_seeds_from_the_commit = ci(random_test("cx3", commit_seed(), 4))
test_many_seeds = full(random_test("cx3", 100, 60))
test_seeds_on_tavor = full(random_test("tavor", 200, 20))
test_seeds_on_arbel = full(random_test("arbel", 300, 20))
