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
# Soft-RoCE resends a lost last packet only after the time-out, which by default is a second.
QUICK_RESENDS = {"UCX_RC_TIMEOUT": "130ms"}
# See tests/jobs/test_shmem.py.
ARGUMENTS = {"shmem_atomics": ["cswap32", "bits32", "bits64"]}


def run_job(transport, source, faults, env=None, cpus=2):
    name = source.split("/")[-1].split(".")[0]
    result = run_job_on_soft_roce(
        transport.tls, [DEBIAN.compile(source), *ARGUMENTS.get(name, [])], faults=faults, cpus=cpus,
        launcher="oshrun" if name.startswith("shmem") else "mpirun",
        env={**VERBS, **QUICK_RESENDS, **(env or {})})
    assert "all checks passed" in result.stdout or "; 0 bytes wrong" in result.stdout, str(result)
    assert (result.total["dropped"] > 0) == (faults != CLEAN), result.stats
    return result


def reported(folder, transport, figure):
    return [each[figure] for file in folder.glob("*.json")
            for each in json.loads(file.read_text())["interfaces"]
            if each["transport"] == transport.name]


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
def test_eager_rings_are_used_only_when_asked_for(tmp_path, rings, faults):
    run_job(RC, "tests/verbs/mpi_burst.cpp", faults,
            env={"UCX_MLX4_EAGER_RINGS": rings, "UCX_MLX4_REPORT": tmp_path})
    in_rings = reported(tmp_path, RC, "ring_messages")
    assert len(in_rings) == 2 and all((count > 100) == (rings != "auto") for count in in_rings)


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
             "UCX_KEEPALIVE_INTERVAL": "1s", "UCX_WARN_UNUSED_ENV_VARS": "n"})
    traffic.counts_of(result, mode)
    assert_crossed_link(result)


@full
@pytest.mark.parametrize("faults", [CLEAN, FAULTY])
def test_clients_and_a_server_meet_through_rdmacm_and_then_use_our_transport(tmp_path, faults):
    script = f"""UCX_NET_DEVICES=rxe1:1 "$0" server {ADDRESSES[1]} 2 &
                 until /usr/bin/rdma resource show cm_id | grep -q LISTEN; do sleep 0.2; done
                 export UCX_NET_DEVICES=rxe0:1 UCX_RDMA_CM_SOURCE_ADDRESS={ADDRESSES[0]}
                 "$0" client {ADDRESSES[1]}; "$0" client {ADDRESSES[1]}; wait $!"""
    result = run_on_soft_roce(
        ["sh", "-ec", script, DEBIAN.compile("tests/verbs/ucp_client_server.cpp")], faults=faults,
        cpus=2, env={**VERBS, **QUICK_RESENDS, "UCX_SOCKADDR_TLS_PRIORITY": "rdmacm",
                     **FOR_STOCK_UD, "UCX_TLS": "rc", "UCX_MLX4_REPORT": tmp_path})
    assert_quiet(result)
    assert result.stdout.count("all checks passed") == 3, str(result)
    assert_crossed_link(result)
    received = reported(tmp_path, RC, "messages_received")
    assert len(received) == 3 and min(received) > 40, received
