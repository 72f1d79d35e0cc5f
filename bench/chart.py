# SPDX-License-Identifier: BSD-3-Clause
"""Draws the instruction counts of rc_verbs and rc_mlx4 as an SVG bar chart."""

from .rows import CHART_ROWS, ROWS

WIDTH, LABEL_WIDTH, BAR_SPAN = 760, 225, 440
TOP, ROW_HEIGHT, BAR_HEIGHT, MARGIN = 76, 40, 14, 16
COLOURS = {"rc_verbs": "#8c959f", "rc_mlx4": "#0969da"}


def _text(x: float, y: float, words: str, extra: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}"{extra}>{words}</text>'


def _bar(x: float, y: float, width: float, colour: str) -> str:
    return (f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.0f}" height="{BAR_HEIGHT}" '
            f'fill="{colour}"/>')


def svg(counts: dict[str, dict[str, float]]) -> str:
    scale = BAR_SPAN / max(counts[name][row] for name in COLOURS for row in CHART_ROWS)
    height = TOP + ROW_HEIGHT * len(CHART_ROWS)
    shapes = [
        f'<rect width="{WIDTH}" height="{height}" fill="white"/>',
        _text(MARGIN, 24, "Host instructions per operation (fewer is better)",
              ' font-size="16" font-weight="bold"'),
        _text(MARGIN, 44, "Counted by callgrind on an emulated ConnectX-3. Not wire latency."),
    ]
    for index, (name, colour) in enumerate(COLOURS.items()):
        x = WIDTH - 210 + 100 * index
        shapes += [_bar(x, 32, BAR_HEIGHT, colour), _text(x + 20, 44, name)]
    for index, row in enumerate(CHART_ROWS):
        top = TOP + ROW_HEIGHT * index - 8
        shapes.append(_text(LABEL_WIDTH - 8, top + 19, ROWS[row].title, ' text-anchor="end"'))
        for line, (name, colour) in enumerate(COLOURS.items()):
            count, y = counts[name][row], top + line * (BAR_HEIGHT + 1)
            ratio = f" ({counts['rc_verbs'][row] / count:.1f}x)" if name == "rc_mlx4" else ""
            shapes += [_bar(LABEL_WIDTH, y, count * scale, colour),
                       _text(LABEL_WIDTH + count * scale + 6, y + 12, f"{count:,.0f}{ratio}")]
    return (f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" '
            f'width="{WIDTH}" font-family="sans-serif" font-size="13" fill="#1f2328">\n'
            + "\n".join(shapes) + "\n</svg>\n")
