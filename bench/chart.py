# SPDX-License-Identifier: BSD-3-Clause
"""Draws instruction counts as SVG bar charts."""

from typing import Any

from .rows import CHART_ROWS, OPENIB, ROUND_TRIPS, ROWS

WIDTH, TOP, BAR_HEIGHT, GAP, MARGIN = 760, 68, 14, 10, 16
CHARACTER_WIDTH, FIGURE_WIDTH, LEGEND_WIDTH = 7, 95, 90
COLOURS = {"rc_verbs": "#8c959f", OPENIB: "#d4a72c", "rc_mlx4": "#0969da"}


def _text(x: float, y: float, words: str, extra: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}"{extra}>{words}</text>'


def _bar(x: float, y: float, width: float, colour: str) -> str:
    return (f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.0f}" height="{BAR_HEIGHT}" '
            f'fill="{colour}"/>')


def _svg(title: str, groups: dict[str, dict[str, float]]) -> str:
    """A group of bars for each label. Beside ours stands the better peer's count over it."""
    names = list(next(iter(groups.values())))
    left = 2 * MARGIN + CHARACTER_WIDTH * max(map(len, groups))
    scale = (WIDTH - left - FIGURE_WIDTH) / max(max(bars.values()) for bars in groups.values())
    pitch = len(names) * (BAR_HEIGHT + 1) + GAP
    height = TOP + pitch * len(groups)
    shapes = [
        f'<rect width="{WIDTH}" height="{height}" fill="white"/>',
        _text(MARGIN, 24, f"{title} (fewer is better)", ' font-size="16" font-weight="bold"'),
        _text(MARGIN, 44, "Counted by callgrind on an emulated ConnectX-3. Not wire latency."),
    ]
    for index, name in enumerate(names):
        x = WIDTH - LEGEND_WIDTH * (len(names) - index)
        shapes += [_bar(x, 32, BAR_HEIGHT, COLOURS[name]), _text(x + 20, 44, name)]
    for index, (label, bars) in enumerate(groups.items()):
        top = TOP + pitch * index
        shapes.append(_text(left - 8, top + (pitch - GAP) / 2 + 4, label, ' text-anchor="end"'))
        best = min(count for name, count in bars.items() if name != "rc_mlx4")
        for line, (name, count) in enumerate(bars.items()):
            y = top + line * (BAR_HEIGHT + 1)
            ratio = f" ({best / count:.1f}x)" if name == "rc_mlx4" else ""
            shapes += [_bar(left, y, count * scale, COLOURS[name]),
                       _text(left + count * scale + 6, y + 12, f"{count:,.0f}{ratio}")]
    return (f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" '
            f'width="{WIDTH}" font-family="sans-serif" font-size="13" fill="#1f2328">\n'
            + "\n".join(shapes) + "\n</svg>\n")


def operations(counts: dict[str, dict[str, float]]) -> str:
    return _svg("Host instructions per operation",
                {ROWS[row].title: {name: counts[name][row] for name in ("rc_verbs", "rc_mlx4")}
                 for row in CHART_ROWS})


def round_trips(figures: dict[str, Any]) -> str:
    return _svg("Host instructions for an MPI round trip",
                {size: {name: figures[name][row]["instructions"] for name in COLOURS}
                 for row, size in ROUND_TRIPS.items()})
