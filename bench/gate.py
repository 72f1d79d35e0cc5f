# SPDX-License-Identifier: BSD-3-Clause
"""Compares instruction ratios with the recorded ones. Counts repeat, so CI can insist on them."""

from .rows import STOCK_OF, is_exact

TOLERANCE = 0.05

Table = dict[str, dict[str, float]]


def ratios(counts: Table) -> Table:
    """Stock's instructions over ours, by transport and row."""
    return {ours: {row: round(counts[stock][row] / count, 2) for row, count in counts[ours].items()
                   if is_exact(row, ours)}
            for ours, stock in STOCK_OF.items()}


def regressions(recorded: Table, measured: Table) -> list[str]:
    """A row that is recorded but no longer measured is one too."""
    return [f"{transport}, {row}: {now}x, down from {before}x"
            for transport, rows in recorded.items() for row, before in rows.items()
            if (now := measured.get(transport, {}).get(row, 0)) < before * (1 - TOLERANCE)]
