# SPDX-License-Identifier: BSD-3-Clause
"""The plug-in's layers, as docs/dev/architecture.md describes them."""

import re

import pytest
from harness import SOURCE

LAYERS = ["engine", "protocol", "md", "iface", "ep", "uct_mlx4"]
ABOVE_ENGINE = ["abi", "base", *LAYERS[1:]]
FORMAT_HEADERS = ["wqe.h", "segments.h", "send_wq.h", "cqe.h"]


def matches(folder, pattern):
    sources = [path for path in (SOURCE / folder).rglob("*") if path.suffix in (".h", ".cpp")]
    assert sources
    return [
        f"{path.relative_to(SOURCE)}: {found[0]}"
        for path in sources
        for found in re.finditer(pattern, path.read_text())
    ]


@pytest.mark.parametrize("layer", LAYERS[:-1])
def test_includes_point_one_way(layer):
    higher = "|".join(LAYERS[LAYERS.index(layer) + 1:])
    assert matches(layer, rf'#include "({higher})/') == []


@pytest.mark.parametrize("folder", ABOVE_ENGINE)
def test_only_the_engine_names_the_adapters_formats(folder):
    formats = "".join((SOURCE / "engine/native" / name).read_text() for name in FORMAT_HEADERS)
    names = set(re.findall(r"^(?:struct|class|enum class) (\w+)", formats, re.MULTILINE))
    assert {"ctrl_seg", "cqe"} <= names
    names |= {"wqe_unit", "wqe_chunk"}
    types = rf"engine::({'|'.join(names)})\b"
    assert matches(folder, rf"{types}|\.entry\(\)|using namespace engine") == []


@pytest.mark.parametrize("folder", ABOVE_ENGINE)
def test_nothing_above_the_engine_asks_which_one_it_has(folder):
    assert matches(folder, r'"engine/(native|verbs)/|MLX4_VERBS_ENGINE|mlx4dv') == []


def test_the_verbs_engine_knows_nothing_of_mlx4s_formats():
    assert matches("engine/verbs", r'#include "engine/native/|mlx4dv') == []
