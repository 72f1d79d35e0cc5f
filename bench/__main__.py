# SPDX-License-Identifier: BSD-3-Clause
"""Measures our transports beside the stock ones on the emulator, and predicts their times."""

import argparse
import fnmatch
import functools
import json
import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Callable, Iterable, Iterator, TypeVar

import pytest
from harness import SOURCE
from harness.process import end_commands_on_interrupt

from . import chart, gate, grid, infinihost, measure, published, report, scorecard, summary
from .rows import (BUS_ROWS, CONNECTED, JOB_SIZES, ROWS, STOCK_OF, TIMED_ROWS, TRANSPORTS, Row,
                   applies)

UCT_METHODS = ("instructions", "time", "bus", "commands", "memory")
METHODS = (*UCT_METHODS, "scorecard", "model", "infinihost")
CHECKED_METHODS = ["instructions", "bus", "commands", "scorecard"]
BASELINE = SOURCE / "bench/baseline.json"
GATED_CELLS = SOURCE / "bench/scorecard.tsv"
DOCS = SOURCE / "docs"
USUAL_SEED = 1
WORKERS = min(os.cpu_count() or 1, 4)

Value = TypeVar("Value")
# Where in the results it goes, and the measurement.
Task = tuple[tuple[str, ...], Callable[[], Any]]


def rows_matching(pattern: str) -> list[str]:
    if not (rows := fnmatch.filter(ROWS, pattern)):
        raise argparse.ArgumentTypeError(f"no row matches '{pattern}'; --help lists them")
    return rows


def message_size(word: str) -> int:
    if not word.isdecimal() or not 1 <= int(word) <= grid.LONGEST:
        raise argparse.ArgumentTypeError(f"'{word}' is no number from 1 to {grid.LONGEST}")
    return int(word)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="./dev bench", description=__doc__,
        epilog=f"Results and callgrind profiles are kept in {measure.OUTPUT}.")
    parser.add_argument("-m", "--method", action="append", choices=METHODS,
                        help="model compares the timing model with published measurements; "
                             "infinihost counts on those cards, with the verbs engine")
    parser.add_argument("-t", "--transport", action="append", choices=[*TRANSPORTS, grid.OPENIB])
    parser.add_argument("-r", "--row", action="extend", type=rows_matching, metavar="ROW",
                        help="only the instructions of this UCT call, or of those that match a "
                             "pattern such as 'am_short_*': " + ", ".join(ROWS))
    parser.add_argument("--check", action="store_true",
                        help="fail if a ratio or a count is more than 5%% worse than recorded")
    parser.add_argument("--record", action="store_true",
                        help="make this run the baseline, and the figures and charts in docs/")
    cells = parser.add_argument_group("cells of the scorecard")
    patterns = [*grid.PATTERNS, grid.START_UP]
    cells.add_argument("-p", "--pattern", action="append", choices=patterns, metavar="PATTERN",
                       help="only this pattern, with all figures of each cell: "
                            + ", ".join(patterns))
    cells.add_argument("-s", "--size", action="extend", nargs="+", type=message_size,
                       metavar="BYTES", help="with --pattern: these sizes")
    cells.add_argument("-n", "--ranks-per-node", action="append", type=int,
                       choices=grid.RANKS_A_NODE,
                       help=f"with --pattern; the default is {grid.USUAL_RANKS_A_NODE}")
    cells.add_argument("-u", "--ucx", action="append", choices=grid.STACKS)
    cells.add_argument("--seed", type=int, default=USUAL_SEED, help="draws some of the sizes")
    options = parser.parse_args()

    is_narrowed = options.row or options.transport or options.pattern or options.ucx \
        or options.seed != USUAL_SEED
    if (options.size or options.ranks_per_node) and not options.pattern:
        parser.error("--size and --ranks-per-node need --pattern")
    if options.check and (is_narrowed or options.record):
        parser.error("--check takes no other option than --method scorecard")
    if options.check and options.method not in (None, ["scorecard"]):
        parser.error("--check takes no other method than scorecard")
    if options.record and (is_narrowed or set(options.method or ()) & set(UCT_METHODS)):
        parser.error("--record takes no other option than --method scorecard, model or infinihost")
    options.method = options.method or (
        ["instructions"] * bool(options.row) + ["scorecard"] * bool(options.pattern)
        or (CHECKED_METHODS if options.check else METHODS))
    return options


def task(path: tuple[str, ...], method: Callable[..., Any], *arguments: Any) -> Task:
    return path, functools.partial(method, *arguments)


def chosen_of(rows: Iterable[str], options: argparse.Namespace) -> list[str]:
    """With the parts of each sum that was asked for."""
    asked = {part for row in options.row or rows for part in (row, *ROWS.get(row, Row("")).parts)}
    return [row for row in rows if row in asked]


def untimed_tasks(transport: str, rows: list[str], options: argparse.Namespace) -> list[Task]:
    tasks = []
    if "instructions" in options.method and (
            counted := [row for row in rows if not ROWS[row].parts]):
        tasks.append(task(("instructions", transport), measure.instructions, transport, counted))
    if options.check and transport not in CONNECTED:  # the gate compares our counts with our own
        return tasks
    if "bus" in options.method and (chosen := [row for row in BUS_ROWS if row in rows]):
        tasks.append(task(("bus", transport), measure.bus_work, transport, chosen))
    if "commands" in options.method:
        tasks.append(task(("commands", transport), measure.commands, transport))
    if "memory" in options.method:
        tasks.append(idle_memory_task(transport))
        tasks += [task(("footprint", transport, f"{nodes} x {ranks}"), measure.footprint,
                       transport, nodes, ranks) for nodes, ranks in JOB_SIZES]
    return tasks


def idle_memory_task(transport: str) -> Task:
    return task(("idle_pinned_bytes", transport), measure.idle_pinned_bytes,
                scorecard.program(grid.DEBIANS, "mpi"),
                None if transport == report.UNSET else transport)


def run_all(tasks: list[tuple[str, Callable[[], Value]]], workers: int) -> Iterator[Value]:
    pool = ThreadPoolExecutor(workers)
    try:
        for index, (name, future) in enumerate([(name, pool.submit(run)) for name, run in tasks]):
            print(f"[{index + 1}/{len(tasks)}] {name}", file=sys.stderr)
            yield future.result()
    finally:
        pool.shutdown(cancel_futures=True)


def run_tasks(tasks: list[Task], results: report.Results, workers: int) -> None:
    values = run_all([(" ".join(path), run) for path, run in tasks], workers)
    for value, (path, _) in zip(values, tasks):
        parent = functools.reduce(lambda at, key: at.setdefault(key, {}), path[:-1], results)
        parent[path[-1]] = value


def measure_uct(options: argparse.Namespace) -> report.Results:
    untimed: list[Task] = []
    timed: list[Task] = []
    for transport in (name for name in options.transport or TRANSPORTS if name in TRANSPORTS):
        rows = [row for row in chosen_of(ROWS, options) if applies(row, transport)
                and not (options.check and ROWS[row].like and transport not in STOCK_OF)]
        untimed += untimed_tasks(transport, rows, options)
        if "time" in options.method and (chosen := [row for row in TIMED_ROWS if row in rows]):
            timed.append(task(("nanoseconds", transport), measure.nanoseconds, transport, chosen))
    if "memory" in options.method:
        untimed.append(idle_memory_task(report.UNSET))
    results: report.Results = {}
    run_tasks(untimed, results, WORKERS)
    run_tasks(timed, results, workers=1)
    for counts in results.get("instructions", {}).values():
        counts |= {name: round(sum(counts[part] for part in row.parts), 1)
                   for name, row in ROWS.items() if row.parts and counts.keys() >= set(row.parts)}
    return results


def measure_scorecard(options: argparse.Namespace) -> scorecard.Scores:
    jobs = grid.jobs(options.seed, only_gated=options.check) if not options.pattern else [
        job for job in grid.chosen_jobs(options.seed, options.pattern, options.size)
        if job.setup.ranks_a_node in (options.ranks_per_node or [grid.USUAL_RANKS_A_NODE])]
    jobs = [job for job in jobs if job.setup.stack in (options.ucx or grid.STACKS)
            and job.setup.transport in (options.transport or grid.SIZE_OF_JOB)]
    assert jobs, "the scorecard has no such cell"
    return measure_jobs(jobs)


def measure_jobs(jobs: list[grid.Job]) -> scorecard.Scores:
    for job in jobs:  # builds each program once, before the jobs share it
        scorecard.program(job.setup.stack, job.group.program)
    # One job more than there are cores, since a job also sleeps.
    parts = run_all([(f"{job.group.name} {job.setup}", functools.partial(scorecard.measure, job))
                     for job in jobs], WORKERS + 1)
    return {key: figures for part in parts for key, figures in part.items()}


def record_tables(tables: dict[str, str]) -> None:
    """Each replaces what stands between the marks of its name in the manual."""
    for page in (DOCS / "performance.md", DOCS / "other-adapters.md", DOCS / "dev/method.md"):
        page.write_text(re.sub(r"(?s)(<!-- ([\w ]+) -->\n)(.*?)(<!-- end -->)",
                               lambda found: found[1] + tables.get(found[2], found[3]) + found[4],
                               page.read_text()))


def uct_part(options: argparse.Namespace) -> list[str]:
    """This and the next print their tables, and return what is worse than recorded."""
    results = measure_uct(options)
    if not results:
        return []
    print(f"\n{report.tables(results)}\nRatios are stock's cost over ours.")
    (measure.OUTPUT / "results.json").write_text(json.dumps(results, indent=2) + "\n")
    if options.record:
        BASELINE.write_text(json.dumps(gate.baseline(results), indent=2, sort_keys=True) + "\n")
        with open("/proc/cpuinfo") as cpus:
            cpu = re.findall(r"model name\s*: (.*)", cpus.read()) or ["an unnamed CPU"]
        record_tables({"uct": f"Times were taken on {cpu[0]}.\n\n{report.tables(results)}"})
    if not options.check:
        return []
    recorded, measured = json.loads(BASELINE.read_text()), gate.baseline(results)
    return gate.regressions(recorded["ratios"], measured["ratios"]) + \
        gate.excesses(recorded["counts"], measured["counts"])


def scorecard_part(options: argparse.Namespace) -> list[str]:
    if "scorecard" not in options.method:
        return []
    scores = measure_scorecard(options)
    (measure.OUTPUT / "scorecard.tsv").write_text(gate.to_text(
        {f"{setup} {cell}": figures for (setup, cell), figures in scores.items()}))
    tables = {"cells": summary.cells(scores)} if options.pattern \
        else summary.tables(scores, scorecard.emulator_prices())
    print("", *tables.values(), summary.behind(scores), sep="\n")
    if not (options.record or options.check):
        return []
    gated = gate.cells(scores, grid.jobs(USUAL_SEED, only_gated=True))
    if options.record:
        GATED_CELLS.write_text(gate.to_text(gated))
        (DOCS / "predicted.svg").write_text(chart.latency_and_bandwidth(scores))
        (DOCS / "scorecard.svg").write_text(chart.scorecard_map(scores))
        record_tables(tables)
    return gate.worse_cells(gate.from_text(GATED_CELLS.read_text()), gated)


def model_part(options: argparse.Namespace) -> None:
    if "model" in options.method:
        tables = summary.model_errors(published.FIGURES, published.predictions(published.FIGURES))
        print("", *tables.values(), sep="\n")
        if options.record:
            record_tables(tables)


def infinihost_part(options: argparse.Namespace) -> None:
    if "infinihost" in options.method:
        tables = infinihost.tables(measure_jobs(infinihost.jobs()))
        print("", *tables.values(), sep="\n")
        if options.record:
            record_tables(tables)


def main() -> int:
    options = parse_arguments()
    end_commands_on_interrupt()
    try:
        worse = [*uct_part(options), *scorecard_part(options)]
        model_part(options)
        infinihost_part(options)
    except KeyboardInterrupt:
        return 130
    except (AssertionError, pytest.skip.Exception) as failure:  # the latter without micromamba
        print(f"bench: a measurement failed: {failure}", file=sys.stderr)
        return 1
    print(f"Nothing here was measured on hardware. All figures and profiles: {measure.OUTPUT}")
    if options.check:
        print("\n".join(f"worse: {line}" for line in worse) or "Nothing is worse by 5%.")
    return 1 if worse else 0


if __name__ == "__main__":
    sys.exit(main())
