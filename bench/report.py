# SPDX-License-Identifier: BSD-3-Clause
"""Lays the counts of UCT's calls out as Markdown tables, which read as well in a terminal."""

from typing import Any

from .rows import BUS_ROWS, ROWS, STOCK_OF, TRANSPORTS

Results = dict[str, Any]
UNSET = "unset"


def table(title: str, lines: list[list[str]]) -> str:
    widths = [max(len(line[i]) for line in lines) for i in range(len(lines[0]))]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    text = f"### {title}\n\n"
    for first, *rest in (lines[0], rule, *lines[1:]):
        cells = [first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]
        text += "| " + " | ".join(cells) + " |\n"
    return text


def _comparison(title: str, costs: dict[str, dict[str, float]], titles: dict[str, str]) -> str:
    """Each transport's cost, with stock's over ours beside ours."""
    transports = [name for name in TRANSPORTS if name in costs]
    lines = [["", *transports]]
    for row, row_title in titles.items():
        cost = {name: costs[name][row] for name in transports if row in costs[name]}
        cells = dict.fromkeys(transports, "-") | {name: f"{cost[name]:,.0f}" for name in cost}
        for name in cost:
            if STOCK_OF.get(name) in cost:
                cells[name] += f" ({cost[STOCK_OF[name]] / cost[name]:.1f}x)"
        if cost:
            lines.append([row_title, *cells.values()])
    return table(title, lines)


def _bus(work: Results) -> str:
    counters = {"mmio_writes": "MMIO writes", "mmio_bytes": "MMIO bytes",
                "all_dma_reads": "DMA reads", "dma_writes": "DMA writes", "cqes": "CQEs"}
    lines = [["", "", *counters.values()]]
    for row in BUS_ROWS:
        measured = [name for name in TRANSPORTS if row in work.get(name, {})]
        lines += [[ROWS[row].title if name == measured[0] else "", name,
                   *(f"{work[name][row][counter]:.2f}" for counter in counters)]
                  for name in measured]
    return table("Bus work per message, on both nodes", lines)


def _commands(commands: dict[str, float]) -> str:
    return _comparison("Verbs commands, other than those on QPs",
                       {name: {"rank": count} for name, count in commands.items()},
                       {"rank": "a rank of 16 x 16, from start to exit"})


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
    return _comparison("Memory", costs, titles) + \
        f"\nWith `UCX_TLS` unset, stock's interfaces are open beside ours, and an idle rank pins " \
        f"{idle[UNSET] / 1024:,.0f} KiB.\n"


def tables(results: Results) -> str:
    titles = {name: row.title for name, row in ROWS.items()}
    parts = []
    if "instructions" in results:
        parts.append(_comparison("Instructions per operation", results["instructions"], titles))
    if "nanoseconds" in results:
        parts.append(_comparison("Host nanoseconds per operation", results["nanoseconds"], titles))
    if "bus" in results:
        parts.append(_bus(results["bus"]))
    if "commands" in results:
        parts.append(_commands(results["commands"]))
    if "footprint" in results:
        parts += [_footprint(results["footprint"]), _memory(results)]
    return "\n".join(parts)
