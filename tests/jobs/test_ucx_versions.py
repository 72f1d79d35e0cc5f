# SPDX-License-Identifier: BSD-3-Clause
"""The plug-in inside each UCX that conda-forge has; the newest comes with Open MPI 5."""

import pytest
from harness.jobs import OURS, RC, UD, assert_quiet, run_checks
from harness.perftest import run_perftest
from harness.stack import NEWEST, conda_stack, conda_versions

ITERATIONS = 200
ours = pytest.mark.parametrize("transport", OURS, ids=str)


@ours
@pytest.mark.parametrize("test", ["tag_lat", "tag_bw -s 200000", "ucp_put_bw", "ucp_fadd"])
@pytest.mark.parametrize("version", conda_versions())
def test_ucp_runs_over_the_transport(version, transport, test):
    result = run_perftest(conda_stack(version), transport, test.split(), ITERATIONS)
    assert_quiet(result)
    assert result.total[transport.counter] >= ITERATIONS
    if test == "ucp_fadd":
        assert (result.total["atomics"] >= ITERATIONS) == (transport is not UD)


@pytest.mark.ci
@ours
@pytest.mark.parametrize("program", ["mpi_p2p", "mpi_collectives", "mpi_late_receiver",
                                     "mpi_one_sided create allocate dynamic", "shmem_rma",
                                     "shmem_atomics"])
def test_open_mpi_5(transport, program):
    run_checks(transport, *program.split(), stack=conda_stack(NEWEST))


@pytest.mark.ci
def test_no_stale_registration_on_open_mpi_5():
    run_checks(RC, "mpi_p2p", ranks=2, stack=conda_stack(NEWEST),
               sim=["--set", "stale_pages=violation"])


@pytest.mark.ci
def test_atomics_complete_while_the_target_sleeps_on_open_mpi_5():
    run_checks(RC, "shmem_sleeping_target", ranks=3, stack=conda_stack(NEWEST))
