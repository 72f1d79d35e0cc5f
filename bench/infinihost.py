# SPDX-License-Identifier: BSD-3-Clause
"""The scorecard's counts on an InfiniHost, for the verbs engine beside stock. There are no times,
since the timing model knows only ConnectX-3."""

from .grid import DEBIANS, PAIR, PATTERNS, START_UP, USUAL_RANKS_A_NODE, Cell, Job, Setup
from .report import table
from .rows import STOCK_OF
from .scorecard import Scores
from .summary import size_in_words

CARDS = ("tavor", "arbel")
OURS = ("rc_mlx4", "ud_mlx4")
CELLS = (Cell("ping_pong", 8), Cell("ping_pong", 1024), Cell("ping_pong", 8000),
         Cell("exchange", 8), Cell("window", 8), Cell("window", 8000), Cell("ping_pong", 1 << 20))
FIGURES = {"instructions": ("Instructions", ",.0f"), "requests": ("Requests", ".2f"),
           "cqes": ("CQEs", ".2f"), "dma_reads": ("DMA reads", ".2f")}


def _setup(card: str, transport: str) -> Setup:
    return Setup(DEBIANS, USUAL_RANKS_A_NODE, transport, card)


def jobs() -> list[Job]:
    return [Job(_setup(card, transport), PAIR, CELLS)
            for card in CARDS for ours in OURS for transport in (STOCK_OF[ours], ours)]


def _table(scores: Scores, card: str, ours: str) -> str:
    def both(cell: Cell, figure: str, form: str, unit: int = 1) -> str:
        return " / ".join(format(scores[_setup(card, transport), cell][figure] / unit, form)
                          for transport in (STOCK_OF[ours], ours))

    pinned = both(Cell(START_UP, PAIR.ranks), "pinned_bytes", ".1f", 1 << 20)
    return table(f"{card.capitalize()}: {STOCK_OF[ours]} / {ours}, for each operation", [
        ["", *(title for title, _ in FIGURES.values())],
        *([f"{PATTERNS[cell.pattern].title}, {size_in_words(cell.size)}",
           *(both(cell, figure, form) for figure, (_, form) in FIGURES.items())]
          for cell in CELLS)]) + f"\nAfter start-up a rank has pinned {pinned} MiB.\n"


def tables(scores: Scores) -> dict[str, str]:
    return {"infinihost": "\n".join(_table(scores, card, ours) for card in CARDS for ours in OURS)}
