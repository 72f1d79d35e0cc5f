# SPDX-License-Identifier: BSD-3-Clause
"""Sums the scorecard up, and sets the model's predictions beside the published figures."""

import dataclasses
from collections import defaultdict
from statistics import geometric_mean, mean
from typing import Iterable, Sequence

from . import prediction
from .grid import (CUBE, DEBIANS, KIB, LONGEST_SHORT, MIB, OPENIB, OURS, PAIR, PATTERNS,
                   RANKS_A_NODE, SIZE_OF_JOB, STACKS, START_UP, STOCK, USUAL_RANKS_A_NODE, Cell,
                   Setup)
from .published import Figure
from .report import table
from .rows import STOCK_OF
from .scorecard import Scores

# A lead below this is more than the noise of rare events.
BEHIND = 0.99
# For the prediction of large jobs: ranks, and ranks a node.
LARGE_JOBS = ((512, 16), (4096, 16), (12288, 24))

Leads = dict[tuple[Setup, Cell], float]


def size_in_words(size: int) -> str:
    return f"{size // MIB} MiB" if size % MIB == 0 else \
        f"{size // KIB} KiB" if size % KIB == 0 else f"{size:,} B"


def _openib(stack: str) -> Setup:
    """It does not ask how many ranks a node has."""
    return Setup(stack, USUAL_RANKS_A_NODE, OPENIB)


def leads(scores: Scores, over_openib: bool = False) -> Leads:
    """For our cells, the predicted time of what stock would choose over ours."""
    found = {}
    for (setup, cell), figures in scores.items():
        stock = dataclasses.replace(setup, transport=STOCK[SIZE_OF_JOB[setup.transport]])
        peer = scores.get((_openib(setup.stack) if over_openib else stock, cell))
        if setup.transport in ([OURS["small"]] if over_openib else STOCK_OF) and peer:
            found[setup, cell] = peer["predicted_us"] / figures["predicted_us"]
    return found


def over_better_peer(scores: Scores, setup: Setup, cell: Cell, figure: str) -> float:
    """The lower of rc_verbs's and openib's figure, over ours."""
    peers = (dataclasses.replace(setup, transport="rc_verbs"), _openib(setup.stack))
    return min(scores[peer, cell][figure] for peer in peers if (peer, cell) in scores) \
        / scores[setup, cell][figure]


def _means(of: Iterable[tuple[Cell, float]]) -> str:
    short, long = list[float](), list[float]()
    for cell, lead in of:
        (short if cell.size <= LONGEST_SHORT else long).append(lead)
    return " / ".join(f"{geometric_mean(part):.2f}" if part else "-" for part in (short, long))


def _by_pattern(scores: Scores) -> str:
    columns = {f"{stack}, {job}": (leads(scores), stack, OURS[job])
               for stack in STACKS for job in OURS}
    columns[OPENIB] = (leads(scores, over_openib=True), DEBIANS, OURS["small"])
    rows = {pattern.title: [name] for name, pattern in PATTERNS.items()} | {"All": list(PATTERNS)}
    return table(
        f"Stock's predicted time over ours: the mean to {LONGEST_SHORT:,} B / above",
        [["", *columns], *([title, *(
            _means((cell, lead) for (setup, cell), lead in of.items() if cell.pattern in patterns
                   and (setup.stack, setup.transport) == (stack, transport))
            for of, stack, transport in columns.values())] for title, patterns in rows.items())])


def _short_messages(scores: Scores) -> str:
    def at(extreme: tuple[float, int]) -> str:
        return f"{extreme[0]:.2f} at {size_in_words(abs(extreme[1]))}"

    lines = [["UCX, ranks a node", "", "Ping-pong, 8 B", "Ping-pong, least", "Exchange, least",
              "Most requests", "Most CQEs"]]
    for setup in (Setup(stack, ranks, ours) for stack in STACKS for ranks in RANKS_A_NODE
                  for ours in OURS.values()):
        short = [cell for each, cell in scores if each == setup and cell.size <= LONGEST_SHORT
                 and cell.pattern in ("ping_pong", "exchange") and not cell.has_pauses]
        if short and (dataclasses.replace(setup, transport="rc_verbs"), short[0]) in scores:
            lead = {cell: over_better_peer(scores, setup, cell, "instructions") for cell in short}
            lines.append([
                f"{setup.stack}, {setup.ranks_a_node}", setup.transport,
                f"{lead[Cell('ping_pong', 8)]:.2f}",
                *(at(min((lead[cell], cell.size) for cell in short if cell.pattern == pattern))
                  for pattern in ("ping_pong", "exchange")),
                # Of equals, the shortest.
                *(at(max((round(scores[setup, cell][name], 2), -cell.size) for cell in short))
                  for name in ("requests", "cqes"))])
    return table(f"MPI messages to {LONGEST_SHORT:,} B: the better peer's instructions over ours, "
                 f"and our adapter work", lines)


def _start_up(scores: Scores) -> str:
    lines = [["UCX", "", "Verbs commands", "Firmware commands", "Pinned MiB", "Predicted ms"]]
    for setup in (Setup(stack, USUAL_RANKS_A_NODE, transport) for stack in STACKS
                  for transport in SIZE_OF_JOB):
        pair, cube = (scores.get((setup, Cell(START_UP, group.ranks))) for group in (PAIR, CUBE))
        if pair:
            lines.append([setup.stack, setup.transport, *(
                f"{pair[name] / unit:.{digits}f}" + (
                    f" + {(cube[name] - pair[name]) / unit / (CUBE.ranks - PAIR.ranks):.2f}"
                    if cube else "")
                for name, unit, digits in (("commands", 1, 0), ("firmware_commands", 1, 0),
                                           ("pinned_bytes", MIB, 1), ("predicted_us", 1000, 1)))])
    return table("Start-up of a rank with one peer + each further peer", lines)


def _large_jobs(scores: Scores, prices: dict[str, float]) -> str:
    halos = {name: scores.get((Setup(DEBIANS, USUAL_RANKS_A_NODE, name), Cell("halo", 8)))
             for name in ("rc_mlx4", "xrc_mlx4", "ud_mlx4", "ud_verbs")}
    lines = [["Ranks", "Ranks a node", *(name for name, halo in halos.items() if halo)]]
    for ranks, ranks_a_node in LARGE_JOBS:
        times = [[prediction.all_to_all_ns(halo, prices, name, ranks, ranks_a_node, in_rank_order)
                  for in_rank_order in (False, True)] for name, halo in halos.items() if halo]
        lines.append([f"{ranks:,}", str(ranks_a_node),
                      *(f"{random / 1e6:.2f} / {ordered / 1e6:.2f}" for random, ordered in times)])
    return table("Predicted ms for a message of 8 B from each rank to every other: in random order "
                 "/ in rank order", lines) if len(lines[0]) > 2 else ""


def tables(scores: Scores, prices: dict[str, float]) -> dict[str, str]:
    """By the name of their place in the manual."""
    return {"patterns": _by_pattern(scores), "short messages": _short_messages(scores),
            "start up": _start_up(scores), "large jobs": _large_jobs(scores, prices)}


def cells(scores: Scores) -> str:
    shown = {"predicted_us": "Predicted µs", "instructions": "Instructions",
             "copied_bytes": "Copied", "requests": "Requests", "cqes": "CQEs",
             "dma_reads": "DMA reads", "system_calls": "System calls", "commands": "Verbs",
             "firmware_commands": "Firmware"}
    ours = leads(scores)
    keys = sorted(scores, key=lambda key: (*dataclasses.astuple(key[1]), key[0].stack))
    return table("Each operation", [["", "", "Lead", *shown.values()], *(
        [str(cell), str(setup), f"{ours[setup, cell]:.2f}" if (setup, cell) in ours else "",
         *(f"{scores[setup, cell][name]:,.2f}" if name in scores[setup, cell] else "-"
           for name in shown)] for setup, cell in keys)])


def behind(scores: Scores) -> str:
    """Every cell whose predicted time is longer than a peer's."""
    found = defaultdict(list)
    for peer, of in (("stock", leads(scores)), (OPENIB, leads(scores, over_openib=True))):
        for (setup, cell), lead in sorted(of.items(), key=lambda each: each[0][1].size):
            if lead < BEHIND:
                found[f"{cell.pattern}, {setup} behind {peer}"].append(
                    f"{lead:.2f} at {cell.size}{' with pauses' * cell.has_pauses}")
    return "".join(f"- {where}: {', '.join(found[where])}\n" for where in sorted(found))


def model_errors(figures: Sequence[Figure], predictions: Sequence[float]) -> dict[str, str]:
    """By the name of their place in the manual."""
    def listed(title: str, sets: str) -> str:
        return table(title, [["", "Published", "Predicted", "Error"], *(
            [f"{figure.name}, {figure.unit}", " or ".join(f"{x:g}" for x in figure.published),
             f"{predicted:.4g}" if figure.group[0] == "A" else f"{predicted:.3g}",
             f"{figure.error(predicted):+.0%}"]
            for figure, predicted in zip(figures, predictions) if figure.group[0] in sets)])

    errors = defaultdict(list)
    for figure, predicted in zip(figures, predictions):
        errors[figure.group].append(figure.error(predicted))
    overview = table("Errors by set", [["", "Figures", "Mean size", "Lowest", "Highest"], *(
        [group, str(len(of)), f"{mean(abs(error) for error in of):.0%}", f"{min(of):+.0%}",
         f"{max(of):+.0%}"] for group, of in errors.items())])
    return {"errors": f"{overview}\n{listed('Set C, which the model is not fitted on', 'C')}",
            "fit": f"{listed('Set A', 'A')}\n{listed('Set B', 'B')}"}
