# SPDX-License-Identifier: BSD-3-Clause
"""The unit and UCT-level tests again, built with sanitizers, on the ordinary mlx4sim."""

import re

import pytest

from harness import run_sim
from harness.sanitizers import ENVIRONMENT, FOR_THREADS, build_with

pytestmark = pytest.mark.full

ABI, ENGINE = "tests/abi/abi_test", "tests/engine/engine_test"
UCT, MODEL = "tests/uct/uct_test", "tests/model/model_test"
THREADS = "tests/sanitizers/threads_test"


def passes(program, cases, sim, **env):
    result = run_sim([program, "--gtest_brief=1", f"--gtest_filter={cases}"], sim=sim,
                     env={**ENVIRONMENT, "MODEL_SEEDS": 10, **env}, timeout=600)
    return re.search(r"PASSED  \] [1-9]", result.stdout) and "Sanitizer" not in result.stderr


@pytest.mark.parametrize("program, cases, sim", [
    pytest.param(ABI, "*", [], id="abi"),
    pytest.param(ENGINE, "*", [], id="engine"),
    pytest.param(UCT, "-live*", ["--stepped"], id="uct"),
    pytest.param(UCT, "live*", [], id="live"),
    pytest.param(MODEL, "model.holds/*", ["--stepped"], id="model"),
])
def test_address_and_undefined(program, cases, sim):
    assert passes(build_with("address,undefined", ABI, ENGINE, UCT, MODEL) / program, cases, sim)


def test_threads():
    """Stepped, since trapped doorbells take a lock that hides races."""
    assert passes(build_with("thread", THREADS) / THREADS, "*thread*:*sigkill*", ["--stepped"],
                  **FOR_THREADS)
