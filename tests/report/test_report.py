# SPDX-License-Identifier: BSD-3-Clause
"""Each figure of a process's report, against what the emulated adapters counted."""

import json
import re
from dataclasses import dataclass

import pytest
from harness import BUILD, Result
from harness.doctor import findings_in
from harness.jobs import OURS, RC, UD, XRC, assert_quiet
from harness.process import VERSION
from harness.stack import DEBIAN

TRAFFIC = BUILD / "tests/report/traffic"
COUNT = 200
MESSAGES = {"am_short": 32, "am_short_iov": 24, "am_bcopy": 1000, "am_zcopy": 1004}
# The transports' own share: bytes of header for a request, and requests for credits and flushes.
HEADER_BYTES = 48
OWN_REQUESTS = 1.1

ours = pytest.mark.parametrize("transport", OURS, ids=str)
reliable = pytest.mark.parametrize("transport", [RC, XRC], ids=str)


@dataclass
class Observed:
    result: Result
    adapter: dict  # what node 0 (near_) and node 1 (far_) counted during the steps
    process: dict
    figures: dict  # of both interfaces, which have one transport and one port's name


def send(transport, *steps, count=COUNT, env=None, **options):
    return DEBIAN.run([TRAFFIC, transport.name, count, *steps], env=env, timeout=60, **options)


@pytest.fixture
def observe(tmp_path):
    def run(transport, *steps, env=None, **options):
        env = {"UCX_MLX4_REPORT": tmp_path, **(env or {})}
        result = send(transport, *steps, env=env, **options)
        [file] = tmp_path.iterdir()
        process = json.loads(file.read_text())
        [figures] = process["interfaces"]
        assert (figures["transport"], figures["port"]) == (transport.name, "mlx4_0:1")
        return Observed(result, json.loads(result.stdout.splitlines()[-1]), process, figures)
    return run


def assert_carried(seen, transport, requests, payload, counter="near_sent_bytes"):
    wqes = seen.adapter[f"near_{transport.counter}"]
    assert requests <= wqes <= requests * OWN_REQUESTS, seen
    assert payload <= seen.adapter[counter] <= payload + wqes * HEADER_BYTES, seen


@ours
def test_messages_and_bytes(observe, transport):
    seen = observe(transport, *MESSAGES)
    figures = seen.figures
    assert figures["messages_sent"] == figures["messages_received"] == COUNT * len(MESSAGES)
    assert figures["bytes_sent"] == figures["bytes_received"] == COUNT * sum(MESSAGES.values())
    assert_carried(seen, transport, figures["messages_sent"], figures["bytes_sent"])
    assert figures["puts"] == figures["gets"] == figures["atomics"] == figures["port_events"] == 0


@reliable
@pytest.mark.parametrize("kind, steps, payload, counter", [
    ("put", ["put_short", "put_bcopy", "put_zcopy"], 2024, "near_sent_bytes"),
    ("get", ["get_bcopy", "get_zcopy"], 2000, "near_received_bytes")])
def test_puts_and_gets(observe, transport, kind, steps, payload, counter):
    seen = observe(transport, *steps)
    operations, size = seen.figures[f"{kind}s"], seen.figures[f"{kind}_bytes"]
    assert (operations, size) == (COUNT * len(steps), COUNT * payload)
    assert_carried(seen, transport, operations, size, counter)
    assert seen.figures["messages_sent"] == seen.figures["messages_received"] == 0


@reliable
def test_atomics(observe, transport):
    seen = observe(transport, "add", "swap", "cswap", "add32", env={"UCX_MLX4_ATOMIC32": "masked"})
    assert seen.figures["atomics"] == seen.adapter["near_atomics"] == 4 * COUNT


@reliable
@pytest.mark.parametrize("ending", [[], ["am_bcopy"]], ids=["short", "mixed"])
def test_ring_messages_are_the_adapters_rdma_writes(observe, tmp_path_factory, transport, ending):
    trace = tmp_path_factory.mktemp("trace") / "trace"
    # The offer of a ring comes through another thread, for which the pause leaves time.
    seen = observe(transport, "am_short", "pause", "am_short", *ending, sim=["--trace", trace])
    # From the first message on, since start-up writes too. A probe of the peer writes no bytes.
    posted = re.findall(r"node0 .*RC QP \S+ WQE \d+ (SEND|RDMA_WRITE)\S* size=\d+ length=[1-9]",
                        trace.read_text())
    writes = posted[posted.index("SEND"):].count("RDMA_WRITE")
    assert seen.figures["ring_messages"] == writes > COUNT / 2
    by_srq = seen.figures["messages_received"] - writes
    assert by_srq <= seen.adapter["far_receive_wqe_reads"] < by_srq + COUNT / 4


@reliable
def test_without_rings_every_message_takes_a_receive_wqe(observe, transport):
    seen = observe(transport, "am_short", env={"UCX_MLX4_EAGER_RINGS": 0})
    assert seen.figures["ring_messages"] == 0 and seen.adapter["far_receive_wqe_reads"] >= COUNT


@reliable
def test_share_of_the_ring_is_printed_though_the_interface_is_never_closed(transport):
    traffic, *_ = printed(transport, "am_short", "pause", *["am_short"] * 9, "exit", count=100)
    assert re.search(r"received 1000 \(31.2 KiB, 9\d% by eager ring\)", traffic)


SHORTAGES = {
    "credits": ("am_short", {"UCX_RC_FC_WND_SIZE": 8, "UCX_UD_MLX4_MAX_WINDOW": 8,
                             "UCX_MLX4_EAGER_RINGS": 0}),
    "send_queue": ("put_short", {"UCX_IB_TX_QUEUE_LEN": 32}),
    # So few entries that all the WQEs which they cover can be unsignalled.
    "completion_queue": ("put_short", {"UCX_RC_TX_CQ_LEN": 16, "UCX_RC_MLX4_RX_QUEUE_LEN": 8}),
    "buffers": ("put_bcopy", {"UCX_IB_TX_MAX_BUFS": 4}),
    "order": ("add32_or_put", {})}


@pytest.mark.parametrize("transport, lacking", [
    *((transport, lacking) for transport in (RC, XRC) for lacking in SHORTAGES), (UD, "credits")],
    ids=str)
def test_each_wait_is_laid_to_what_was_short(observe, transport, lacking):
    step, env = SHORTAGES[lacking]
    seen = observe(transport, "burst", step, env=env)
    waits = {name.removeprefix("waits_for_"): count for name, count in seen.figures.items()
             if name.startswith("waits_for_") and count > 0}
    assert sum(waits.values()) == seen.adapter["waits"]
    assert waits.pop("connection", 0) <= (transport is not RC)
    assert waits.keys() == {lacking}


def test_first_send_over_xrc_waits_for_the_connection(observe):
    seen = observe(XRC, "put_short", count=1)
    assert seen.figures["waits_for_connection"] == seen.adapter["waits"] == 1


def test_packets_resent(observe):
    seen = observe(UD, "lose", "am_short")
    resent = seen.figures["packets_resent"]
    without_data = seen.adapter["near_ud_wqes"] - COUNT - resent
    assert 0 <= without_data < resent / 2
    assert 0 < seen.adapter["near_ud_dropped"] <= resent + without_data


@pytest.mark.parametrize("steps, env, figure, diagnosis", [
    (["lose", "burst", "am_short"], {"UCX_UD_MLX4_MAX_WINDOW": 8}, "packets_lost", "lossy node"),
    (["am_short", "compute"], {}, "duplicate_packets", "answered late"),
    (["burst", "am_short"], {"UCX_UD_MLX4_RX_QUEUE_LEN": 32}, "receive_overflows", "were full"),
], ids=["loss", "slow", "full"])
def test_resends_are_laid_to_their_cause(observe, tmp_path, steps, env, figure, diagnosis):
    seen = observe(UD, *steps, env=env, count=500)
    [advice] = [line for line in findings_in(tmp_path) if "resent" in line or "lost" in line]
    assert diagnosis in advice and ("lossy" in advice) == ("lose" in steps)
    assert seen.figures[figure] > 0
    assert seen.figures["packets_lost"] <= (seen.adapter["near_ud_dropped"] * ("lose" in steps))


@pytest.mark.parametrize("queue", [8, 16, 64, 1024])
def test_no_packet_counts_as_lost_on_a_fabric_that_loses_none(observe, queue):
    seen = observe(UD, "burst", "am_short", "flood", "am_bcopy", count=500,
                   env={"UCX_UD_MLX4_RX_QUEUE_LEN": queue})
    assert seen.figures["packets_lost"] == 0
    assert seen.adapter["far_ud_dropped"] > 0 or queue > 16, "no queue overflowed"


@reliable
def test_a_refused_growth_of_an_srq_is_counted_and_has_advice(observe, transport):
    env = {"UCX_IB_RX_QUEUE_LEN": 8}
    seen = observe(transport, "am_short", "flood", count=1, env=env)
    assert seen.figures["refused_srq_growths"] > 0 and seen.result.total["rnr_naks"] > 0
    said = send(transport, "am_short", "flood", count=1, env={"UCX_MLX4_REPORT": "y", **env})
    assert f"UCX_{transport.name.upper()}_RX_QUEUE_LEN" in said.stderr


@reliable
def test_an_srq_that_has_room_refuses_nothing_and_no_message_goes_in_pieces(observe, transport):
    seen = observe(transport, "am_short", "flood", "burst", "am_bcopy")
    assert seen.figures["refused_srq_growths"] == seen.figures["fragmented_messages"] == 0
    assert seen.adapter["near_ud_wqes"] < COUNT / 10


def test_requests_replayed_are_those_that_a_neighbour_had_flushed(observe):
    seen = observe(XRC, "put_short", "fail_a_neighbour", "put_short", count=10)
    assert (seen.figures["requests_replayed"], seen.figures["endpoint_failures"]) == (10, 1)
    assert 10 + 1 <= seen.adapter["near_error_cqes"] <= 10 + 3  # its own, and those of flushes


@ours
def test_port_events_are_counted_and_said_once(observe, transport):
    seen = observe(transport, "am_short", "outage", "am_short", count=10)
    assert (seen.figures["port_events"], seen.figures["messages_received"]) == (2, 20)
    assert re.findall("WARN .*the port (went down|is up again)", seen.result.output) == \
        ["went down", "is up again"]


def test_failed_connections(observe):
    seen = observe(RC, "am_short", "cut", env={"UCX_RC_TIMEOUT": "10ms"})
    assert seen.figures["endpoint_failures"] == 1 and seen.adapter["near_timeouts"] == 8


@ours
def test_qps_and_pinned_memory(observe, transport):
    seen = observe(transport, *MESSAGES)
    assert seen.figures["qps"] == seen.adapter["qps"] > 0
    assert seen.process["peak_pinned_bytes"] == seen.result.total["peak_pinned_bytes"]


def test_refused_registrations(observe):
    seen = observe(RC, "refuse", "refuse", "refuse", env={"UCX_MLX4_RCACHE": "n"})
    assert seen.process["refused_registrations"] == seen.result.total["injected_failures"] == 3


def report_lines(result):
    return re.findall(r"^uct-mlx4 \[n3:\d+, rank 5\] (.*)$", result.stderr, re.MULTILINE)


def printed(transport, *steps, value="y", env=None, **options):
    env = {"UCX_MLX4_REPORT": value, "SLURMD_NODENAME": "n3", "SLURM_PROCID": 5, **(env or {})}
    return report_lines(send(transport, *steps, env=env, **options))


@pytest.mark.parametrize("ending", [[], ["exit"], ["fork"]], ids=["closed", "open", "forked"])
def test_report_is_printed_once_at_exit(ending):
    traffic, resources, memory, run = printed(RC, "am_bcopy", "put_zcopy", "get_zcopy", "add",
                                              *ending, count=10, env={"UCX_MLX4_FORK_INIT": "n"})
    assert traffic == ("rc_mlx4/mlx4_0:1: sent 10 messages (9.8 KiB), received 10 (9.8 KiB), "
                       "10 puts (9.8 KiB), 10 gets (9.8 KiB), 10 atomics")
    assert re.fullmatch(r"rc_mlx4/mlx4_0:1: \d QPs, no waits, nothing resent", resources)
    assert re.fullmatch(r"pinned at most [\d.]+ [KM]iB", memory)
    assert re.fullmatch(rf"traffic ran for [\d.]+ s, with uct-mlx4 {VERSION}", run)


@pytest.mark.parametrize("value, wanted", [("YES", True), (" on\r", True), ("1", True),
                                           ("", False), ("No", False), ("0", False)])
def test_setting_as_people_type_it(tmp_path, value, wanted):
    assert bool(printed(RC, value=value, cwd=tmp_path)) == wanted
    assert list(tmp_path.iterdir()) == []


def test_directory_is_created_and_may_be_relative(tmp_path):
    assert printed(RC, value="my reports/today/", cwd=tmp_path) == []
    assert len(list(tmp_path.glob("my reports/today/n3.*.json"))) == 1


def test_report_that_cannot_be_written_is_printed(tmp_path):
    (tmp_path / "file").touch()
    complaint, traffic, *_ = printed(RC, "am_short", value=tmp_path / "file")
    assert complaint.startswith(f"cannot write to {tmp_path}/file") and "sent 200" in traffic


def test_there_is_no_report_and_no_trace_unless_asked_for():
    result = send(RC, "am_short", env={"UCX_LOG_LEVEL": "debug"})
    assert "uct-mlx4 [" not in result.output and "am_id" not in result.output
    assert_quiet(send(RC, "am_short"))


@ours
def test_tracer_describes_each_message_at_both_ends(transport):
    result = send(transport, *MESSAGES, count=1, env={"UCX_LOG_LEVEL": "data"})
    traced = re.findall(rf"{transport}/mlx4_0:1: (TX|RX) am_id 1 len (\d+) (.*)", result.output)
    assert sorted(traced) == sorted(
        (way, str(length), f"{word} {first}..p")
        for length, first in zip(MESSAGES.values(), "hpph")
        for way, word in (("TX", "out"), ("RX", "in")))
    assert "uct-mlx4 [" not in result.output
