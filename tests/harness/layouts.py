# SPDX-License-Identifier: BSD-3-Clause
"""Clusters whose nodes differ, and a checked job on them, with the plug-in and on stock."""

import random
import re
import shlex
import tempfile
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Mapping

from .process import Result, sim_settings
from .stack import DEBIAN, Stack

# Emulated nodes share one host, where shared memory and TCP would hide the fabric.
BETWEEN_NODES = {"UCX_TLS": "^sm,tcp"}
LARGE_JOB = {"UCX_NUM_EPS": 1024}

ATOMICS = ("fetch_add", "swap", "add", "compare_swap", "fetch_bits", "bits")
PARTS = {"messages", "fence", *(name + bits for name in ATOMICS for bits in ("64", "32"))}

# The seconds that a part of the job may take. Stock hangs on many layouts, so it gets few.
SHORT_PATIENCE = 4
LONG_PATIENCE = 40


@dataclass(frozen=True)
class Layout:
    settings: str = ""  # mlx4sim's
    is_large: bool = False  # UCX is told of more ranks than RC is meant for
    nodes: tuple[int, ...] = (0, 1, 2)  # of each rank
    without_plug_in: tuple[int, ...] = ()  # ranks
    contexts: str = "separate"
    jitter: int = 1
    env: Mapping[str, object] = field(default_factory=dict)
    # Stock's transports claim to reach every Ethernet port, so UCP may give them such a lane.
    has_split_ethernet: bool = False

    @property
    def needs_no_stock_transport(self) -> bool:
        return not self.without_plug_in and not self.has_split_ethernet


def without_loader(command: str) -> str:
    """A shell command, run as a rank that lacks the plug-in."""
    # Without the loader, Debian's OpenSHMEM exits cleanly only if osc/ucx is allowed.
    return ("OMPI_MCA_osc=^pt2pt "
            f"LD_PRELOAD=$(echo $LD_PRELOAD | tr ' :' '\\n\\n' | grep -v libuct_mlx4) {command}")


def run_job(stack: Stack, layout: Layout, *, module: bool = True,
            patience: int = LONG_PATIENCE) -> Result:
    """Runs tests/layouts/ucp_every_operation.cpp. The first rank that fails ends the others."""
    program = DEBIAN.compile("tests/layouts/ucp_every_operation.cpp")  # runs on any UCX
    with tempfile.TemporaryDirectory() as folder:
        script = ""
        for rank, node in enumerate(layout.nodes):
            command = f"MLX4SIM_NODE={node} " + shlex.join(map(str, [
                program, f"{folder}/job", rank, len(layout.nodes), layout.contexts, patience]))
            if rank in layout.without_plug_in:
                command = without_loader(command)
            script += f"{{ {command} || kill $$; }} & "
        return stack.run(["sh", "-c", script + "wait"], module=module, check=False, timeout=300,
                         sim=["--jitter", layout.jitter, *sim_settings(layout.settings)],
                         env={**BETWEEN_NODES, **(LARGE_JOB if layout.is_large else {}),
                              "LD_LIBRARY_PATH": stack.prefix / "lib",
                              "UCX_HANDLE_ERRORS": "none", **layout.env})


def parts(result: Result, verdict: str = "passed") -> set[str]:
    return set(re.findall(rf"^{verdict} (\w+)$", result.stdout, re.MULTILINE))


def complaints(result: Result) -> set[str]:
    """UCX's warnings and errors, without what differs from run to run."""
    return {re.sub(r"0x[0-9a-f]+|\d+", "", line)
            for line in re.findall(r"UCX +((?:WARN|ERROR).*)", result.output)}


def _stocks_fence_fails(stack: Stack, layout: Layout, first_run: Result) -> bool:
    """Before UCX 1.16 a fence does not order two transports. That race may take a few tries."""
    later_runs = (run_job(stack, replace(layout, jitter=layout.jitter + more), module=False,
                          patience=SHORT_PATIENCE) for more in range(1, 4))
    return any("fence" in parts(each, "wrong") for each in chain([first_run], later_runs))


def compare_with_stock(stack: Stack, layout: Layout,
                       stocks_patience: int = SHORT_PATIENCE) -> tuple[Result, Result]:
    """Asserts that we pass what stock passes, as quietly, and everything if the job needs only our
    transports. Returns our run and stock's."""
    stock = run_job(stack, layout, module=False, patience=stocks_patience)
    expected = PARTS if layout.needs_no_stock_transport else parts(stock)
    ours = run_job(stack, layout, patience=LONG_PATIENCE if expected else SHORT_PATIENCE)
    # With crossed rails, UCP's two ends may pick different ports over any transport.
    if all("endpoint reconfiguration" in each.output for each in (ours, stock)):
        expected = parts(stock)
    shown = f"{layout}\nwith the plug-in, {ours}\non stock, {stock}"
    excused = set(stack.wrong_in_software)
    if "fence" in parts(ours, "wrong") and _stocks_fence_fails(stack, layout, stock):
        excused.add("fence")
    assert expected - excused <= parts(ours), shown
    if stock.returncode == 0:
        assert ours.returncode == 0 and complaints(ours) <= complaints(stock), shown
    # Where stock does not get so far, we may fail too, but must not miscount.
    assert parts(ours, "wrong") - parts(stock, "wrong") <= excused, shown
    return ours, stock


def _draw_node(draw: random.Random) -> dict[str, object]:
    adapters = draw.choice([1, 1, 2])
    cables = draw.choice([("ib", "down")] * 3 + [("ib", "ib")] * 3 + [
        ("down", "ib"), ("ib", "eth"), ("eth", "ib"), ("eth", "down")])
    return {
        "adapters": adapters,
        "numa_node": ",".join(draw.choice("001") for _ in range(adapters)),
        "port1": cables[0], "port2": cables[1],
        **dict(zip(("subnet1", "subnet2"), draw.choice([(0, 0), (0, 0), (0, 1), (0, 1), (1, 0)]))),
        "model": draw.choice(["cx3", "cx3", "cx3-pro", "cx3-vf", "cx2"]),
        "link_speed": draw.choice(["auto", "auto", "qdr", "ddr"]),
        "link_width": draw.choice([4, 4, 4, 1]),
        "xrc": draw.choice(["on", "on", "on", "off"])}


# What a node that differs has of its own. Settings that depend on each other change together.
TRAITS = [("adapters", "numa_node"), ("port1", "port2"), ("port1", "port2"), ("subnet1", "subnet2"),
          ("model",), ("link_speed",), ("link_width",), ("xrc",)]


def _fabrics(node: dict[str, object]) -> set[tuple[object, object]]:
    return {(node[f"port{port}"], node[f"subnet{port}"]) for port in (1, 2)
            if node[f"port{port}"] != "down"}


def draw_layout(seed: int) -> Layout:
    """A cluster of like nodes, of which some differ in a few ways. Each pair shares a fabric."""
    draw = random.Random(seed)
    nodes = draw.choice([(0, 1, 2), (0, 1, 2), (0, 0, 1), (0, 0, 1, 1), (0, 1, 1, 2)])
    while True:
        usual = _draw_node(draw)
        own = [{key: value for trait in draw.sample(TRAITS, draw.choice([0, 1, 1, 2]))
                for key, value in _draw_node(draw).items() if key in trait} for _ in set(nodes)]
        if all(_fabrics(usual | a) & _fabrics(usual | b) for a in own for b in own):
            break
    settings = [f"{key}={value}" for key, value in usual.items()] + [
        f"node{node}.{key}={value}" for node, its in enumerate(own) for key, value in its.items()]
    ethernets = {each for its in own for each in _fabrics(usual | its) if each[0] == "eth"}
    return Layout(" ".join(settings), is_large=draw.random() < 0.5, nodes=nodes,
                  without_plug_in=tuple(rank for rank in range(len(nodes)) if draw.random() < 0.1),
                  contexts=draw.choice(["joint", "separate"]), jitter=seed,
                  has_split_ethernet=len(ethernets) > 1)
