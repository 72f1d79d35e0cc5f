# SPDX-License-Identifier: BSD-3-Clause
"""Compares a run with the recorded one. Counts repeat, so CI can insist on them."""

from typing import Any

from .grid import PATTERNS, START_UP, Cell, Job
from .rows import CONNECTED, ROWS, STOCK_OF
from .scorecard import Scores
from .summary import over_better_peer

TOLERANCE = 0.05
# Lets a count that is nearly zero have one event more or less in a hundred operations.
SLACK = 0.01

# Of a cell: the figures that are compared with the better peer's, and those that are ours alone.
CELL_RATIOS = ("instructions", "predicted_us")
CELL_COUNTS = ("requests", "cqes", "copied_bytes", "registrations", "commands",
               "firmware_commands", "pinned_bytes")

Table = dict[str, dict[str, float]]


def ratios(results: dict[str, Any]) -> Table:
    """Stock's instructions over ours, by transport and row."""
    counts = results["instructions"]
    # Stock's timers fire in a row with 1,024 endpoints, so its row with one stands in.
    return {ours: {row: round(counts[stock][ROWS[row].like or row] / count, 2)
                   for row, count in counts[ours].items()}
            for ours, stock in STOCK_OF.items()}


def counts(results: dict[str, Any]) -> Table:
    """What ours ask of the adapter, by transport and row."""
    return {ours: {"commands": results["commands"][ours]} | {
        f"{row}, {name}": round(costs[name], 2) for row, costs in results["bus"][ours].items()
        for name in ("all_dma_reads", "cqes")} for ours in CONNECTED}


def baseline(results: dict[str, Any]) -> dict[str, Table]:
    return {"ratios": ratios(results), "counts": counts(results)}


def regressions(recorded: Table, measured: Table) -> list[str]:
    """The ratios that have dropped. A row that is recorded but no longer measured is one too."""
    return [f"{transport}, {row}: {now}x, down from {before}x"
            for transport, rows in recorded.items() for row, before in rows.items()
            if (now := measured.get(transport, {}).get(row, 0)) < before * (1 - TOLERANCE)]


def excesses(recorded: Table, measured: Table, slack: float = SLACK) -> list[str]:
    """The counts that have grown, or are no longer measured."""
    return [f"{transport}, {row}: {now}, up from {before}"
            for transport, rows in recorded.items() for row, before in rows.items()
            if (now := measured.get(transport, {}).get(row, float("inf")))
            > before * (1 + TOLERANCE) + slack]


def _operations(cell: Cell) -> int:
    return 1 if cell.pattern == START_UP else cell.steps * PATTERNS[cell.pattern].operations


def _is_datagrams(job: Job, cell: Cell) -> bool:
    """Ours also carry 32-bit atomics. Real timers decide which thread receives them, and with that
    the instructions and some of the acknowledgements."""
    return job.setup.transport not in CONNECTED or cell.size == 4


def _slack(job: Job, cell: Cell) -> float:
    """Where a cell's steps begin is partly chance, so each end may have a rare event more."""
    return (0.25 if _is_datagrams(job, cell) else SLACK) + 2 / _operations(cell)


def cells(scores: Scores, gated: list[Job]) -> Table:
    """The figures to record of our transports' cells in these jobs, with each job's start-up."""
    table: Table = {}
    for job in (job for job in gated if job.setup.transport in STOCK_OF):
        for cell in (*job.cells, Cell(START_UP, job.group.ranks)):
            if figures := scores.get((job.setup, cell)):
                # With few operations, one rare event moves the mean.
                repeats = _operations(cell) >= 32 and not _is_datagrams(job, cell)
                leads = CELL_RATIOS if repeats else ()
                table[f"{job.setup} {cell}"] = {
                    "slack": round(_slack(job, cell), 3),
                    **{f"lead_in_{name}": round(over_better_peer(scores, job.setup, cell, name), 2)
                       for name in leads},
                    **{name: round(figures[name], 2) for name in CELL_COUNTS if name in figures}}
    return table


def worse_cells(recorded: Table, measured: Table) -> list[str]:
    worse = []
    for cell, figures in recorded.items():
        leads = {name: value for name, value in figures.items() if name.startswith("lead_in_")}
        own = {name: value for name, value in figures.items() if name in CELL_COUNTS}
        worse += regressions({cell: leads}, measured)
        worse += excesses({cell: own}, measured, figures["slack"])
    return worse


def to_text(table: Table) -> str:
    """Tab-separated values, with a line for each cell."""
    names = list(dict.fromkeys(name for figures in table.values() for name in figures))
    lines = [["cell", *names], *([cell, *(f"{figures[name]:.8g}" if name in figures else "-"
                                          for name in names)] for cell, figures in table.items())]
    return "".join("\t".join(line) + "\n" for line in lines)


def from_text(text: str) -> Table:
    (_, *names), *lines = (line.split("\t") for line in text.splitlines())
    return {cell: {name: float(value) for name, value in zip(names, values) if value != "-"}
            for cell, *values in lines}
