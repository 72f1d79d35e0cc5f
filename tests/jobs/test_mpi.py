# SPDX-License-Identifier: BSD-3-Clause
"""Open MPI over our transports, after nothing but sourcing env.sh and setting UCX_TLS."""

import pytest
from harness.jobs import OURS, RC, RC_WITH_STOCK_WIREUP, STOCK_RC, UD, XRC, run_checks, run_over
from harness.stack import DEBIAN

WINDOW_KINDS = ("create", "allocate", "dynamic")
SEEDS = [1, pytest.param(2, marks=pytest.mark.ci),
         *(pytest.param(seed, marks=pytest.mark.full) for seed in range(3, 9))]
LOSSY = ["--set", "ud_loss=0.05", "--set", "ud_dup=0.05", "--set", "ud_reorder=0.05"]

ours = pytest.mark.parametrize("transport", OURS, ids=str)
every_setup = pytest.mark.parametrize("transport", [*OURS, RC_WITH_STOCK_WIREUP], ids=str)


@every_setup
def test_point_to_point(transport):
    result = run_checks(transport, "mpi_p2p", ranks=2 * transport.ranks_per_node)
    assert result.total["blueflame_posts"] > 100


def test_stock_rc_verbs_runs_beside_the_plug_in():
    run_checks(STOCK_RC, "mpi_p2p", ranks=2)


@every_setup
def test_collectives(transport):
    run_checks(transport, "mpi_collectives")


@every_setup
def test_flood_into_a_late_receiver(transport):
    result = run_checks(transport, "mpi_late_receiver")
    assert result.total[transport.counter] >= 3 * 5000


@ours
def test_thread_multiple(transport):
    run_checks(transport, "mpi_threads", ranks=2)


@ours
@pytest.mark.parametrize("seed", SEEDS)
def test_one_sided_under_jitter(transport, seed):
    result = run_checks(transport, "mpi_one_sided", *WINDOW_KINDS, sim=["--jitter", seed])
    assert (result.total["atomics"] > 100) == (transport is not UD)


@ours
@pytest.mark.parametrize("program", ["mpi_p2p", "mpi_collectives",
                                     pytest.param("mpi_late_receiver", marks=pytest.mark.ci)])
@pytest.mark.parametrize("seed", SEEDS)
def test_under_jitter(transport, program, seed):
    run_checks(transport, program, ranks=3, sim=["--jitter", seed])


@pytest.mark.parametrize("transport", [RC, XRC], ids=str)
@pytest.mark.parametrize("program", [
    "mpi_p2p", *(pytest.param(name, marks=pytest.mark.full)
                 for name in ("mpi_collectives", "mpi_late_receiver", "mpi_threads"))])
def test_without_eager_rings_under_jitter(transport, program):
    run_checks(transport, program, ranks=2, sim=["--jitter", 1], env={"UCX_MLX4_EAGER_RINGS": 0})


@pytest.mark.parametrize("transport", [RC, *(pytest.param(t, marks=pytest.mark.ci)
                                             for t in (UD, XRC))], ids=str)
@pytest.mark.parametrize("cqe_size", [32, 64])
@pytest.mark.parametrize("blueflame", ["on", "off", "single-map"])
def test_adapter_variants_under_jitter(transport, cqe_size, blueflame):
    result = run_checks(transport, "mpi_p2p", ranks=2, sim=[
        "--jitter", cqe_size, "--set", f"cqe_size={cqe_size}", "--set", f"blueflame={blueflame}"])
    if blueflame != "single-map":  # there, either way of ringing is right
        assert (result.total["blueflame_posts"] > 0) == (blueflame == "on")


@pytest.mark.parametrize("transport, program", [
    (UD, "mpi_p2p"), (UD, "mpi_collectives"), (RC, "mpi_collectives"), (XRC, "mpi_collectives"),
    pytest.param(UD, "mpi_late_receiver", marks=pytest.mark.ci),
    pytest.param(XRC, "mpi_late_receiver", marks=pytest.mark.ci)], ids=str)
def test_exact_when_datagrams_are_lost_repeated_and_reordered(transport, program):
    result = run_checks(transport, program, ranks=2 if program == "mpi_p2p" else 4, sim=LOSSY)
    if transport is UD:  # the others send too few datagrams to be sure of losing one
        assert result.total["ud_dropped"] > 0


def test_freed_memory_is_never_sent_through_a_stale_registration():
    run_checks(RC, "mpi_p2p", ranks=2, sim=["--set", "stale_pages=violation"])


def test_example():
    result = run_over(RC, 4, [DEBIAN.compile("contrib/examples/mpi_ring.c")])
    assert "480 messages of 0 B to 1 MiB; 0 bytes wrong" in result.stdout
