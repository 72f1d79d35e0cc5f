# SPDX-License-Identifier: BSD-3-Clause
"""Checked jobs on the verbs engine: on InfiniHost's two models, and beside the native engine."""

import json

import pytest
from harness.jobs import RC, UD, run_checks, run_over
from harness.stack import DEBIAN, NEWEST, stack_of
from harness.traffic import run_traffic

ci, full = pytest.mark.ci, pytest.mark.full
VERBS = {"UCX_MLX4_ENGINE": "verbs"}
# See tests/jobs/test_shmem.py. As on stock, UCP runs the atomics in software here.
ARGUMENTS = {"mpi_one_sided": ["create", "allocate", "dynamic"],
             "shmem_atomics": ["cswap32", "bits32", "bits64"]}
MORE_PROGRAMS = ["mpi_collectives", "mpi_late_receiver", "mpi_threads", "mpi_one_sided",
                 "shmem_rma", "shmem_atomics"]

infinihosts = pytest.mark.parametrize("model", ["tavor", "arbel"])
transports = pytest.mark.parametrize("transport", [RC, UD], ids=str)


def arguments_of(program):
    return ARGUMENTS.get(program, [])


@infinihosts
@pytest.mark.parametrize("transport", [RC, pytest.param(UD, marks=ci)], ids=str)
def test_open_mpi_needs_nothing_but_the_setting(model, transport):
    run_checks(transport, "mpi_p2p", ranks=2, env=VERBS, sim=["--set", f"model={model}"])


@infinihosts
def test_ucx_prefers_our_transport_and_it_uses_an_eager_ring(model, tmp_path):
    DEBIAN.launch(2, [DEBIAN.compile("tests/jobs/mpi_p2p.cpp")], sim=["--set", f"model={model}"],
                  env={**VERBS, "UCX_TLS": "^sm,tcp", "UCX_MLX4_REPORT": tmp_path})
    used = [each for file in tmp_path.glob("*.json")
            for each in json.loads(file.read_text())["interfaces"] if each["transport"] == RC.name]
    assert len(used) == 2 and all(each["ring_messages"] > 0 for each in used), used


@infinihosts
@transports
@pytest.mark.parametrize("program", [pytest.param("mpi_p2p", marks=ci),
                                     *(pytest.param(name, marks=full) for name in MORE_PROGRAMS)])
def test_under_jitter(model, transport, program):
    run_checks(transport, program, *arguments_of(program), ranks=3, env=VERBS,
               sim=["--set", f"model={model}", "--jitter", 1])


@pytest.mark.parametrize("model", ["tavor", "arbel", pytest.param("cx3", marks=full)])
@pytest.mark.parametrize("transport, program, version", [
    pytest.param(RC, "mpi_p2p", None, marks=ci), pytest.param(UD, "mpi_p2p", None, marks=full),
    *(pytest.param(RC, name, version, marks=full) for version in (None, NEWEST)
      for name in ("mpi_collectives", "mpi_one_sided", "shmem_rma", "shmem_atomics"))], ids=str)
def test_beside_a_connectx_3_on_the_native_engine(model, transport, program, version):
    stack = stack_of(version)
    only_odd_ranks = '[ $((OMPI_COMM_WORLD_RANK % 2)) = 0 ] || export UCX_MLX4_ENGINE=verbs; ' \
        'exec "$@"'
    command = [*["--mca", "osc", "ucx"] * (program == "mpi_one_sided"), "sh", "-c", only_odd_ranks,
               "sh", stack.compile(f"tests/jobs/{program}.cpp"), *arguments_of(program)]
    result = run_over(transport, 3, command, stack=stack,
                      launcher="oshrun" if program.startswith("shmem") else "mpirun",
                      sim=["--set", f"node1.model={model}", "--jitter", 2])
    assert "all checks passed" in result.stdout, str(result)
    assert result.stats["nodes"][1][transport.counter] > 0


@transports
@pytest.mark.parametrize("model, seed, mode", [
    pytest.param("arbel", 2, "calm", marks=ci), pytest.param("tavor", 5, "kills", marks=ci),
    *(pytest.param(model, seed, mode, marks=full) for model in ("cx3", "tavor", "arbel")
      for seed, mode in [(3, "jitter"), (4, "jitter"), (6, "kills"), (7, "threads")])])
def test_random_traffic(tmp_path, transport, model, seed, mode):
    run_traffic(tmp_path, transport, seed, mode, env=VERBS, sim=["--set", f"model={model}"])
