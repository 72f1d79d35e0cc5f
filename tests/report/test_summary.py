# SPDX-License-Identifier: BSD-3-Clause
"""uct-mlx4-doctor --summarize, on real jobs and on reports that are made up to deserve advice."""

import json

import pytest
from harness import run
from harness.doctor import DOCTOR
from harness.jobs import OURS, run_over
from harness.stack import NEWEST, stack_of

NAME_THE_NODE = ["sh", "-c", 'SLURMD_NODENAME=n$OMPI_COMM_WORLD_RANK exec "$0"']


def summary_of(folder):
    return json.loads(run([DOCTOR, "--summarize", folder, "--json"]).stdout)


def findings_in(folder):
    return ["{topic}: {text} -> {cure}".format(**found) for found in summary_of(folder)["findings"]]


@pytest.mark.parametrize("transport", OURS, ids=str)
@pytest.mark.parametrize("version", [None, pytest.param(NEWEST, marks=pytest.mark.ci)])
def test_mpi_job_adds_up(tmp_path, version, transport):
    stack = stack_of(version)
    result = run_over(transport, 4, [stack.compile("contrib/examples/mpi_ring.c")], stack=stack,
                      env={"UCX_MLX4_REPORT": tmp_path})
    job = summary_of(tmp_path)
    assert job["processes"] == 4

    def total(*names):
        return sum(lane[name] for lane in job["interfaces"] for name in names)
    # The last acknowledgements of UCP's own may find their receiver gone.
    assert 0 <= total("messages_sent") - total("messages_received") <= 12
    assert total("bytes_sent", "put_bytes", "get_bytes") == \
        pytest.approx(result.total["sent_bytes"], rel=0.1)


def write_reports(folder, hosts=200, odd=None, everywhere=None, transport="rc_mlx4"):
    for rank in range(hosts):
        figures = {"messages_sent": 1000, "messages_received": 1000, "peak_pinned_bytes": 1 << 20,
                   "refused_registrations": 0, **(everywhere or {}), **(odd or {}).get(rank, {})}
        lane = {"transport": transport, "port": "mlx4_0:1", **figures}
        (folder / f"n{rank}.1.json").write_text(json.dumps(
            {"host": f"n{rank}", "job": "7.0", "pid": 1, "rank": rank, "ranks": hosts,
             "interfaces": [lane], **figures}))


def test_even_job_has_nothing_to_say(tmp_path):
    write_reports(tmp_path, odd={3: {"packets_resent": 5, "waits_for_credits": 50}})
    assert run([DOCTOR, "--summarize", tmp_path, "--strict"]).stdout.splitlines() == [
        "200 processes on 200 hosts; each pinned at most 1.0 MiB",
        "rc_mlx4/mlx4_0:1: sent 200000 messages (0 B), received 200000 (0 B)",
        "rc_mlx4/mlx4_0:1: 0 QPs, 50 waits for credits, 5 packets resent",
        "", "No host stands out, and nothing calls for advice."]


@pytest.mark.parametrize("figure, count, text", [
    ("packets_resent", 90, "packets resent for each process: n77 (90); the median host has 0"),
    ("port_events", 2, "port events for each process: n77 (2)"),
    ("endpoint_failures", 1, "failed connections for each process: n77 (1)"),
    ("refused_registrations", 3, "refused registrations for each process: n77 (3)"),
    ("waits_for_buffers", 500, "waits for each process: n77 (500)"),
    ("messages_received", 9000, "messages received for each process: n77 (9000)"),
    ("peak_pinned_bytes", 1 << 30, "pinned memory for each process: n77 (1.0 GiB)")])
def test_outlier_is_named(tmp_path, figure, count, text):
    write_reports(tmp_path, odd={77: {figure: count}})
    [outlier] = [line for line in findings_in(tmp_path) if line.startswith("outliers")]
    assert outlier.startswith(f"outliers: {text}")


@pytest.mark.parametrize("transport, figure, cure", [
    ("rc_mlx4", "waits_for_credits", "UCX_RC_MLX4_FC_WND_SIZE"),
    ("xrc_mlx4", "waits_for_credits", "UCX_XRC_MLX4_RX_SMALL_QUEUE_LEN"),
    ("ud_mlx4", "waits_for_credits", "UCX_UD_MLX4_MAX_WINDOW"),
    ("ud_mlx4", "waits_for_send_queue", "UCX_UD_MLX4_TX_QUEUE_LEN"),
    ("rc_mlx4", "waits_for_completion_queue", "UCX_RC_MLX4_TX_CQ_LEN"),
    ("rc_mlx4", "waits_for_buffers", "UCX_RC_MLX4_TX_MAX_BUFS"),
    ("xrc_mlx4", "refused_srq_growths", "UCX_XRC_MLX4_RX_QUEUE_LEN"),
    ("ud_mlx4", "packets_resent", "--fabric"),
    ("rc_mlx4", "port_events", "cable"),
    ("rc_mlx4", "endpoint_failures", "UCX_LOG_LEVEL=diag"),
    ("rc_mlx4", "refused_registrations", "ulimit -l")])
def test_advice_fits_the_figure(tmp_path, transport, figure, cure):
    write_reports(tmp_path, hosts=4, everywhere={figure: 400}, transport=transport)
    [advice] = findings_in(tmp_path)
    assert advice.startswith("advice") and cure in advice.split(" -> ")[1]


@pytest.mark.parametrize("get_bytes, is_advised", [(0, True), (1 << 30, False)])
def test_long_copied_messages_get_advice_if_they_are_a_tenth_of_the_bytes(tmp_path, get_bytes,
                                                                          is_advised):
    write_reports(tmp_path, hosts=4, everywhere={
        "long_copied_messages": 400, "long_copied_bytes": 400 << 16, "bytes_sent": 400 << 16,
        "get_bytes": get_bytes})
    assert ["UCX_RNDV_SEND_NBR_THRESH=32k" in line for line in findings_in(tmp_path)] == \
        [True] * is_advised


def test_missing_and_damaged_reports_are_named(tmp_path):
    write_reports(tmp_path, hosts=4)
    (tmp_path / "n1.1.json").write_text('{"host": "n1", "jo')
    damaged, missing = findings_in(tmp_path)
    assert "n1.1.json" in damaged and "no report from rank 1 " in missing


def test_reports_of_two_launches_are_said_to_be_so(tmp_path):
    write_reports(tmp_path, hosts=4, odd={1: {"job": "8.0"}})
    assert "reports of 2 launches" in findings_in(tmp_path)[0]


@pytest.mark.parametrize("name, phrase", [(".", "UCX_MLX4_REPORT="), ("absent", "cannot read")])
def test_directory_without_reports_is_refused(tmp_path, name, phrase):
    result = run([DOCTOR, "--summarize", tmp_path / name], check=False)
    assert result.returncode == 1 and phrase in result.stderr
