# SPDX-License-Identifier: BSD-3-Clause
# Runs the emulator's GoogleTest cases, each with doorbells trapped, polled or both.

import pytest
from harness import BUILD, gtest_cases, run_sim

BINARY = "tests/sim/sim_test"

test_stepped = gtest_cases(BINARY, sim=["--stepped"], filter="-trapped_*:guest_*")
test_trapped = gtest_cases(BINARY, sim=[],
                           filter="trapped_*:operations.*:ring_rules.*:xrc.*:processes.*")


@pytest.mark.full
@pytest.mark.parametrize("sim", [[], ["--stepped"]], ids=["trapped", "stepped"])
def test_sixteen_nodes_of_sixteen_ranks(sim):
    result = run_sim([BUILD / BINARY, "--gtest_also_run_disabled_tests",
                      "--gtest_filter=*.DISABLED_sixty_five_*"], sim=sim)
    assert result.total["peak_qps"] == result.total["atomics"] == 65536
