# SPDX-License-Identifier: BSD-3-Clause
"""Measures what our transports and the stock ones cost the host, on the same emulated adapter."""

import argparse
import functools
import json
import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Callable

from harness import SOURCE
from harness.process import end_commands_on_interrupt

from . import chart, gate, measure, report
from .rows import BUS_ROWS, JOB_SIZES, ROWS, TIMED_ROWS, TRANSPORTS, applies, is_exact

METHODS = ("instructions", "time", "bus", "memory")
BASELINE = SOURCE / "bench/baseline.json"
CHART = SOURCE / "docs/instructions.svg"
MANUAL = SOURCE / "docs/performance.md"

# Where in the results it goes, and the measurement.
Task = tuple[tuple[str, ...], Callable[[], Any]]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="./dev bench", description=__doc__,
        epilog=f"Results and callgrind profiles are kept in {measure.OUTPUT}.")
    parser.add_argument("-r", "--row", action="append", choices=ROWS, metavar="ROW",
                        help="only this row's instructions: " + ", ".join(ROWS))
    parser.add_argument("-t", "--transport", action="append", choices=TRANSPORTS)
    parser.add_argument("-m", "--method", action="append", choices=METHODS)
    parser.add_argument("--check", action="store_true",
                        help="count instructions, and fail if a ratio has dropped by more than 5%%")
    parser.add_argument("--record", action="store_true",
                        help="make this run the baseline, and the figures of docs/performance.md")
    options = parser.parse_args()
    options.whole = not (options.row or options.transport or options.method or options.check)
    if (options.record and not options.whole) or \
            (options.check and (options.row or options.transport or options.method)):
        parser.error("--check and --record take no other option")
    if not options.method:
        options.method = ["instructions"] if options.row or options.check else METHODS
    return options


def untimed_tasks(transport: str, rows: list[str], methods: list[str]) -> list[Task]:
    tasks: list[Task] = []

    def add(path: tuple[str, ...], method: Callable[..., Any], *arguments: Any) -> None:
        tasks.append((path, functools.partial(method, transport, *arguments)))

    if "instructions" in methods:
        groups = [[row for row in rows if not ROWS[row].whole_stack],
                  *([row] for row in rows if ROWS[row].whole_stack)]
        for group in filter(None, groups):
            add(("instructions", transport), measure.instructions, group)
    if "bus" in methods and (chosen := [row for row in BUS_ROWS if row in rows]):
        add(("bus", transport), measure.bus_work, chosen)
    if "memory" in methods:
        add(("idle_pinned_bytes", transport), measure.idle_pinned_bytes)
        for nodes, ranks in JOB_SIZES:
            add(("footprint", transport, f"{nodes} x {ranks}"), measure.footprint, nodes, ranks)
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
    for transport in options.transport or TRANSPORTS:
        rows = [row for row in options.row or ROWS if applies(row, transport)
                and (is_exact(row, transport) or not options.check)]
        untimed += untimed_tasks(transport, rows, options.method)
        if "time" in options.method and (chosen := [row for row in TIMED_ROWS if row in rows]):
            timed.append((("nanoseconds", transport),
                          functools.partial(measure.nanoseconds, transport, chosen)))
    if "memory" in options.method:
        untimed.append((("idle_pinned_bytes", report.UNSET),
                        functools.partial(measure.idle_pinned_bytes, None)))
    measure.whole_stack_program()  # once, before the tasks share it
    results: report.Results = {}
    run_tasks(untimed, results, workers=min(os.cpu_count() or 1, 4))
    run_tasks(timed, results, workers=1)
    return results


def record(results: report.Results) -> None:
    BASELINE.write_text(json.dumps(gate.ratios(results["instructions"]), indent=2, sort_keys=True)
                        + "\n")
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
    except AssertionError as failure:
        print(f"bench: a measurement failed: {failure}", file=sys.stderr)
        return 1
    print(f"\n{report.tables(results)}\nRatios are stock's cost over ours. None of this is wire "
          f"latency or bandwidth.\nJSON and callgrind profiles: {measure.OUTPUT}")
    (measure.OUTPUT / "results.json").write_text(json.dumps(results, indent=2) + "\n")
    if options.whole:
        CHART.write_text(chart.svg(results["instructions"]))
    if options.record:
        record(results)
    if options.check:
        dropped = gate.regressions(json.loads(BASELINE.read_text()),
                                   gate.ratios(results["instructions"]))
        print("\n".join(f"slower: {line}" for line in dropped) or "No ratio has dropped by 5%.")
        return 1 if dropped else 0
    return 0


sys.exit(main())
