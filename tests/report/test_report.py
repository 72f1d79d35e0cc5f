# SPDX-License-Identifier: BSD-3-Clause
"""Each figure of a process's report, against what the emulated adapters counted."""

import json
import re
from dataclasses import dataclass

import pytest
from harness import BUILD, Result
from harness.jobs import OURS, RC, UD, XRC, assert_quiet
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


@pytest.mark.parametrize("rings", [0, 16])
def test_messages_in_the_eager_ring_are_those_that_took_no_receive_request(observe, rings):
    seen = observe(RC, "am_short", count=1000, env={"UCX_MLX4_EAGER_RINGS": rings})
    in_ring = seen.figures["ring_messages"]
    assert in_ring > 900 if rings else in_ring == 0
    assert 0 <= seen.adapter["far_receive_wqe_reads"] - (1000 - in_ring) <= 10, seen


@pytest.mark.parametrize("transport, step, setting, reason", [
    (RC, "am_short", "FC_WND_SIZE=16", "credits"),
    (RC, "put_short", "TX_QUEUE_LEN=16", "send_queue"),
    (XRC, "put_short", "TX_QUEUE_LEN=16", "send_queue"),
    (RC, "put_bcopy", "TX_MAX_BUFS=8", "buffers"),
    (UD, "am_short", "MAX_WINDOW=8", "credits")], ids=str)
def test_waits_are_laid_to_what_was_lacking(observe, transport, step, setting, reason):
    name, value = setting.split("=")
    seen = observe(transport, "burst", step, count=1000,
                   env={f"UCX_{transport.name.upper()}_{name}": value, "UCX_MLX4_EAGER_RINGS": 0})
    waits = {name: count for name, count in seen.figures.items() if name.startswith("waits_for_")}
    assert sum(waits.values()) == seen.adapter["waits"]
    assert waits[f"waits_for_{reason}"] >= 0.9 * seen.adapter["waits"] > 10, seen
    # A refused attempt is neither counted nor sent.
    assert seen.figures["messages_sent"] + seen.figures["puts"] == 1000
    assert seen.adapter[f"near_{transport.counter}"] >= 1000


def test_resent_packets_are_what_the_adapter_sent_beyond_the_messages(observe):
    seen = observe(UD, "lose", "am_bcopy")
    resent = seen.figures["packets_resent"]
    assert seen.adapter["near_sent_bytes"] // 1000 >= COUNT + resent > COUNT + 5, seen
    assert seen.adapter["near_sent_bytes"] <= (COUNT + resent) * 1000 + \
        seen.adapter["near_ud_wqes"] * HEADER_BYTES, seen


@ours
def test_an_outage_is_two_port_events(observe, transport):
    assert observe(transport, "am_short", "outage", count=1).figures["port_events"] == 2


def test_failed_connection(observe):
    seen = observe(RC, "cut", env={"UCX_RC_MLX4_TIMEOUT": "5ms"})
    assert seen.figures["endpoint_failures"] == 1 and seen.result.total["timeouts"] > 0


def test_refused_registrations(observe):
    seen = observe(RC, "refuse", "refuse", "refuse", env={"UCX_MLX4_RCACHE": "n"})
    assert seen.process["refused_registrations"] == seen.result.total["injected_failures"] == 3


@ours
def test_qps_and_pinned_memory(observe, transport):
    seen = observe(transport, *MESSAGES)
    assert seen.figures["qps"] == seen.adapter["qps"]
    assert seen.process["peak_pinned_bytes"] == \
        pytest.approx(seen.result.total["peak_pinned_bytes"], rel=0.03)


def report_lines(result):
    return re.findall(r"^uct-mlx4 \[n3:\d+, rank 5\] (.*)$", result.stderr, re.MULTILINE)


def printed(transport, *steps, value="y", env=None, **options):
    env = {"UCX_MLX4_REPORT": value, "SLURMD_NODENAME": "n3", "SLURM_PROCID": 5, **(env or {})}
    return report_lines(send(transport, *steps, env=env, **options))


@pytest.mark.parametrize("ending", [[], ["exit"], ["fork"]], ids=["closed", "open", "forked"])
def test_report_is_printed_once_at_exit(ending):
    traffic, resources, memory = printed(RC, "am_bcopy", "put_zcopy", "get_zcopy", "add", *ending,
                                         count=10, env={"UCX_MLX4_FORK_INIT": "n"})
    assert traffic == ("rc_mlx4/mlx4_0:1: sent 10 messages (9.8 KiB), received 10 (9.8 KiB), "
                       "10 puts (9.8 KiB), 10 gets (9.8 KiB), 10 atomics")
    assert re.fullmatch(r"rc_mlx4/mlx4_0:1: \d QPs, no waits, nothing resent", resources)
    assert re.fullmatch(r"pinned at most [\d.]+ [KM]iB", memory)


def test_printed_report_gives_the_share_of_the_eager_ring():
    assert re.search(r"received 1000 \(31.2 KiB, 9\d% by eager ring\)",
                     printed(RC, "am_short", count=1000)[0])


def test_report_ends_with_advice_where_there_is_cause():
    lines = printed(UD, "lose", "am_bcopy", "refuse", count=400)
    assert re.fullmatch(r"advice: ud_mlx4/mlx4_0:1: \d+ packets were resent.*--fabric", lines[-2])
    assert lines[-1].startswith("advice: memory: 1 registration was refused")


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
