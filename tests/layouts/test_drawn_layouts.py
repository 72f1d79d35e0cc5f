# SPDX-License-Identifier: BSD-3-Clause
"""On clusters that a seed draws, whatever passes on stock passes with the plug-in."""

import itertools
import os
import time

import pytest
from harness.layouts import LONG_PATIENCE, PARTS, compare_with_stock, draw_layout, parts
from harness.seeds import commit_seed
from harness.stack import DEBIAN, NEWEST, OLDEST_AND_NEWEST, stack_of

SEEDS = range(1, 201)
QUICK, IN_CI = 4, 16


def seeds_on(version):
    def tier(seed):
        if seed > IN_CI:
            return pytest.mark.full
        return pytest.mark.ci if version or seed > QUICK else ()
    return [pytest.param(version, seed, id=f"{version or 'debian'}-{seed}", marks=tier(seed))
            for seed in SEEDS]


@pytest.mark.parametrize("version, seed", [*seeds_on(None), *seeds_on(NEWEST)])
def test_layout(version, seed):
    compare_with_stock(stack_of(version), draw_layout(seed))


@pytest.mark.ci
@pytest.mark.parametrize("offset", range(2))
def test_layout_from_the_commit(offset):
    compare_with_stock(DEBIAN, draw_layout(commit_seed() + offset))


@pytest.mark.parametrize("version", OLDEST_AND_NEWEST)
def test_the_comparison_has_something_to_compare(version):
    stack = stack_of(version)
    ours, stock = compare_with_stock(stack, draw_layout(2), stocks_patience=LONG_PATIENCE)
    assert parts(stock) >= PARTS - stack.wrong_in_software
    assert ours.total["atomics"] > 200 and stock.total["atomics"] == 0


def test_the_seeds_draw_every_kind_of_difference():
    layouts = [draw_layout(seed) for seed in SEEDS]
    differing = {word.split(".")[1].split("=")[0] for layout in layouts
                 for word in layout.settings.split() if word.startswith("node")}
    assert differing == {"adapters", "numa_node", "port1", "port2", "subnet1", "subnet2", "model",
                         "link_speed", "link_width", "xrc"}
    jobs = {(each.is_large, bool(each.without_plug_in), each.contexts) for each in layouts}
    assert len(jobs) == 2 * 2 * 2


@pytest.mark.skipif("LAYOUT_SECONDS" not in os.environ, reason="./dev soak runs it")
def test_new_layouts():
    end = time.monotonic() + int(os.environ["LAYOUT_SECONDS"])
    for seed in itertools.count(int(os.environ["LAYOUT_SEED"])):
        compare_with_stock(DEBIAN, draw_layout(seed))
        if time.monotonic() > end:
            break
