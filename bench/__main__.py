# SPDX-License-Identifier: BSD-3-Clause
"""Measures what our transports and the stock ones cost the host, on the same emulated adapter."""

import argparse
import fnmatch
import functools
import json
import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Callable, Iterable

import pytest
from harness import SOURCE
from harness.process import end_commands_on_interrupt

from . import chart, gate, measure, report
from .rows import (BUS_ROWS, CONNECTED, DEBIANS, JOB_SIZES, MPI_ROWS, MPI_STACKS, OPENIB, ROWS,
                   STOCK_OF, SWEEP_ROWS, TIMED_ROWS, TRANSPORTS, Row, applies)

METHODS = ("instructions", "time", "bus", "commands", "memory")
CHECKED_METHODS = ["instructions", "bus", "commands"]
BASELINE = SOURCE / "bench/baseline.json"
MANUAL = SOURCE / "docs/performance.md"

# Where in the results it goes, and the measurement.
Task = tuple[tuple[str, ...], Callable[[], Any]]


def rows_matching(pattern: str) -> list[str]:
    if not (rows := fnmatch.filter([*ROWS, *MPI_ROWS, *SWEEP_ROWS], pattern)):
        raise argparse.ArgumentTypeError(f"no row matches '{pattern}'; --help lists them")
    return rows


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="./dev bench", description=__doc__,
        epilog=f"Results and callgrind profiles are kept in {measure.OUTPUT}.")
    parser.add_argument("-r", "--row", action="extend", type=rows_matching, metavar="ROW",
                        help="only the instructions of this row, or of those that match a "
                             "pattern such as 'round_trip_*': " + ", ".join([*ROWS, *MPI_ROWS])
                        + "; or message_, put_ or get_ and a size from 2048 to 4194304")
    parser.add_argument("-t", "--transport", action="append", choices=[*TRANSPORTS, OPENIB])
    parser.add_argument("-u", "--ucx", action="append", choices=MPI_STACKS,
                        help="only this UCX for the rows between two MPI ranks")
    parser.add_argument("-m", "--method", action="append", choices=METHODS)
    parser.add_argument("--check", action="store_true",
                        help="fail if a ratio or a count is more than 5%% worse than the baseline")
    parser.add_argument("--record", action="store_true",
                        help="make this run the baseline, and the figures of docs/performance.md")
    options = parser.parse_args()
    is_partial = options.row or options.transport or options.method or options.ucx
    options.whole = not (is_partial or options.check)
    if (options.record and not options.whole) or (options.check and is_partial):
        parser.error("--check and --record take no other option")
    if not options.method:
        options.method = CHECKED_METHODS if options.check \
            else ["instructions"] if options.row else METHODS
    return options


def task(path: tuple[str, ...], method: Callable[..., Any], *arguments: Any) -> Task:
    return path, functools.partial(method, *arguments)


def chosen_of(rows: Iterable[str], options: argparse.Namespace) -> list[str]:
    """With the parts of each sum that was asked for."""
    asked = {part for row in options.row or rows for part in (row, *ROWS.get(row, Row("")).parts)}
    return [row for row in rows if row in asked]


def long_tasks(transport: str, options: argparse.Namespace) -> list[Task]:
    """MPI between two ranks, and the sweep. Builds their programs, before tasks share them."""
    tasks = []
    for version in options.ucx or MPI_STACKS:
        rows = chosen_of(MPI_ROWS, options)
        if rows and transport in (*MPI_STACKS[version].peers, *CONNECTED):
            measure.pair_program(version)
            tasks.append(task(("mpi", version, transport), measure.mpi_pair, transport, version,
                              rows))
    if (rows := chosen_of(SWEEP_ROWS, options)) and transport in ("rc_verbs", *CONNECTED):
        measure.sweep_program()
        tasks.append(task(("sweep", transport), measure.sweep, transport, rows))
    return tasks


def untimed_tasks(transport: str, rows: list[str], options: argparse.Namespace) -> list[Task]:
    tasks = []
    if "instructions" in options.method:
        groups = [[row for row in rows if not ROWS[row].whole_stack and not ROWS[row].parts],
                  *([row] for row in rows if ROWS[row].whole_stack)]
        tasks += [task(("instructions", transport), measure.instructions, transport, group)
                  for group in groups if group]
    if options.check and transport not in CONNECTED:  # the gate compares our counts with our own
        return tasks
    if "bus" in options.method and (chosen := [row for row in BUS_ROWS if row in rows]):
        tasks.append(task(("bus", transport), measure.bus_work, transport, chosen))
    if "commands" in options.method:
        tasks.append(task(("commands", transport), measure.commands, transport))
    if "memory" in options.method:
        tasks.append(task(("idle_pinned_bytes", transport), measure.idle_pinned_bytes, transport))
        tasks += [task(("footprint", transport, f"{nodes} x {ranks}"), measure.footprint,
                       transport, nodes, ranks) for nodes, ranks in JOB_SIZES]
    return tasks


def run_tasks(tasks: list[Task], results: report.Results, workers: int) -> None:
    pool = ThreadPoolExecutor(workers)
    try:
        for index, (path, future) in enumerate([(p, pool.submit(task)) for p, task in tasks]):
            print(f"[{index + 1}/{len(tasks)}] {' '.join(path)}", file=sys.stderr)
            value = future.result()
            parent = functools.reduce(lambda at, key: at.setdefault(key, {}), path[:-1], results)
            earlier = parent.get(path[-1])
            parent[path[-1]] = earlier | value if earlier else value
    finally:
        pool.shutdown(cancel_futures=True)


def measure_all(options: argparse.Namespace) -> report.Results:
    untimed: list[Task] = []
    timed: list[Task] = []
    for transport in options.transport or [*TRANSPORTS, OPENIB]:
        if "instructions" in options.method:
            untimed += long_tasks(transport, options)
        if transport == OPENIB:
            continue
        rows = [row for row in chosen_of(ROWS, options) if applies(row, transport)
                and not (options.check and ROWS[row].like and transport not in STOCK_OF)]
        untimed += untimed_tasks(transport, rows, options)
        if "time" in options.method and (chosen := [row for row in TIMED_ROWS if row in rows]):
            timed.append(task(("nanoseconds", transport), measure.nanoseconds, transport, chosen))
    if "memory" in options.method:
        untimed.append(task(("idle_pinned_bytes", report.UNSET), measure.idle_pinned_bytes, None))
    measure.whole_stack_program()  # once, before the tasks share it
    results: report.Results = {}
    run_tasks(untimed, results, workers=min(os.cpu_count() or 1, 4))
    run_tasks(timed, results, workers=1)
    for counts in results.get("instructions", {}).values():
        counts |= {name: round(sum(counts[part] for part in row.parts), 1)
                   for name, row in ROWS.items() if row.parts and counts.keys() >= set(row.parts)}
    return results


def record(results: report.Results) -> None:
    BASELINE.write_text(json.dumps(gate.baseline(results), indent=2, sort_keys=True) + "\n")
    with open("/proc/cpuinfo") as cpus:
        cpu = re.findall(r"model name\s*: (.*)", cpus.read()) or ["an unnamed CPU"]
    figures = f"Times were taken on {cpu[0]}.\n\n{report.tables(results)}"
    MANUAL.write_text(re.sub(r"(?s)(<!-- figures -->\n).*(<!-- end of figures -->)",
                             lambda marks: f"{marks[1]}{figures}{marks[2]}", MANUAL.read_text()))


def main() -> int:
    options = parse_arguments()
    end_commands_on_interrupt()
    try:
        results = measure_all(options)
    except KeyboardInterrupt:
        return 130
    except (AssertionError, pytest.skip.Exception) as failure:  # the latter without micromamba
        print(f"bench: a measurement failed: {failure}", file=sys.stderr)
        return 1
    print(f"\n{report.tables(results)}\nRatios are stock's cost over ours. None of this is wire "
          f"latency or bandwidth.\nJSON and callgrind profiles: {measure.OUTPUT}")
    (measure.OUTPUT / "results.json").write_text(json.dumps(results, indent=2) + "\n")
    if options.whole:
        (SOURCE / "docs/instructions.svg").write_text(chart.operations(results["instructions"]))
        (SOURCE / "docs/round_trip.svg").write_text(chart.round_trips(results["mpi"][DEBIANS]))
    if options.record:
        record(results)
    if options.check:
        recorded, measured = json.loads(BASELINE.read_text()), gate.baseline(results)
        worse = gate.regressions(recorded["ratios"], measured["ratios"]) + \
            gate.excesses(recorded["counts"], measured["counts"])
        print("\n".join(f"worse: {line}" for line in worse) or "Nothing is worse by 5%.")
        return 1 if worse else 0
    return 0


sys.exit(main())
