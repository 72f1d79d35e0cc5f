# SPDX-License-Identifier: BSD-3-Clause
"""Jobs that show the order of operations, shortages, and ranks that compute."""

import re

import pytest
from harness import SOURCE, run
from harness.jobs import OURS, RC, STOCK_RC, XRC, assert_quiet, run_over
from harness.stack import DEBIAN, NEWEST, OLDEST_AND_NEWEST, stack_of

ours = pytest.mark.parametrize("transport", OURS, ids=str)
connected = pytest.mark.parametrize("transport", [RC, XRC], ids=str)
ON_SEPARATE_NODES = ["--ranks-per-node", 1]
ONE_OLDER_CARD = ["--jitter", 3, "--set", "node2.model=cx2"]  # which has no masked atomics


def program(name, stack=DEBIAN):
    return stack.compile(f"tests/cases/{name}.cpp")


def run_case(transport, name, *arguments, ranks=2, sim=(), stack=DEBIAN, **options):
    result = run_over(transport, ranks, [program(name, stack), *arguments], stack=stack,
                      launcher="oshrun" if name.startswith("shmem") else "mpirun",
                      sim=[*ON_SEPARATE_NODES, *sim], timeout=60, **options)
    assert "all checks passed" in result.stdout, str(result)
    return result


@connected
def test_accumulate_calls_keep_their_order(transport):
    run_case(transport, "mpi_accumulate_order", env={"OMPI_MCA_osc": "ucx"})


@connected
@pytest.mark.parametrize("sim", [[], pytest.param(["--jitter", 5], marks=pytest.mark.ci)],
                         ids=["plain", "jitter"])
def test_an_atomic_leaves_without_its_senders_next_call_and_behind_its_data(transport, sim):
    run_case(transport, "shmem_post_then_spin", sim=sim)


@connected
@pytest.mark.parametrize("version", OLDEST_AND_NEWEST)
@pytest.mark.parametrize("ranks_a_node", [pytest.param(2, marks=pytest.mark.ci), 16,
                                          pytest.param(28, marks=pytest.mark.full)])
def test_a_message_of_up_to_8_kib_is_one_request_and_hardly_a_cqe(transport, version, ranks_a_node):
    result = run_case(transport, "mpi_one_request", stack=stack_of(version),
                      env={"UCX_NUM_PPN": ranks_a_node})
    rows = re.findall(r"(\S+) requests, (\S+) CQEs", result.stdout)
    assert len(rows) == 36
    assert all(float(requests) < 1.1 and float(cqes) <= 0.25 for requests, cqes in rows), \
        result.stdout


def fence_costs(transport, version, *, ranks=2, sim=(), **env):
    """The send completions of a fence, and the requests of a put and a quiet."""
    result = run_case(transport, "shmem_fence", transport.counter, stack=stack_of(version),
                      ranks=ranks, sim=sim, env=env)
    return [float(figure) for figure in re.findall(r"^(\S+) \w+ a \w+$", result.stdout, re.M)]


@connected
@pytest.mark.parametrize("version", OLDEST_AND_NEWEST)
def test_a_fence_needs_no_completion_and_a_quiet_no_request(transport, version):
    cqes, requests = fence_costs(transport, version, sim=["--jitter", 7])
    assert 0 < cqes < 0.2 and 1 <= requests < 1.05


@pytest.mark.ci
@connected
def test_a_fence_orders_the_adapters_atomics_with_puts_through_shared_memory(transport):
    """The emulator's nodes share this machine's memory, so that holds for both peers."""
    fence_costs(transport, NEWEST, ranks=3, sim=["--ranks-per-node", 2, "--jitter", 7],
                UCX_TLS=transport.tls + ",sm")


@pytest.mark.ci
@pytest.mark.parametrize("sim, env", [([], {"UCX_FENCE_MODE": "strong"}),
                                      (["--set", "adapters=2"], {})], ids=["asked", "two cards"])
def test_a_fence_stays_a_flush(sim, env):
    assert fence_costs(RC, NEWEST, sim=sim, **env)[0] >= 1


@connected
def test_a_rank_that_cannot_reach_itself_keeps_its_atomics(transport):
    result = run_case(transport, "shmem_sum", ranks=3,
                      sim=["--jitter", 3, "--set", "node2.pkeys=0x7fff"])
    assert "\n0 additions were lost" in "\n" + result.stdout
    assert result.total["atomics"] >= 1200


@connected
def test_a_rank_with_an_older_card_adds_to_the_same_sum(transport):
    result = run_case(transport, "shmem_sum", ranks=3, sim=ONE_OLDER_CARD)
    assert "\n0 additions were lost" in "\n" + result.stdout
    assert result.total["atomics"] >= 1200


@ours
def test_one_refused_registration_does_not_stop_unexpected_messages(transport):
    run_case(transport, "mpi_unexpected", 1500, 3000, "fail-command command=reg_mr node=0")


@ours
def test_unexpected_messages_fit_debians_limit_of_locked_memory(transport):
    run_case(transport, "mpi_unexpected", 5000, 8, sim=["--set", "memlock=8m"])


def with_unequal_segment_sizes():
    first_is_smaller = '[ "$OMPI_COMM_WORLD_RANK" != 0 ] || export UCX_IB_SEG_SIZE=4k; exec "$0"'
    return ["sh", "-c", first_is_smaller, DEBIAN.compile("tests/jobs/mpi_p2p.cpp")]


@connected
def test_ranks_with_unequal_segment_sizes_exchange_messages_of_every_size(transport):
    result = run_over(transport, 2, with_unequal_segment_sizes(), env={"UCX_ADDRESS_VERSION": "v2"})
    assert "all checks passed" in result.stdout


@pytest.mark.parametrize("transport", [STOCK_RC, RC, XRC], ids=str)
def test_where_ucp_does_not_exchange_segment_sizes_a_long_message_fails_as_on_stock(transport):
    result = DEBIAN.launch(2, with_unequal_segment_sizes(), check=False, timeout=60,
                           env={"UCX_TLS": transport.tls, "UCX_HANDLE_ERRORS": "none"})
    assert result.returncode != 0
    assert transport == STOCK_RC or "SEG_SIZE" in result.output, str(result)


@connected
def test_200_small_messages_pass_while_either_rank_computes(transport, tmp_path):
    assert run_case(transport, "mpi_computing_peer", tmp_path).total["rnr_naks"] == 0


@connected
@pytest.mark.parametrize("version", OLDEST_AND_NEWEST)
def test_a_port_that_stays_down_is_named_at_the_default_log_level(transport, version):
    stack = stack_of(version)
    result = stack.launch(2, [program("mpi_port_down", stack)], check=False, timeout=60,
                          env={"UCX_TLS": transport.tls, "UCX_RC_TIMEOUT": "30ms",
                               "UCX_HANDLE_ERRORS": "none"})
    assert result.returncode != 0 and "the local port is down" in result.output, str(result)


def built_with_mpich(name, folder):
    run(["mpicxx.mpich", "-std=c++20", "-DMPICH_SKIP_MPICXX", f"-I{SOURCE}",
         SOURCE / f"tests/cases/{name}.cpp", "-o", folder / name])
    return folder / name


@pytest.mark.ci
def test_a_ring_of_mpich_ranks_has_xrc_qps_only_to_the_nodes_that_it_talks_to(tmp_path):
    ranks = 8
    result = DEBIAN.run(["mpiexec.mpich", "-launcher", "fork", "-n", ranks,
                         built_with_mpich("mpi_ring_only", tmp_path)], sim=ON_SEPARATE_NODES,
                        env={"UCX_TLS": "xrc_mlx4,self", "MPIR_CVAR_NOLOCAL": 1})
    assert_quiet(result)
    assert "all checks passed" in result.stdout and result.total["xrc_wqes"] >= ranks
    assert result.total["peak_qps"] <= ranks * 3, "a UD QP, an initiator and a target for each"


@pytest.mark.ci
def test_ranks_of_mpichs_launcher_share_an_xrc_domain(tmp_path):
    binary = built_with_mpich("mpi_all_to_all", tmp_path)

    def peak_qps(**env):
        result = DEBIAN.run(["mpiexec.mpich", "-launcher", "fork", "-n", 6, binary],
                            sim=["--ranks-per-node", 3], env={"UCX_TLS": XRC.tls, **env})
        assert_quiet(result)
        assert "all checks passed" in result.stdout and result.total["xrc_wqes"] >= 30
        return result.total["peak_qps"]

    # Ranks that connect at once may each make a target, of which all but one go again.
    assert peak_qps() < 1.5 * peak_qps(UCX_MLX4_XRC_DOMAIN=tmp_path)
