# SPDX-License-Identifier: BSD-3-Clause
"""Each figure of a process's report, against what the emulated adapters counted."""

import json
import re
from dataclasses import dataclass

import pytest
from harness import BUILD, Result
from harness.jobs import OURS, RC, XRC, assert_quiet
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
    traffic, resources, memory = printed(RC, "am_bcopy", "put_zcopy", "get_zcopy", "add", *ending,
                                         count=10, env={"UCX_MLX4_FORK_INIT": "n"})
    assert traffic == ("rc_mlx4/mlx4_0:1: sent 10 messages (9.8 KiB), received 10 (9.8 KiB), "
                       "10 puts (9.8 KiB), 10 gets (9.8 KiB), 10 atomics")
    assert re.fullmatch(r"rc_mlx4/mlx4_0:1: \d QPs, no waits, nothing resent", resources)
    assert re.fullmatch(r"pinned at most [\d.]+ [KM]iB", memory)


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
