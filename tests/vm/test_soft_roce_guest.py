# SPDX-License-Identifier: BSD-3-Clause
"""`mlx4sim vm --soft-roce` by itself: its options, its link and its counts, without the plug-in."""

import json

import pytest
from harness import run
from harness.jobs import STOCK_RC, STOCK_UD
from harness.process import MLX4SIM
from harness.soft_roce import (ADDRESSES, DEVICES, GID_INDEX, TIME_LIMIT, assert_crossed_link,
                               run_job_on_soft_roce, run_on_soft_roce)
from harness.stack import DEBIAN

ROUND_TRIPS = 300

# The server expects one message more than it gets, so it is still there if the client must repeat
# its last one. It listens on TCP port 18515, which is 4853 in hexadecimal.
PING_PONG = f"""
    ibv_rc_pingpong -d rxe1 -g {GID_INDEX} -n $(({ROUND_TRIPS} + 1)) -c >/dev/null 2>&1 &
    until grep -q ':4853 .* 0A ' /proc/net/tcp /proc/net/tcp6; do sleep 0.2; done
    ibv_rc_pingpong -d rxe0 -g {GID_INDEX} -n {ROUND_TRIPS} -c localhost"""


def shell(script, **options):
    return run_on_soft_roce(["sh", "-ec", script], module=False, **options)


@pytest.mark.parametrize("arguments, message", [
    (["vm", "--soft-roce", ""], "needs loss=P[,duplicate=P][,reorder=P]"),
    (["vm", "--soft-roce"], "needs loss=P[,duplicate=P][,reorder=P]"),
    (["vm", "--soft-roce", "1%"], "needs loss=P[,duplicate=P][,reorder=P]"),
    (["vm", "--soft-roce", "loss=0,5"], "as in loss=0.5%,reorder=0.01, not 'loss=0,5'"),
    (["vm", "--soft-roce", "loss=1%,delay=1"], "not 'loss=1%,delay=1'"),
    (["vm", "--soft-roce", "loss"], "loss needs a probability from 0 to 1, or a percentage"),
    (["vm", "--soft-roce", "loss=5"], "or a percentage such as 1%, not '5'"),
    (["vm", "--soft-roce", "loss=-1%"], "not '-1%'"),
    (["vm", "--soft-roce", "loss=0,reorder=101%"], "reorder needs a probability"),
    (["vm", "--soft-roce", "loss=nan"], "not 'nan'"),
    (["vm", "--soft-roce", "loss=1% reorder=1%"], "not '1% reorder=1%'"),
    (["vm", "--soft-roce", "loss=0,loss=1%"], "loss is given twice"),
    (["vm", "--soft-roce", "loss=0", "--soft-roce", "reorder=1%"], "give --soft-roce once"),
    (["vm", "--jitter", "1", "--soft-roce", "loss=0"], "--jitter is for the emulated adapters"),
    (["vm", "--soft-roce", "loss=0", "--set", "adapters=2"], "--set is for the emulated adapters"),
    (["vm", "--soft-roce", "loss=0", "--cpus", "0"], "--cpus needs a number from 1 to 8"),
    (["vm", "--cpus", "2"], "--cpus needs --soft-roce"),
    (["run", "--soft-roce", "loss=0"], "run does not take --soft-roce"),
], ids=lambda value: " ".join(value) if isinstance(value, list) else "")
def test_a_mistake_is_refused_before_anything_boots(arguments, message):
    result = run([MLX4SIM, *arguments, "--", "true"], check=False)
    assert result.returncode == 2 and message in result.stderr, str(result)


@pytest.mark.parametrize("faults", ["loss=0", "loss=0.5", "loss=1%", "loss=.5%", "reorder=1e-3",
                                    " Loss = 1 % , duplicate=0.01, "])
def test_faults_are_accepted_as_people_type_them(faults, tmp_path):
    """With no QEMU to be found, the run ends just after its options are read."""
    result = run([MLX4SIM, "vm", "--soft-roce", faults, "true"], env={"PATH": tmp_path},
                 check=False)
    assert "; on Debian, install " in result.stderr, str(result)


@pytest.mark.full
def test_the_guest_has_two_devices_two_cpus_and_no_way_out(tmp_path):
    stats = tmp_path / "stats.json"
    script = """nproc; echo $(ls /sys/class/infiniband /sys/class/net | grep -v :)
                /sbin/ip route | cut -d' ' -f1 | uniq
                /sbin/tc qdisc | grep -o 'loss.*'; exit 3"""
    result = run([MLX4SIM, "vm", "--soft-roce", "loss=0.25, duplicate = 1.5 %", "--cpus", 2,
                  "--stats", stats, "--user", 65534, "sh", "-c", script],
                 cwd="/", check=False, timeout=TIME_LIMIT)
    assert result.stdout.splitlines() == ["2", "rxe0 rxe1 lo veth0 veth1", "192.0.2.0/24",
                                          *["loss 25% duplicate 1.5%"] * 2], str(result)
    assert result.returncode == 3
    assert result.stderr.endswith("mlx4sim: the link sent 0 packets, dropped 0 and duplicated 0\n")
    assert list(json.loads(stats.read_text())) == [*DEVICES, "total"]


@pytest.mark.full
@pytest.mark.parametrize("faults, seen, unseen", [
    ("loss=0", [], ["dropped", "duplicated", "out_of_seq_request"]),
    ("loss=2%", ["dropped", "completer_retry_err"], ["duplicated"]),
    ("loss=0,duplicate=2%", ["duplicated", "duplicate_request"], ["dropped"]),
    ("loss=0,reorder=5%", ["out_of_seq_request"], ["dropped", "duplicated"]),
], ids=lambda value: value if isinstance(value, str) else "")
def test_a_ping_pong_survives_each_fault_and_the_counts_show_only_that_one(faults, seen, unseen):
    result = shell(PING_PONG, faults=faults)
    assert f"{ROUND_TRIPS} iters in" in result.stdout, str(result)
    assert_crossed_link(result, 4 * ROUND_TRIPS)  # a message of 4 KiB is four packets
    for device in DEVICES:
        counted = result.stats[device]
        assert all(counted[name] > 0 for name in seen), result.stats
        assert all(counted[name] == 0 for name in unseen), result.stats
        # Soft-RoCE counts what it hands to the link, independently of netem.
        assert counted["sent_pkts"] + counted["duplicated"] == counted["sent"] + counted["dropped"]
        assert max(counted["dropped"], counted["duplicated"]) < 0.05 * counted["sent"]


@pytest.mark.full
def test_rdmacm_connects_across_the_link():
    pings = 50
    result = shell(f"""rping -s -a {ADDRESSES[1]} -V >/dev/null 2>&1 &
                   until /usr/bin/rdma resource show cm_id | grep -q LISTEN; do sleep 0.2; done
                   rping -c -I {ADDRESSES[0]} -a {ADDRESSES[1]} -C {pings} -vV""", cpus=2)
    assert result.stdout.count("ping data: rdma-ping-") == pings, str(result)
    assert_crossed_link(result, 4 * pings)


@pytest.mark.full
@pytest.mark.parametrize("transport", [STOCK_RC, STOCK_UD], ids=str)
def test_stock_ucx_carries_a_checked_mpi_job_over_a_lossy_link(transport):
    result = run_job_on_soft_roce(transport.tls, [DEBIAN.compile("contrib/examples/mpi_ring.c")],
                                  faults="loss=0.1%", cpus=2, module=False)
    assert "; 0 bytes wrong" in result.stdout, str(result)
    assert result.total["dropped"] > 0, result.stats
