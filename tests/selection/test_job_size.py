# SPDX-License-Identifier: BSD-3-Clause
"""RC for small jobs and XRC for large ones, and what XRC's ranks share under a real launcher."""

import pytest
from harness.jobs import XRC, assert_quiet, run_checks
from harness.stack import DEBIAN

RANKS = 4


@pytest.mark.parametrize("limit, chosen, other", [(RANKS, "rc_wqes", "xrc_wqes"),
                                                  (RANKS - 1, "xrc_wqes", "rc_wqes")])
def test_max_num_eps_is_the_switch_and_both_sides_have_device_atomics(limit, chosen, other):
    # Shared memory is left out only because the emulated nodes are one host.
    env = {"UCX_TLS": "^sm,tcp", "UCX_RC_MLX4_MAX_NUM_EPS": limit,
           "UCX_RC_VERBS_MAX_NUM_EPS": limit}
    result = DEBIAN.launch(RANKS, [DEBIAN.compile("contrib/examples/shmem_counter.c")],
                           launcher="oshrun", env=env, sim=["--ranks-per-node", 2])
    assert_quiet(result)
    assert "each exactly once" in result.stdout
    self_tests = 10 * RANKS
    assert result.total[other] <= self_tests < result.total["atomics"] <= result.total[chosen]


@pytest.mark.parametrize("program, workers, loopbacks",
                         [("mpi_collectives", 1, 0), ("shmem_rma", 2, 1)])
def test_ranks_of_a_node_share_the_launchers_domain(program, workers, loopbacks):
    """An atomic that comes before its endpoint is connected runs on the target's loopback QP."""
    nodes = RANKS // XRC.ranks_per_node
    result = run_checks(XRC, program, ranks=RANKS)
    for node in result.stats["nodes"][:nodes]:
        assert node["peak_qps"] <= XRC.ranks_per_node * workers * (2 * nodes + 1 + loopbacks)
