# SPDX-License-Identifier: BSD-3-Clause
"""The scorecard's sample, its arithmetic, its gate, and a job in lockstep."""

import pytest
from harness import SOURCE

from bench import gate, grid, prediction, scorecard, summary
from bench.grid import Cell, Job, Setup

OURS, STOCK, OPENIB = (Setup("1.13", 16, name) for name in ("rc_mlx4", "rc_verbs", "openib"))
PING = Cell("ping_pong", 8)


def test_the_sample_has_every_pattern_for_us_and_for_stock_in_each_kind_of_job():
    sampled = {(job.setup.stack, job.setup.transport, cell.pattern)
               for job in grid.jobs(1) for cell in job.cells}
    assert sampled >= {(stack, transport, pattern) for stack in grid.STACKS
                       for transport in (*grid.OURS.values(), *grid.STOCK.values())
                       for pattern in grid.PATTERNS}


def test_gated_cells_have_the_same_history_in_ci_as_in_the_whole_scorecard():
    whole = {(job.setup, job.group): job.cells for job in grid.jobs(1)}
    for job in grid.jobs(1, only_gated=True):
        assert whole[job.setup, job.group][:len(job.cells)] == job.cells


def test_every_gated_cell_of_ours_is_recorded():
    recorded = gate.from_text((SOURCE / "bench/scorecard.tsv").read_text())
    assert recorded.keys() >= {f"{job.setup} {cell}" for job in grid.jobs(1, only_gated=True)
                               for cell in job.cells if job.setup.transport.endswith("_mlx4")}


def test_another_seed_draws_other_sizes():
    sizes = [{cell.size for job in grid.jobs(seed) for cell in job.cells} for seed in (1, 2)]
    assert sizes[0] != sizes[1]


def test_a_lone_request_adds_its_stages_and_a_long_batch_takes_the_slowest():
    assert prediction.time_ns(path=1000, busy=100, cpus=[200, 300], batch=1) == 1500
    assert prediction.time_ns(path=100, busy=100, cpus=[200, 300], batch=1000) == \
        pytest.approx(300, abs=1)


def test_in_a_large_job_only_connected_transports_miss_the_qp_cache():
    halo = {"requests": 1, "pcie_ns": 20, "cpu_ns": 200}
    prices = {"message": 20, "descriptor": 10, "dma_read": 300, "sending_qps": 128,
              "receiving_qps": 256}

    def per_message(transport, ordered=False):
        return prediction.all_to_all_ns(halo, prices, transport, 4096, 16, ordered) / 4080 / 16
    assert per_message("ud_mlx4") == 40
    assert per_message("xrc_mlx4") == pytest.approx(40 + 300 * (1 - 256 / (16 * 255)))
    assert 40 < per_message("xrc_mlx4", ordered=True) < 60 < 338 < per_message("rc_mlx4", True)


DUMP = """events: Ir
ob=(1) /build/mpi_patterns
fn=(1) main
0x10 1 1000
cob=(2) /lib/libucp.so.0
cfn=(2) ucp_put
calls=3 0x20 1
* * 5000

ob=(2)
fn=(2)
0x20 1 30
cob=(3) /lib/libc.so.6
cfn=(3) madvise
calls=9 0x30 1
+2 * 6
+4 +1 12

ob=(3)
fn=(3)
0x30 1 3
+2 * 3
"""


def test_a_profile_counts_the_libraries_once_and_not_the_program():
    assert scorecard.read_dump(DUMP, "_patterns$") == {"instructions": 48, "system_calls": 3}


def scores_with(**ours):
    usual = {"predicted_us": 1.0, "instructions": 1000, "requests": 1.0}
    return {(OURS, PING): usual | ours,
            (STOCK, PING): {"predicted_us": 1.2, "instructions": 2400},
            (OPENIB, PING): {"predicted_us": 1.5, "instructions": 1600}}


@pytest.mark.parametrize("change, worse", [
    ({"instructions": 1040, "requests": 1.04}, []), ({"instructions": 1070}, ["instructions"]),
    ({"predicted_us": 1.07}, ["predicted_us"]), ({"requests": 1.1}, ["requests"])])
def test_gate_holds_a_cell_to_its_counts_and_to_its_lead_over_the_better_peer(change, worse):
    gated = [Job(OURS, grid.PAIR, (PING,))]
    recorded = gate.from_text(gate.to_text(gate.cells(scores_with(), gated)))
    assert recorded[f"{OURS} {PING}"]["lead_in_instructions"] == 1.6
    found = gate.worse_cells(recorded, gate.cells(scores_with(**change), gated))
    assert len(found) == len(worse) and all(name in line for name, line in zip(worse, found))
    assert gate.worse_cells(recorded, {})


def test_every_cell_that_is_behind_a_peer_is_listed():
    assert summary.behind(scores_with()) == ""
    assert summary.behind(scores_with(predicted_us=1.4)) == \
        "- ping_pong, rc_mlx4.1.13.16 behind stock: 0.86 at 8\n"


def test_a_job_in_lockstep_has_a_critical_path_of_one_flight_for_each_message():
    long = Cell("ping_pong", grid.MIB)
    scorecard.OUTPUT.mkdir(exist_ok=True)
    priced = scorecard.price(Job(OURS, grid.PAIR, (PING, long)))
    short = priced[str(PING)]
    assert short["rc_wqes"] == pytest.approx(2 * PING.steps, rel=0.02)
    assert short["critical_path_ns"] == pytest.approx(short["flight_ns"], rel=0.02)
    assert priced[str(long)]["registrations"] == 0
