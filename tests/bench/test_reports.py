# SPDX-License-Identifier: BSD-3-Clause
"""The benchmark's gate and tables, and run-osu, say what the figures say."""

import pytest
from harness import BUILD, SOURCE, run
from harness.stack import MPI_ENVIRONMENT, sourcing

from bench import gate, report

RECORDED = {"rc_mlx4": {"am_short_8": 6.0}}


@pytest.mark.parametrize("measured, fails", [({"am_short_8": 5.71}, False),
                                             ({"am_short_8": 5.69}, True), ({}, True)])
def test_gate_allows_five_percent_and_no_missing_row(measured, fails):
    assert bool(gate.regressions(RECORDED, {"rc_mlx4": measured})) == fails


@pytest.mark.parametrize("measured, fails", [({"cqes": 2.1}, False), ({"cqes": 2.12}, True),
                                             ({}, True)])
def test_gate_allows_a_count_five_percent_more(measured, fails):
    assert bool(gate.excesses({"rc_mlx4": {"cqes": 2.0}}, {"rc_mlx4": measured})) == fails


def test_table_sets_stocks_cost_over_ours_beside_ours_also_where_we_cost_more():
    text = report.tables({"instructions": {"rc_verbs": {"am_short_8": 480, "idle_progress": 270},
                                           "rc_mlx4": {"am_short_8": 96, "idle_progress": 540}}})
    assert [" ".join(line.split()) for line in text.splitlines()[4:]] == [
        "| am_short, header + 8 B | 480 | 96 (5.0x) |", "| idle progress | 270 | 540 (0.5x) |"]


def run_osu(folder, *options):
    return run(sourcing(BUILD / "env.sh", [SOURCE / "contrib/run-osu", folder, *options]),
               env=MPI_ENVIRONMENT, check=False)


def test_run_osu_sets_results_side_by_side_and_reports_a_failure(tmp_path):
    stand_in = tmp_path / "osu_latency"
    stand_in.write_text('#!/bin/sh\n[ "$UCX_TLS" != ud_mlx4,self ] || exit 1\n'
                        'printf "# Size    Latency (us)\\n8    ${#UCX_TLS}.00\\n"\n')
    stand_in.chmod(0o755)
    result = run_osu(tmp_path, "--test=latency", "--transport=xrc_mlx4", "--transport=ud_mlx4")
    assert result.returncode == 1
    assert "osu_latency: Latency (us) (emulated: meaningless)" in result.stdout
    assert ["8", "13.00", "failed"] in [line.split() for line in result.stdout.splitlines()]
    assert "Failed: osu_latency over ud_mlx4" in result.stdout


def test_run_osu_says_when_the_folder_has_no_benchmark(tmp_path):
    result = run_osu(tmp_path)
    assert result.returncode != 0 and "no built OSU benchmark" in result.stderr
