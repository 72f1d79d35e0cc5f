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
    formats = "".join((SOURCE / "engine" / name).read_text() for name in FORMAT_HEADERS)
    names = set(re.findall(r"^(?:struct|class|enum class) (\w+)", formats, re.MULTILINE))
    assert {"ctrl_seg", "cqe"} <= names
    names.remove("syndrome")  # the causes of an error, which any adapter reports
    names |= {"wqe_unit", "wqe_chunk"}
    types = rf"engine::({'|'.join(names)})\b"
    headers = rf'"engine/({"|".join(FORMAT_HEADERS)})"'
    assert matches(folder, rf"{types}|{headers}|\.entry\(\)|using namespace engine") == []
