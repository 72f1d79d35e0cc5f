# SPDX-License-Identifier: BSD-3-Clause
"""uct-mlx4-compare, with MPI jobs on the emulator, and with a script that stands for a real job."""

import json
import re
from pathlib import Path

import pytest
from harness import BUILD, SOURCE, run
from harness.stack import (DEBIAN, MPI_ENVIRONMENT, MPIRUN_OPTIONS, OLDEST_AND_NEWEST, sourcing,
                           stack_of)

COMPARE = BUILD / "uct-mlx4-compare"

# What a job leaves behind on a machine with a card. $stock is set on stock's side.
USE_ADAPTER = f"""
if [ "$stock" ]; then
    echo 'UCX  INFO    ep_cfg[1]: tag(rc_verbs/mlx4_0:1)' >"${{UCX_LOG_FILE%/*}}/n0.1"
else
    cp -r {SOURCE}/tests/report/version_1 "$UCX_MLX4_REPORT"
fi
"""


def compare(folder, *arguments, env=None):
    return run(sourcing(BUILD / "env.sh", [COMPARE, *arguments]), cwd=folder, check=False,
               env={**MPI_ENVIRONMENT, **(env or {})})


def compare_script(folder, script, *options, uses_adapter=True):
    script = f'stock=${{UCT_MLX4_DISABLE#n}}; {USE_ADAPTER * uses_adapter}{script}'
    return compare(folder, *options, "--", "sh", "-c", script)


def row(result, name):
    [cells] = re.findall(rf"^ *{name}((?: +[\d.%]+)+)$", result.stdout, re.MULTILINE)
    return [float(cell.rstrip("%")) for cell in cells.split()]


def ring(stack=DEBIAN):
    return [stack.tool("mpirun"), *MPIRUN_OPTIONS, "-n", 2,
            stack.compile("contrib/examples/mpi_ring.c")]


def assert_only_counts_and_predictions(result):
    assert "Predicted by the timing model" in result.stdout
    assert "Seconds" not in result.stdout and "Ratio" not in result.stdout
    assert "Exit status: agreed" in result.stdout and "Output: agreed." in result.stdout
    assert "stock selected rc_verbs, and uct-mlx4 sent over rc_mlx4" in result.stdout
    assert "mpi_ring ran for" in result.stdout
    # Both sides move the same bytes, so neither may include the other's.
    for name in ("bytes sent", "links busy", "adapters busy"):
        assert row(result, name)[2] == pytest.approx(1, abs=0.2)


def test_job_that_starts_the_emulator_gets_its_counts_and_predictions(tmp_path):
    result = compare(tmp_path, "-n", 1, "--dir", "my runs", "--", "mlx4sim", "run", "--", *ring(),
                     env={"UCX_TLS": "rc,self"}).check()
    assert_only_counts_and_predictions(result)
    totals = [json.loads((tmp_path / f"my runs/{side}.1/stats.json").read_text())["total"]
              for side in ("stock", "uct-mlx4")]
    assert row(result, "completions")[:2] == [total["cqes"] for total in totals]
    assert row(result, "requests in flight")[:2] == \
        pytest.approx([total["flight_ns"] / 1e6 for total in totals], abs=0.001)


@pytest.mark.ci
@pytest.mark.parametrize("version", OLDEST_AND_NEWEST)
def test_so_does_a_job_within_the_emulator(tmp_path, version):
    stack = stack_of(version)
    assert_only_counts_and_predictions(stack.run(
        [COMPARE, "-n", 1, "--", *ring(stack)], cwd=tmp_path,
        env={**MPI_ENVIRONMENT, "UCX_TLS": "rc,self", "PATH": f"{BUILD}:/usr/bin:/bin"}))


@pytest.mark.ci
@pytest.mark.parametrize("tls, verdict", [
    ("sm,self", "stock NEVER USED IT, and uct-mlx4 NEVER USED IT"),
    ("rc_v,self", "stock selected rc_verbs, and uct-mlx4 NEVER USED IT"),
    ("rc_mlx4,ud_mlx4,sm,self", "stock NEVER USED IT, and uct-mlx4")])
def test_side_that_never_used_the_adapter_is_named(tmp_path, tls, verdict):
    result = compare(tmp_path, "-n", 1, "--", "mlx4sim", "run", "--", *ring(), env={"UCX_TLS": tls})
    assert result.returncode == 1 and verdict in result.stdout, str(result)
    assert ("UCX complained" in result.stdout) == ("mlx4" in tls)


def test_sides_take_turns_and_their_times_are_set_side_by_side(tmp_path):
    script = 'printf $UCT_MLX4_DISABLE >>turns; [ -z "$stock" ] || sleep 1'
    result = compare_script(tmp_path, script, "-n", 2).check()
    assert (tmp_path / "turns").read_text() == "ynyn"
    stock, ours = row(result, "median")
    assert 1 <= row(result, "fastest")[0] <= stock <= row(result, "slowest")[0] and ours < stock
    [ratio] = re.findall(r"took ([\d.]+) times as long as on stock", result.stdout)
    assert float(ratio) == pytest.approx(ours / stock, abs=0.02)
    assert len(row(result, "spread")) == 2 and "noise" not in result.stdout
    assert "2 processes on 2 hosts" in result.stdout


@pytest.mark.ci
@pytest.mark.parametrize("runs, script, remark", [
    (1, ":", "shows no spread"),
    (2, 'case $UCX_LOG_FILE in *.2/log/*) sleep 0.5 ;; esac', "times overlap")])
def test_ratio_that_may_be_noise_is_said_to_be(tmp_path, runs, script, remark):
    assert remark in compare_script(tmp_path, script, "-n", runs).check().stdout


@pytest.mark.parametrize("script, options, verdict, status", [
    ("echo same", [], "agreed.", 0),
    (":", [], "there was none", 0),
    (r"printf 'caf\351\n'", [], "agreed.", 0),
    ('[ "$stock" ] && echo a && echo b || { echo b; echo a; }', [], "agreed, but for the order", 0),
    ("echo energy $stock", [], "DIFFERED", 1),
    ("echo time $$", [], "cannot be compared", 0),
    ("echo same; echo time $$", ["--ignore", "^time"], "agreed.", 0),
    ("echo energy $stock; echo time $$", ["--ignore", "^time"], "DIFFERED", 1)])
def test_output_is_compared(tmp_path, script, options, verdict, status):
    result = compare_script(tmp_path, script, "-n", 2, *options)
    assert f"Output: {verdict}" in result.stdout and result.returncode == status, str(result)


@pytest.mark.parametrize("script, verdict", [
    ('[ "$stock" ] || { echo it broke >&2; exit 3; }', "DIFFERED; it was 0 on stock and 3 with"),
    ("echo it broke >&2; kill -KILL $$", "agreed; it was 137 on stock and 137 with")])
def test_failed_job_is_neither_repeated_nor_measured(tmp_path, script, verdict):
    result = compare_script(tmp_path, script, "--dir", "runs")
    assert result.returncode == 1 and f"Exit status: {verdict}" in result.stdout
    assert "it broke" in result.stdout and "Ratio" not in result.stdout
    assert sorted(path.name for path in (tmp_path / "runs").iterdir()) == ["stock.1", "uct-mlx4.1"]


@pytest.mark.ci
@pytest.mark.parametrize("interrupt, options, status", [
    (":", ["--timeout", 1], 1), ("kill -TERM $PPID", [], 130)], ids=["time_out", "signal"])
def test_job_is_ended_with_its_children(tmp_path, interrupt, options, status):
    script = f'[ "$stock" ] || exit 0; sleep 100 & echo $! >child; sleep 0.2; {interrupt}; wait'
    result = compare_script(tmp_path, script, *options)
    assert result.returncode == status and ("stock.1 timed out" in result.stdout) == bool(options)
    child = Path("/proc", (tmp_path / "child").read_text().strip(), "stat")
    assert not child.exists() or child.read_text().split()[2] == "Z"


def test_job_that_leaves_no_trace_of_ucx_is_told_how_to_pass_the_variables_on(tmp_path):
    result = compare_script(tmp_path, ":", "-n", 1, uses_adapter=False)
    assert result.returncode == 1 and "-x UCX_MLX4_REPORT" in result.stdout


def test_each_run_reads_the_file_that_is_the_standard_input(tmp_path):
    (tmp_path / "input").write_text("deck\n")
    run(sourcing(BUILD / "env.sh", ["sh", "-c", f"{COMPARE} -n 1 --dir runs -- cat <input"]),
        cwd=tmp_path, check=False)
    assert [file.read_text() for file in tmp_path.glob("runs/*/stdout")] == ["deck\n"] * 2


@pytest.mark.parametrize("arguments, phrase", [
    ([], "give the job's command"), (["--"], "give the job's command"),
    (["-n", "0", "--", "true"], "positive"), (["--ignore", "(", "--", "true"], "no regular"),
    (["--", "absent"], "absent is not on PATH"), (["--dir", "/usr", "--", "true"], "not an empty"),
    (["--", "sh", "-c", "mlx4sim run -- true"], "first word"),
    (["--", "mlx4sim", "run", "--stats", "x", "true"], "leave out --stats")])
def test_mistake_is_refused_before_anything_runs(tmp_path, arguments, phrase):
    result = compare(tmp_path, *arguments)
    assert result.returncode == 2 and phrase in result.stderr and list(tmp_path.iterdir()) == []


def test_directory_that_cannot_be_made_is_named(tmp_path):
    (tmp_path / "file").touch()
    result = compare(tmp_path, "--dir", "file/runs", "--", "true")
    assert result.returncode == 1 and "cannot create file/runs" in result.stderr


def test_without_the_module_it_says_to_load_it(tmp_path):
    result = run([COMPARE, "--", "true"], cwd=tmp_path, check=False)
    assert result.returncode == 2 and "load the module" in result.stderr
