# SPDX-License-Identifier: BSD-3-Clause
"""The report of a process that still runs, or that never reaches exit()."""

import contextlib
import json
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness import BUILD
from harness.doctor import findings_in, summary_of
from harness.jobs import RC
from harness.stack import DEBIAN

COUNT = 200
PATIENCE = 30


def traffic(folder, *steps, stdin=os.devnull):
    return DEBIAN.run(["sh", "-c", f'ulimit -c 0; exec "$@" <{stdin}', "sh",
                       BUILD / "tests/report/traffic", "rc_mlx4", COUNT, *steps], check=False,
                      env={"UCX_MLX4_REPORT": folder, "UCX_RC_TIMEOUT": "10ms",
                           "UCX_HANDLE_ERRORS": "none"}, timeout=2 * PATIENCE)


@contextlib.contextmanager
def running(folder, *steps):
    """Gives a function that lets the process go on from the step "await_line"."""
    os.mkfifo(folder / "lines")
    with ThreadPoolExecutor() as pool, open(folder / "lines", "r+b", buffering=0) as lines:
        job = pool.submit(traffic, folder, *steps, stdin=folder / "lines")
        yield lambda: lines.write(b"\n")
    assert not job.result().timed_out


def await_report(folder, figure, count):
    """Reads the file all the time, so that a half-written one would fail the test."""
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        for file in folder.glob("*.json"):
            report = json.loads(file.read_text())
            if report["interfaces"][0][figure] == count:
                return report
        time.sleep(0.005)
    raise AssertionError(f"no report has come to {count} {figure}")


def assert_unfinished(folder):
    job = summary_of(folder)
    assert (job["unfinished"], job["programs"]) == (1, ["traffic"])
    assert job["interfaces"][0]["messages_received"] == COUNT
    assert "1 of 1 processes had not finished" in findings_in(folder)[0]


@pytest.mark.parametrize("ending", ["SIGTERM", "SIGKILL", "abort", "_exit"])
def test_job_is_summarized_while_it_runs_and_after_it_dies(tmp_path, ending):
    with running(tmp_path, "am_short", "await_line", ending) as go_on:
        report = await_report(tmp_path, "messages_sent", COUNT)
        assert_unfinished(tmp_path)
        if ending.startswith("SIG"):
            os.kill(report["pid"], signal.Signals[ending])
        else:
            go_on()
    assert_unfinished(tmp_path)


def test_failure_is_in_the_report_although_the_process_aborts_at_once(tmp_path):
    assert traffic(tmp_path, "am_short", "cut", "abort").returncode != 0
    assert_unfinished(tmp_path)
    assert summary_of(tmp_path)["interfaces"][0]["endpoint_failures"] == 1


def test_report_is_whole_once_the_interfaces_are_closed_even_without_exit(tmp_path):
    traffic(tmp_path, "am_short", "_exit_after_closing").check()
    job = summary_of(tmp_path)
    assert (job["unfinished"], job["interfaces"][0]["messages_sent"]) == (0, COUNT)


@pytest.mark.ci
def test_server_that_sleeps_in_ucp_is_not_disturbed(tmp_path):
    result = DEBIAN.run([BUILD / "tests/uct/ucp_sleeper"], timeout=PATIENCE,
                        env={"UCX_TLS": RC.tls, "UCX_MLX4_REPORT": tmp_path})
    assert int(result.stdout.split()[1]) < 100, "it woke too often"
    assert max(lane["messages_received"] for lane in summary_of(tmp_path)["interfaces"]) >= 1000


@pytest.mark.parametrize("step, figure, count", [
    pytest.param("put_short", "puts", COUNT, marks=pytest.mark.ci),
    pytest.param("outage", "port_events", 2, marks=pytest.mark.full)])
def test_idle_process_stops_waking_for_its_report_until_it_has_news(tmp_path, step, figure, count):
    with running(tmp_path, "am_short", "await_line", step, "await_line") as go_on:
        before = await_report(tmp_path, "messages_sent", COUNT)
        [thread] = [task for task in Path(f"/proc/{before['pid']}/task").iterdir()
                    if (task / "comm").read_text() == "uct-mlx4-report\n"]

        def switches():
            return [line for line in (thread / "status").read_text().splitlines() if "ctxt" in line]
        time.sleep(6)  # longer than the longest pause
        at_rest = switches()
        time.sleep(6)
        assert switches() == at_rest
        go_on()
        assert await_report(tmp_path, figure, count)["seconds"] > before["seconds"] + 12
        go_on()
