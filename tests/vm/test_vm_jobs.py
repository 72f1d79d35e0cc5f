# SPDX-License-Identifier: BSD-3-Clause
"""The plug-in on Linux's own driver."""

import re

import pytest
from harness import BUILD
from harness.jobs import LEAST_WQES, OURS, RC, UD, XRC, assert_quiet
from harness.stack import DEBIAN, MPI_ENVIRONMENT, MPIRUN_OPTIONS

MLX4SIM = BUILD / "mlx4sim"
TIME_LIMIT = 900
NOBODY = 65534

# Each run of RANKS_PER_ADAPTER ranks gets the next adapter.
ON_OWN_ADAPTER = [
    "sh", "-c",
    'UCX_NET_DEVICES=mlx4_$((OMPI_COMM_WORLD_RANK / RANKS_PER_ADAPTER)):1 exec "$@"', "sh"]

ours = pytest.mark.parametrize("transport", OURS, ids=str)


def in_guest(command, *, sim=(), **options):
    result = DEBIAN.run(command, verb="vm", sim=sim, timeout=TIME_LIMIT, **options)
    # The kernel says the second when UCP asks for huge pages without privileges, over stock too.
    result.stderr = re.sub("mlx4sim: (unpacking|kernel: .*ulimits for SHM_HUGETLB).*\n", "",
                           result.stderr)
    return result


def job(transport, source, *arguments, adapters=2, ranks=None, sim=(), before=(), env=None,
        **options):
    ranks = ranks or 2 * transport.ranks_per_node
    launcher = DEBIAN.tool("oshrun" if "/shmem" in source else "mpirun")
    return in_guest([*before, launcher, *MPIRUN_OPTIONS, "-n", ranks, *ON_OWN_ADAPTER,
                     DEBIAN.compile(source), *arguments], sim=["--nodes", adapters, *sim],
                    env={**MPI_ENVIRONMENT, "UCX_TLS": transport.tls,
                         "RANKS_PER_ADAPTER": ranks // adapters, **(env or {})}, **options)


def checked_job(transport, source, *arguments, least_wqes=LEAST_WQES, **options):
    """No violation, no word from the kernel, and every adapter has carried its share."""
    result = job(transport, source, *arguments, **options)
    assert_quiet(result)
    assert re.search("all checks passed|; 0 bytes wrong", result.stdout), str(result)
    assert result.total[transport.counter] >= least_wqes, f"{result.total}\n{result}"
    assert all(node[transport.counter] > 0 for node in result.stats["nodes"])
    return result


@pytest.mark.ci
def test_the_doctor_passes_its_self_test():
    result = in_guest(["uct-mlx4-doctor", "--self-test"])
    assert_quiet(result)
    assert "masked atomics passed" in result.stdout and "is working here" in result.stdout
    assert min(result.total[transport.counter] for transport in OURS) > 0


@pytest.mark.parametrize("transport", [pytest.param(RC, marks=pytest.mark.ci),
                                       pytest.param(XRC, marks=pytest.mark.full),
                                       pytest.param(UD, marks=pytest.mark.full)], ids=str)
def test_mpi_between_two_adapters(transport):
    result = checked_job(transport, "contrib/examples/mpi_ring.c")
    assert result.total["blueflame_posts"] > 0


@pytest.mark.full
@ours
def test_mpi_collectives_on_one_adapter_under_jitter(transport):
    checked_job(transport, "tests/jobs/mpi_collectives.cpp", adapters=1, ranks=3,
                sim=["--jitter", 1])


@pytest.mark.full
@ours
def test_openshmem_between_two_adapters_under_jitter(transport):
    result = checked_job(transport, "tests/jobs/shmem_rma.cpp", ranks=2, sim=["--jitter", 2])
    assert (result.total["atomics"] > 20) == (transport is not UD)


@pytest.mark.full
def test_with_small_cqes_and_no_blueflame():
    result = checked_job(RC, "contrib/examples/mpi_ring.c",
                         sim=["--set", "cqe_size=32", "--set", "blueflame=off"])
    assert result.total["blueflame_posts"] == 0


@pytest.mark.full
@pytest.mark.parametrize("transport", [RC, XRC], ids=str)
def test_memory_that_is_mapped_again_or_shared_with_a_child_is_sent_as_it_is_now(transport):
    checked_job(transport, "tests/vm/mpi_pinning.cpp", ranks=2, least_wqes=12)


def as_nobody(kibibytes):
    """Opens the way to the build tree, in the guest's copy, and then gives up root."""
    return {"sim": ["--user", 0], "cwd": "/", "env": {"HOME": "/tmp"}, "before": [
        "sh", "-ec", f"""folder={BUILD}
        while [ $folder != / ]; do chmod o+x $folder; folder=$(dirname $folder); done
        ulimit -l {kibibytes}
        exec setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups "$@" """, "sh"]}


@pytest.mark.full
@pytest.mark.parametrize("transport", [RC, XRC], ids=str)
def test_an_unprivileged_user_runs_within_a_limit_of_locked_memory(transport):
    checked_job(transport, "contrib/examples/mpi_ring.c", ranks=2, **as_nobody(256 * 1024))


@pytest.mark.full
def test_an_unprivileged_user_with_too_little_is_told_the_cure():
    result = job(RC, "contrib/examples/mpi_ring.c", check=False, **as_nobody(64))
    assert not result.timed_out and "ulimit -l" in result.output, str(result)
    assert "mlx4sim:" not in result.stderr


def losses(transport, *removal, then="true"):
    script = f'"$@"; {then}; echo "the script has ended"'
    result = in_guest(["sh", "-ec", script, "sh", BUILD / "tests/vm/ucp_losses", *removal],
                      sim=["--nodes", 2, "--user", 0], check=not removal, env={
        "UCX_TLS": transport.tls, "UCX_KEEPALIVE_INTERVAL": "1s", "UCX_RC_TIMEOUT": "200ms",
        "UCX_MLX4_CHANNEL_TIMEOUT": "15s", "UCX_UD_MLX4_TIMEOUT": "15s"})
    assert "all checks passed" in result.stdout, str(result)
    assert "the script has ended" in result.stdout and not result.timed_out, str(result)
    assert result.total[transport.counter] >= 20
    # When Linux takes an adapter away, it destroys the queues before it unmaps their doorbells and
    # tells the program. No program can help ringing in between.
    late_rings = result.stderr.count("violation [foreign-doorbell] node1 ")
    assert result.total["violations"] == late_rings, str(result)
    assert result.returncode == (70 if late_rings else 0), str(result)
    return result


@pytest.mark.full
def test_a_killed_ranks_xrc_objects_go_and_its_neighbour_goes_on():
    assert "mlx4sim:" not in losses(XRC).stderr


@pytest.mark.full
@ours
def test_the_driver_is_unbound_under_traffic(transport):
    unbind = ("basename $(readlink -f /sys/class/infiniband/mlx4_1/device) "
              ">/sys/bus/pci/drivers/mlx4_core/unbind")
    assert "mlx4sim: kernel:" not in losses(transport, unbind).stderr


@pytest.mark.full
def test_after_a_catastrophic_error_the_driver_restarts_the_adapter():
    result = losses(RC, f"{MLX4SIM} inject fail-device node=1", then="""
        until ibv_devinfo -d mlx4_1 >/dev/null 2>&1; do sleep 1; done
        UCX_TLS=all UCX_NET_DEVICES=mlx4_1:1 uct-mlx4-doctor""")
    assert re.search("kernel: .*Internal error detected.*was reset successfully", result.stderr,
                     re.S)
    assert "is working here" in result.stdout


@pytest.mark.ci
def test_a_connection_takes_three_firmware_commands():
    result = in_guest([DEBIAN.compile("tests/md/ucp_connection_commands.cpp")],
                      env={"UCX_TLS": RC.tls})
    assert result.stdout == "3 commands\n"
