# SPDX-License-Identifier: BSD-3-Clause
"""Draws the scorecard's predictions as SVG."""

import math
from typing import Callable

from .grid import (LONGEST, OPENIB, OURS, PATTERNS, RANKS_A_NODE, STACKS, STOCK,
                   USUAL_RANKS_A_NODE, Setup)
from .scorecard import Scores
from .summary import leads, size_in_words

WIDTH, MARGIN = 860, 16
GRID_COLOUR = "#d8dee4"
COLOURS = {"rc_verbs": "#6e7781", OPENIB: "#d4a72c", "rc_mlx4": "#0969da"}
# The least lead that has each colour.
SHADES = {0: "#b35900", 0.8: "#f0a860", 0.99: "#e6e8eb", 1.05: "#b6d7fb", 1.2: "#54a3f5",
          1.5: "#0550ae"}
LABELLED_SIZES = [8, 128, 2 << 10, 32 << 10, 512 << 10]


def _text(x: float, y: float, words: str, anchor: str = "start", extra: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}"{extra}>{words}</text>'


def _box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return (f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.0f}" height="{height:.0f}" '
            f'fill="{colour}"/>')


def _svg(title: str, legend: dict[str, str], height: float, shapes: list[str]) -> str:
    head = [_box(0, 0, WIDTH, height, "white"),
            _text(MARGIN, 24, title, extra=' font-size="16" font-weight="bold"'),
            _text(MARGIN, 43, "Predicted by a model of a ConnectX-3 on FDR and PCIe 3.0 x8. "
                              "Not measured on hardware.")]
    x = MARGIN
    for name, colour in legend.items():
        head += [_box(x, 53, 12, 12, colour), _text(x + 17, 63, name)]
        x += 36 + 7 * len(name)
    return (f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height:.0f}" '
            f'width="{WIDTH}" font-family="sans-serif" font-size="12" fill="#1f2328">\n'
            + "\n".join(head + shapes) + "\n</svg>\n")


def _panel(left: float, top: float, title: str, ticks: list[float], longest: int,
           lines: dict[str, dict[int, float]]) -> list[str]:
    """Both axes are logarithmic."""
    width, height = 360, 190

    def scale(low: float, high: float, start: float, length: float) -> Callable[[float], float]:
        return lambda value: start + length * math.log(value / low) / math.log(high / low)
    x, y = scale(8, longest, left, width), scale(ticks[0], ticks[-1], top + height, -height)
    shapes = [_text(left, top - 10, title, extra=' font-weight="bold"')]
    for tick in ticks:
        shapes += [_box(left, y(tick), width, 1, GRID_COLOUR),
                   _text(left - 6, y(tick) + 4, f"{tick:,g}", "end")]
    for size in (size for size in LABELLED_SIZES if size <= longest):
        shapes += [_box(x(size), top, 1, height, GRID_COLOUR),
                   _text(x(size), top + height + 16, size_in_words(size), "middle")]
    for name, values in lines.items():
        points = " ".join(f"{x(size):.1f},{y(values[size]):.1f}"
                          for size in sorted(values) if size <= longest)
        shapes.append(f'<polyline points="{points}" fill="none" stroke="{COLOURS[name]}" '
                      f'stroke-width="2"/>')
    return shapes


def latency_and_bandwidth(scores: Scores) -> str:
    def times(stack: str, pattern: str) -> dict[str, dict[int, float]]:
        found = {name: {cell.size: figures["predicted_us"] for (setup, cell), figures in
                        scores.items() if setup == Setup(stack, USUAL_RANKS_A_NODE, name)
                        and cell.pattern == pattern and not cell.has_pauses} for name in COLOURS}
        return {name: by_size for name, by_size in found.items() if by_size}

    shapes = []
    for column, (stack, title) in enumerate(STACKS.items()):
        left = 56 + 424 * column
        rates = {name: {size: size / time for size, time in by_size.items()}
                 for name, by_size in times(stack, "window").items()}
        shapes += _panel(left, 104, f"Latency in µs: {title}", [1, 2, 5, 10, 20, 50], 256 << 10,
                         times(stack, "ping_pong"))
        shapes += _panel(left, 350, f"Bandwidth in MB/s: {title}", [10, 100, 1000, 10000], LONGEST,
                         rates)
    return _svg(f"Predicted MPI latency and bandwidth, at {USUAL_RANKS_A_NODE} ranks a node",
                COLOURS, 570, shapes)


def scorecard_map(scores: Scores) -> str:
    """A square for each cell. A size that is no power of two is a narrow one."""
    left, top, pitch, panel_width = 250, 104, 14, 305
    ours = {key: lead for key, lead in leads(scores).items() if key[0].transport in OURS.values()}
    shapes, y = [], top
    for pattern, job, ranks_a_node, has_pauses in (
            (pattern, job, ranks_a_node, has_pauses) for pattern in PATTERNS for job in STOCK
            for has_pauses in (False, True) for ranks_a_node in RANKS_A_NODE):
        row = [(setup.stack, cell.size, lead) for (setup, cell), lead in ours.items()
               if (cell.pattern, setup.transport, setup.ranks_a_node, cell.has_pauses)
               == (pattern, OURS[job], ranks_a_node, has_pauses)]
        for stack, size, lead in sorted(row, key=lambda each: each[1].bit_count()):
            x = left + panel_width * list(STACKS).index(stack) + pitch * math.log2(size / 4)
            width = pitch - 1 if size.bit_count() == 1 else 3
            colour = SHADES[max(least for least in SHADES if least <= lead)]
            shapes.append(_box(x + (pitch - width) / 2, y, width, pitch - 2, colour))
        if row:
            variant = ", pauses" if has_pauses else f", {ranks_a_node} a node" * (
                ranks_a_node != USUAL_RANKS_A_NODE)
            shapes.append(_text(left - 8, y + 10, f"{PATTERNS[pattern].title}, {job}{variant}",
                                "end", ' font-size="11"'))
            y += pitch
    for column, title in enumerate(STACKS.values()):
        start = left + panel_width * column
        shapes.append(_text(start, top - 22, title, extra=' font-weight="bold"'))
        shapes += [_text(start + pitch * (math.log2(size / 4) + 0.5), top - 5, size_in_words(size),
                         "middle", ' font-size="11"') for size in LABELLED_SIZES]
    legend = {f"from {least}" if least else "below 0.8": colour for least, colour in SHADES.items()}
    return _svg("Stock's predicted time over ours, in small and large jobs", legend, y + MARGIN,
                shapes)
