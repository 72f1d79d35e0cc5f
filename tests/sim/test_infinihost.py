# SPDX-License-Identifier: BSD-3-Clause
"""rdma-core's programs, perftest and stock UCX on InfiniHost's two models.

test_verbs.py runs the GoogleTest cases of these models, with the others.
"""

import re

import pytest
from harness import BUILD, pyverbs, run, run_sim, sim_settings
from harness.jobs import STOCK_RC, STOCK_UD, run_checks
from harness.perftest import run_pair
from harness.process import MLX4SIM
from harness.stack import DEBIAN, NEWEST, conda_stack

ci, full = pytest.mark.ci, pytest.mark.full
both_models = pytest.mark.parametrize("model", ["tavor", "arbel"])

# Left alone, Open MPI takes UCX only for newer cards.
OVER_UCX = {"OMPI_MCA_pml": "ucx", "OMPI_MCA_opal_common_ucx_tls": "any",
            "OMPI_MCA_opal_common_ucx_devices": "any"}
JITTER = ["--jitter", "1"]


def counts(result, counter):
    return [node[counter] for node in result.stats["nodes"]]


@both_models
@pytest.mark.parametrize("command, counter, sim", [
    ("ibv_rc_pingpong -c -e", "rc_wqes", JITTER),
    ("ibv_ud_pingpong -c", "ud_wqes", []),
    ("ibv_srq_pingpong -c -q 4", "rc_wqes", ["--set", "node1.model=cx3"]),
    pytest.param("ibv_rc_pingpong -c -e", "rc_wqes", ["--stepped"], marks=ci),
    pytest.param("ibv_uc_pingpong -c", "uc_wqes", [], marks=ci),
    pytest.param("ibv_ud_pingpong -c -g 0", "ud_wqes", ["--set", "node0.model=cx3"], marks=full),
    pytest.param("ibv_srq_pingpong -c -e -q 4", "rc_wqes", JITTER, marks=full),
])
def test_pingpong(model, command, counter, sim):
    result = run_pair(f"{command} -n 50", ["--set", f"model={model}", *sim])
    assert "invalid data" not in result.output
    assert [count >= 50 for count in counts(result, counter)] == [True, True]


@both_models
@pytest.mark.parametrize("command, counter, sim", [
    ("ib_write_bw -l 10", "rc_wqes", JITTER),
    pytest.param("ib_send_bw", "rc_wqes", ["--set", "node1.model=cx3"], marks=ci),
    pytest.param("ib_atomic_bw", "atomics", [], marks=ci),
    *(pytest.param(command, counter, sim, marks=full) for sim in ([], JITTER)
      for command, counter in [
        ("ib_send_lat", "rc_wqes"),
        ("ib_send_lat -c UD", "ud_wqes"),
        ("ib_send_bw -c UC", "uc_wqes"),
        ("ib_send_bw --use-srq", "rc_wqes"),
        ("ib_write_lat", "rc_wqes"),
        ("ib_read_bw", "rc_wqes"),
        ("ib_atomic_lat -A CMP_AND_SWAP", "atomics"),
    ]),
])
def test_perftest(model, command, counter, sim):
    result = run_pair(f"{command} -F -n 50", ["--set", f"model={model}", *sim])
    assert result.total[counter] >= 50


@ci
@both_models
def test_pyverbs(tmp_path, model):
    result = run_sim(pyverbs.command(tmp_path), sim=["--set", f"model={model}"], timeout=300)
    # About half need what the card lacks, and a few draw such features at random.
    assert len(re.findall(r"\bok$", result.stderr, re.MULTILINE)) >= 40, str(result)


@ci
def test_the_counts_of_wqes_may_pass_sixteen_bits():
    result = run_sim([BUILD / "tests/sim/sim_test", "--gtest_also_run_disabled_tests",
                      "--gtest_filter=infinihost.DISABLED_the_counts_*"], sim=["--stepped"])
    assert result.total["rc_wqes"] > 2 * 65536


def run_on_stock(transport, program, sim, **options):
    result = run_checks(transport, *program.split(), module=False, env=OVER_UCX, sim=sim, **options)
    assert min(counts(result, transport.counter)) > 0
    return result


@both_models
@pytest.mark.parametrize("transport, sim", [
    (STOCK_RC, []),
    pytest.param(STOCK_UD, [], marks=ci),
    pytest.param(STOCK_RC, [*JITTER, "--set", "node1.model=cx3"], marks=ci),
    # Stock sizes its datagrams by its own port, so the ConnectX-3 needs the smaller MTU too.
    pytest.param(STOCK_UD, [*JITTER, *sim_settings("node1.model=cx3 mtu=2048")], marks=full),
], ids=["rc", "ud", "rc-beside-cx3", "ud-beside-cx3"])
def test_stock_ucx(model, transport, sim):
    result = run_on_stock(transport, "mpi_p2p", ["--set", f"model={model}", *sim], ranks=2)
    assert counts(result, "blueflame_posts")[0] == 0


@full
@pytest.mark.parametrize("program", ["mpi_collectives", "mpi_one_sided create allocate dynamic"])
def test_stock_ucx_on_three_kinds_of_card(program):
    run_on_stock(STOCK_RC, program, [*JITTER, *sim_settings("node0.model=tavor node1.model=arbel")])


@full
@both_models
@pytest.mark.parametrize("transport", [STOCK_RC, STOCK_UD], ids=str)
def test_newest_ucx_with_the_libmthca_of_conda_forge(model, transport):
    run_on_stock(transport, "mpi_p2p", ["--set", f"model={model}"], ranks=2,
                 stack=conda_stack(NEWEST))


@both_models
def test_the_plug_in_leaves_the_card_to_stock_in_silence(model):
    ours, stock = (DEBIAN.run(["ucx_info", "-d"], module=module, sim=["--set", f"model={model}"])
                   for module in (True, False))
    assert "rc_verbs" in ours.stdout and "mthca0:1" in ours.stdout
    assert "mlx4" not in ours.stdout
    assert (ours.stderr, ours.total["commands"]) == (stock.stderr, stock.total["commands"])


@ci
def test_a_job_with_the_plug_in_runs_over_stock_between_infinihost_and_connectx():
    result = run_checks(STOCK_RC, "mpi_p2p", ranks=2, env={**OVER_UCX, "UCX_TLS": "^sm,tcp"},
                        sim=["--set", "node0.model=arbel"])
    assert result.stderr == ""


def test_doorbells_that_cannot_be_trapped_are_an_error():
    # UCX diverts mmap once it has opened the first adapter. Its hooks on malloc would hang.
    result = run_sim(["ucx_info", "-d"], sim=sim_settings("model=tavor adapters=2"), env={
        "UCX_MEM_MMAP_HOOK_MODE": "reloc", "UCX_MEM_MALLOC_HOOKS": "n",
        "UCX_MEM_MALLOC_RELOC": "n"})
    assert "failed to open memory domain mthca" in result.stdout
    assert "an InfiniHost needs its doorbells trapped" in result.stderr


@both_models
def test_a_guest_cannot_have_one(model):
    result = run([MLX4SIM, "vm", "--set", f"model={model}", "--", "true"], check=False)
    assert result.returncode == 2
    assert "only 'mlx4sim run' emulates InfiniHost" in result.stderr
