# SPDX-License-Identifier: BSD-3-Clause
"""What the manual says, for the tests that hold the product to it."""

from .process import SOURCE


def documented_settings() -> dict[str, str]:
    """Each table of the manual has a column for each prefix, which holds the default."""
    defaults: dict[str, str] = {}
    columns: list[str] = []
    for line in (SOURCE / "docs/settings.md").read_text().splitlines():
        cells = [cell.strip(" `") for cell in line.split("|")[1:-1]]
        if cells[:1] == ["Setting"]:
            columns = cells[1:-1]
        elif line.startswith("| `"):
            defaults |= {prefix + cells[0]: value for prefix, value in zip(columns, cells[1:])
                         if value}
    return {name: "" if value == "(empty)" else value for name, value in defaults.items()}
