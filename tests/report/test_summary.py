# SPDX-License-Identifier: BSD-3-Clause
"""uct-mlx4-doctor --summarize, on real jobs and on reports that are made up to deserve advice."""

import json
import re

import pytest
from harness import BUILD, SOURCE, run
from harness.doctor import DOCTOR, findings_in, summary_of
from harness.jobs import OURS, assert_quiet, run_over
from harness.manual import documented_settings
from harness.process import VERSION
from harness.stack import DEBIAN, NEWEST, stack_of

NAME_THE_NODE = ["sh", "-c", 'SLURMD_NODENAME=n$OMPI_COMM_WORLD_RANK exec "$0"']


@pytest.mark.parametrize("transport", OURS, ids=str)
@pytest.mark.parametrize("version", [None, pytest.param(NEWEST, marks=pytest.mark.ci)])
def test_mpi_job_adds_up(tmp_path, version, transport):
    stack = stack_of(version)
    result = run_over(transport, 4, [stack.compile("contrib/examples/mpi_ring.c")], stack=stack,
                      env={"UCX_MLX4_REPORT": tmp_path})
    job = summary_of(tmp_path)
    assert (job["processes"], job["unfinished"]) == (4, 0)
    assert (job["programs"], job["versions"]) == (["mpi_ring"], [VERSION])
    assert 0 < job["seconds"] < 120

    def total(*names):
        return sum(lane[name] for lane in job["interfaces"] for name in names)
    # The last acknowledgements of UCP's own may find their receiver gone.
    assert 0 <= total("messages_sent") - total("messages_received") <= 12
    assert total("bytes_sent", "put_bytes", "get_bytes") == \
        pytest.approx(result.total["sent_bytes"], rel=0.1)


def test_reports_of_version_1_open_whole():
    """Commit 89a4de5 wrote them, for two ranks of the example mpi_ring."""
    folder = SOURCE / "tests/report/version_1"
    reports = [json.loads(file.read_text()) for file in folder.iterdir()]
    job = summary_of(folder)
    assert (job["processes"], job["hosts"], job["unfinished"], job["findings"]) == (2, 2, 0, [])
    assert job["peak_pinned_bytes"] == reports[0]["peak_pinned_bytes"]
    for summed, *lanes in zip(job["interfaces"], *(report["interfaces"] for report in reports)):
        for name, value in lanes[0].items():
            assert summed[name] == (value if isinstance(value, str) else value + lanes[1][name])
    assert run([DOCTOR, "--summarize", folder]).stdout.splitlines()[:2] == [
        "2 processes on 2 hosts; each pinned at most 8.9 MiB",
        "rc_mlx4/mlx4_0:1: sent 443 messages (1.7 MiB), received 443 (1.7 MiB, 36% by eager ring), "
        "80 gets (25.0 MiB)"]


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


def test_programs_duration_and_versions_are_named(tmp_path):
    write_reports(tmp_path, hosts=3, everywhere={"program": "a", "version": "0.2.0", "seconds": 7},
                  odd={1: {"program": "b", "version": "0.3.0", "seconds": 61.5}})
    assert run([DOCTOR, "--summarize", tmp_path]).stdout.splitlines()[1] == \
        "a and b ran for 61.5 s, with uct-mlx4 0.2.0 and 0.3.0"


@pytest.mark.parametrize("figure, count, text", [
    ("packets_lost", 30, "packets lost for each process: n77 (30)"),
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
    ("xrc_mlx4", "waits_for_credits", "UCX_RC_MLX4_MAX_NUM_EPS=inf"),
    ("ud_mlx4", "waits_for_credits", "UCX_UD_MLX4_MAX_WINDOW"),
    ("ud_mlx4", "waits_for_send_queue", "UCX_UD_MLX4_TX_QUEUE_LEN"),
    ("rc_mlx4", "waits_for_completion_queue", "UCX_RC_MLX4_TX_CQ_LEN"),
    ("rc_mlx4", "waits_for_buffers", "UCX_RC_MLX4_TX_MAX_BUFS"),
    ("xrc_mlx4", "refused_srq_growths", "UCX_XRC_MLX4_RX_QUEUE_LEN"),
    ("rc_mlx4", "refused_srq_growths", "UCX_RC_MLX4_RX_QUEUE_LEN"),
    ("ud_mlx4", "packets_lost", "--fabric"),
    ("ud_mlx4", "packets_resent", "--fabric"),
    ("rc_mlx4", "port_events", "cable"),
    ("rc_mlx4", "endpoint_failures", "UCX_LOG_LEVEL=diag"),
    ("rc_mlx4", "refused_registrations", "ulimit -l")])
def test_advice_fits_the_figure(tmp_path, transport, figure, cure):
    write_reports(tmp_path, hosts=4, everywhere={figure: 400}, transport=transport)
    [advice] = findings_in(tmp_path)
    assert advice.startswith("advice") and cure in advice.split(" -> ")[1]


@pytest.mark.parametrize("cause", ["duplicate_packets", "receive_overflows"])
@pytest.mark.parametrize("transport", OURS, ids=str)
def test_each_advised_setting_has_a_value_that_the_transport_takes(tmp_path, transport, cause):
    write_reports(tmp_path, hosts=1, transport=transport.name, everywhere=dict.fromkeys(
        ["waits_for_credits", "waits_for_send_queue", "waits_for_buffers", "packets_resent", cause]
        + ["waits_for_completion_queue", "refused_srq_growths"] * (transport.name != "ud_mlx4"),
        400))
    cures = " ".join(found["cure"] for found in summary_of(tmp_path)["findings"])
    advised = dict(re.findall(r"(UCX_\w+)=(\w+)", cures))
    assert set(re.findall(r"UCX_\w+", cures)) == advised.keys() <= documented_settings().keys()
    assert len(advised) >= 4 and not re.search(r"ulimit -l(?! unlimited)", cures)
    assert_quiet(DEBIAN.run([BUILD / "tests/report/traffic", transport.name, 10, "am_bcopy"],
                            env=advised))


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
