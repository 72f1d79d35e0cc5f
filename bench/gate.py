# SPDX-License-Identifier: BSD-3-Clause
"""Compares a run with the recorded one. Counts repeat, so CI can insist on them."""

from typing import Any

from .rows import CONNECTED, MPI_STACKS, ROWS, STOCK_OF, SWEEP_COSTS

TOLERANCE = 0.05
# Lets a count that is nearly zero have one event more or less in a hundred operations.
SLACK = 0.01

Table = dict[str, dict[str, float]]


def ratios(results: dict[str, Any]) -> Table:
    """The peer's instructions over ours, by transport and row. Of two peers, the better one's."""
    counts = results["instructions"]
    # Stock's timers fire in a row with 1,024 endpoints, so its row with one stands in.
    table = {ours: {row: counts[stock][ROWS[row].like or row] / count
                    for row, count in counts[ours].items()}
             for ours, stock in STOCK_OF.items()}
    compared = [(f"UCX {version}: ", figures, MPI_STACKS[version].peers)
                for version, figures in results["mpi"].items()]
    for prefix, figures, peers in [*compared, ("", results["sweep"], ("rc_verbs",))]:
        for ours in CONNECTED:
            table[ours] |= {
                prefix + row: min(figures[peer][row]["instructions"] for peer in peers)
                / costs["instructions"] for row, costs in figures[ours].items()}
    return {ours: {row: round(ratio, 2) for row, ratio in rows.items()}
            for ours, rows in table.items()}


def counts(results: dict[str, Any]) -> Table:
    """What ours ask of the adapter, and copy, by transport and row."""
    def of_transport(ours: str) -> dict[str, float]:
        watched = [(results["bus"][ours], "", ["all_dma_reads", "cqes"]),
                   (results["sweep"][ours], "", SWEEP_COSTS.keys() - {"instructions"}),
                   *((figures[ours], f"UCX {version}: ", ["cqes"])
                     for version, figures in results["mpi"].items())]
        return {"commands": results["commands"][ours]} | {
            f"{prefix}{row}, {name}": round(costs[name], 2)
            for figures, prefix, names in watched for row, costs in figures.items()
            for name in names}
    return {ours: of_transport(ours) for ours in CONNECTED}


def baseline(results: dict[str, Any]) -> dict[str, Table]:
    return {"ratios": ratios(results), "counts": counts(results)}


def regressions(recorded: Table, measured: Table) -> list[str]:
    """The ratios that have dropped. A row that is recorded but no longer measured is one too."""
    return [f"{transport}, {row}: {now}x, down from {before}x"
            for transport, rows in recorded.items() for row, before in rows.items()
            if (now := measured.get(transport, {}).get(row, 0)) < before * (1 - TOLERANCE)]


def excesses(recorded: Table, measured: Table) -> list[str]:
    """The counts that have grown, or are no longer measured."""
    return [f"{transport}, {row}: {now}, up from {before}"
            for transport, rows in recorded.items() for row, before in rows.items()
            if (now := measured.get(transport, {}).get(row, float("inf")))
            > before * (1 + TOLERANCE) + SLACK]
