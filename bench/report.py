# SPDX-License-Identifier: BSD-3-Clause
"""Lays the counts of UCT's calls out as Markdown tables, which read as well in a terminal."""

from typing import Any, Callable, Sequence

from .rows import (BUS_ROWS, CONNECTED, ENDPOINT_GOAL, IDLE_GOAL, READ_FREE_ROWS, ROWS, STOCK_OF,
                   TIMED_ROWS, TRANSPORTS, XRC_ALLOWANCE)

Results = dict[str, Any]
UNSET = "unset"


def table(title: str, lines: list[list[str]], missed: Sequence[str] = ()) -> str:
    widths = [max(len(line[i]) for line in lines) for i in range(len(lines[0]))]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    text = f"### {title}\n\n"
    for first, *rest in (lines[0], rule, *lines[1:]):
        cells = [first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]
        text += "| " + " | ".join(cells) + " |\n"
    notes = "".join(f"- {miss}\n" for miss in missed)
    return text + (f"\nShort of the goal:\n\n{notes}" if missed else "")


def _excesses(costs: dict[str, dict[str, float]], row: str) -> list[str]:
    """Where many endpoints cost more than one, or XRC much more than RC."""
    like, growth = ROWS[row].like, ROWS[row].allowance
    bounds = [(name, name, like, "one endpoint", growth) for name in STOCK_OF] if like \
        else [("xrc_mlx4", "rc_mlx4", row, "rc_mlx4", XRC_ALLOWANCE)]
    return [f"{name}, {ROWS[row].title}: {excess:.2f} times {what}, not {allowance}"
            for name, other, other_row, what, allowance in bounds
            if row in costs.get(name, {}) and other_row in costs.get(other, {})
            and (excess := costs[name][row] / costs[other][other_row]) > allowance]


def _comparison(title: str, costs: dict[str, dict[str, float]], titles: dict[str, str],
                goals: Callable[[str], dict[str, float]], bounded: bool = False) -> str:
    """Each transport's cost, with stock's over ours beside ours, and every goal that is missed."""
    transports = [name for name in TRANSPORTS if name in costs]
    lines, missed = [["", *transports]], []
    for row, row_title in titles.items():
        cost = {name: costs[name][row] for name in transports if row in costs[name]}
        cells = dict.fromkeys(transports, "-") | {name: f"{cost[name]:,.0f}" for name in cost}
        for name in cost:
            if STOCK_OF.get(name) in cost:
                ratio = cost[STOCK_OF[name]] / cost[name]
                cells[name] += f" ({ratio:.1f}x)"
                if ratio < goals(row).get(name, 0):
                    missed.append(f"{name}, {row_title}: {ratio:.2f}x, not {goals(row)[name]}x")
        if bounded:
            missed += _excesses(costs, row)
        if cost:
            lines.append([row_title, *cells.values()])
    return table(title, lines, missed)


def _bus(work: Results) -> str:
    counters = {"mmio_writes": "MMIO writes", "mmio_bytes": "MMIO bytes",
                "all_dma_reads": "DMA reads", "dma_writes": "DMA writes", "cqes": "CQEs"}
    lines = [["", "", *counters.values()]]
    for row in BUS_ROWS:
        measured = [name for name in TRANSPORTS if row in work.get(name, {})]
        lines += [[ROWS[row].title if name == measured[0] else "", name,
                   *(f"{work[name][row][counter]:.2f}" for counter in counters)]
                  for name in measured]
    missed = [f"{name}, {ROWS[row].title}: {reads:.2f} DMA reads, not none"
              for name in CONNECTED for row in READ_FREE_ROWS if row in work.get(name, {})
              and round(reads := work[name][row]["all_dma_reads"], 2) > 0]
    return table("Bus work per message, on both nodes", lines, missed)


def _commands(commands: dict[str, float]) -> str:
    return _comparison("Verbs commands, other than those on QPs",
                       {name: {"rank": count} for name, count in commands.items()},
                       {"rank": "a rank of 16 x 16, from start to exit"},
                       lambda _: dict.fromkeys(STOCK_OF, 1))


def _footprint(sizes: Results) -> str:
    transports = [name for name in TRANSPORTS if name in sizes]
    lines = [["Nodes x ranks", *transports]]
    for size in sizes[transports[0]]:
        ranks = [sizes[name][size] for name in transports]
        lines.append([size, *(f"{rank['qps']:.1f} / {rank['pinned_bytes'] / 2**20:.1f}"
                              for rank in ranks)])
    return table("All-to-all: QPs / pinned MiB per rank", lines)


def bytes_per_endpoint(sizes: Results) -> float:
    """Growth per peer between the two largest jobs. Rings are mapped apart from the heap."""
    (small_name, small), (large_name, large) = list(sizes.items())[-2:]
    small_ranks, large_ranks = (int(name.split(" x ")[0]) * int(name.split(" x ")[1])
                                for name in (small_name, large_name))
    return sum(large[kind] - small[kind] for kind in ("pinned_bytes", "heap_bytes")) / \
        (large_ranks - small_ranks)


def _memory(results: Results) -> str:
    idle = results["idle_pinned_bytes"]
    costs = {name: {"idle": idle[name] / 1024, "endpoint": bytes_per_endpoint(sizes)}
             for name, sizes in results["footprint"].items()}
    titles = {"idle": "pinned by an idle MPI rank, KiB", "endpoint": "heap and pinned, B per peer"}
    goals = {"idle": IDLE_GOAL, "endpoint": ENDPOINT_GOAL}
    return _comparison("Memory", costs, titles,
                       lambda row: dict.fromkeys(CONNECTED, goals[row])) + \
        f"\nWith `UCX_TLS` unset, stock's interfaces are open beside ours, and an idle rank pins " \
        f"{idle[UNSET] / 1024:,.0f} KiB.\n"


def tables(results: Results) -> str:
    titles = {name: row.title for name, row in ROWS.items()}
    parts = []
    if "instructions" in results:
        parts.append(_comparison("Instructions per operation", results["instructions"], titles,
                                 lambda row: ROWS[row].goals, bounded=True))
    if "nanoseconds" in results:
        parts.append(_comparison("Host nanoseconds per operation", results["nanoseconds"], titles,
                                 lambda row: TIMED_ROWS[row]))
    if "bus" in results:
        parts.append(_bus(results["bus"]))
    if "commands" in results:
        parts.append(_commands(results["commands"]))
    if "footprint" in results:
        parts += [_footprint(results["footprint"]), _memory(results)]
    return "\n".join(parts)
