# SPDX-License-Identifier: BSD-3-Clause
"""The transports on Linux's Soft-RoCE, an RDMA implementation that we did not write."""

import json

import pytest
from harness import traffic
from harness.jobs import RC, UD, assert_quiet
from harness.soft_roce import (ADDRESSES, FOR_STOCK_UD, assert_crossed_link, run_job_on_soft_roce,
                               run_on_soft_roce)
from harness.stack import DEBIAN

ci, full = pytest.mark.ci, pytest.mark.full
VERBS = {"UCX_MLX4_ENGINE": "verbs"}
CLEAN, LOSSY, FAULTY = "loss=0", "loss=0.5%", "loss=0.2%,duplicate=0.2%,reorder=0.2%"
# Soft-RoCE resends a lost last packet only after the time-out, which by default is a second. With
# the default of 7 retries it would never give up.
QUICK_RESENDS = {"UCX_RC_TIMEOUT": "130ms", "UCX_RC_RETRY_COUNT": 6,
                 "UCX_WARN_UNUSED_ENV_VARS": "n"}
# See tests/jobs/test_shmem.py.
ARGUMENTS = {"shmem_atomics": ["cswap32", "bits32", "bits64"]}
# The guest's files end with it, so a process's report is printed as one line.
REPORTING = 'reporting() { d=$(mktemp -d); UCX_MLX4_REPORT=$d "$@" && echo $(cat $d/*.json); }; '


def run_job(transport, source, faults, env=None, cpus=2, wrapper=()):
    name = source.split("/")[-1].split(".")[0]
    result = run_job_on_soft_roce(
        transport.tls, [*wrapper, DEBIAN.compile(source), *ARGUMENTS.get(name, [])], faults=faults,
        cpus=cpus, launcher="oshrun" if name.startswith("shmem") else "mpirun",
        env={**VERBS, **QUICK_RESENDS, **(env or {})})
    assert "all checks passed" in result.stdout or "; 0 bytes wrong" in result.stdout, str(result)
    assert (result.total["dropped"] > 0) == (faults != CLEAN), result.stats
    return result


def reported(result, figure):
    """Of rc_mlx4, for each process."""
    return [each[figure] for line in result.stdout.splitlines() if line.startswith("{")
            for each in json.loads(line)["interfaces"] if each["transport"] == RC.name]


@ci
def test_a_short_job_with_loss():
    run_job(RC, "tests/verbs/mpi_burst.cpp", LOSSY, cpus=1)


@full
@pytest.mark.parametrize("transport, program, faults", [
    (RC, "contrib/examples/mpi_ring.c", CLEAN), (RC, "contrib/examples/mpi_ring.c", FAULTY),
    (UD, "contrib/examples/mpi_ring.c", CLEAN), (UD, "contrib/examples/mpi_ring.c", FAULTY),
    (RC, "tests/jobs/mpi_threads.cpp", FAULTY),
    (RC, "tests/jobs/shmem_rma.cpp", CLEAN), (RC, "tests/jobs/shmem_atomics.cpp", FAULTY),
    (UD, "tests/jobs/shmem_atomics.cpp", FAULTY)], ids=lambda value: str(value).split("/")[-1])
def test_checked_jobs(transport, program, faults):
    run_job(transport, program, faults)


@full
@pytest.mark.parametrize("rings, faults", [("auto", CLEAN), (4, CLEAN), (4, FAULTY)])
def test_eager_rings_are_used_only_when_asked_for(rings, faults):
    result = run_job(RC, "tests/verbs/mpi_burst.cpp", faults, env={"UCX_MLX4_EAGER_RINGS": rings},
                     wrapper=["sh", "-c", REPORTING + 'reporting "$0"'])
    in_rings = reported(result, "ring_messages")
    assert len(in_rings) == 2 and all((count > 100) == (rings != "auto") for count in in_rings), \
        str(result)


@full
@pytest.mark.parametrize("transport, seed, mode, faults", [
    (RC, 1, "threads", CLEAN), (RC, 2, "threads", FAULTY), (RC, 3, "kills", FAULTY),
    (UD, 4, "threads", FAULTY)], ids=str)
def test_random_traffic_between_real_threads(transport, seed, mode, faults):
    seconds, patience = 10, 120
    result = run_on_soft_roce(
        [DEBIAN.compile(traffic.SOURCE), seed, seconds, patience, "soft-roce",
         *traffic.options_for(transport, mode, VERBS)], faults=faults, cpus=2,
        env={**VERBS, **QUICK_RESENDS, "UCX_TLS": transport.tls, "UCX_MLX4_EAGER_RINGS": 4,
             "UCX_KEEPALIVE_INTERVAL": "1s"})
    traffic.counts_of(result, mode)
    assert_crossed_link(result)


@full
@pytest.mark.parametrize("faults", [CLEAN, FAULTY])
def test_clients_and_a_server_meet_through_rdmacm_and_then_use_our_transport(faults):
    script = f"""{REPORTING} export UCX_NET_DEVICES=rxe1:1
                 reporting "$0" server {ADDRESSES[1]} 2 &
                 until /usr/bin/rdma resource show cm_id | grep -q LISTEN; do sleep 0.2; done
                 export UCX_NET_DEVICES=rxe0:1 UCX_RDMA_CM_SOURCE_ADDRESS={ADDRESSES[0]}
                 for client in 1 2; do reporting "$0" client {ADDRESSES[1]}; done; wait $!"""
    result = run_on_soft_roce(
        ["sh", "-ec", script, DEBIAN.compile("tests/verbs/ucp_client_server.cpp")], faults=faults,
        cpus=2, env={**VERBS, **QUICK_RESENDS, **FOR_STOCK_UD, "UCX_TLS": "rc",
                     "UCX_SOCKADDR_TLS_PRIORITY": "rdmacm"})
    assert_quiet(result)
    assert result.stdout.count("all checks passed") == 3, str(result)
    assert_crossed_link(result)
    received = reported(result, "messages_received")
    assert len(received) == 3 and min(received) > 40, str(result)
