# SPDX-License-Identifier: BSD-3-Clause
"""Prices what the host does, and joins that to the emulator's prices in a predicted time."""

from typing import Mapping, Sequence

# The host's prices, in nanoseconds. All are assumptions, for a Xeon of the card's age.
INSTRUCTION_NS = 0.2  # two in each cycle of 2.5 GHz
COPIED_BYTE_NS = 0.1
SYSTEM_CALL_NS = 300
WAKE_UP_NS = 5000  # an interrupt, and a switch to UCX's asynchronous thread and back
VERBS_COMMAND_NS = 2000  # in the kernel, apart from the next two
REGISTERED_BYTE_NS = 0.06  # what UCX assumes
FIRMWARE_COMMAND_NS = 30000

Figures = Mapping[str, float]


def cpu_ns(rank: Figures) -> float:
    return (rank["instructions"] * INSTRUCTION_NS + rank["copied_bytes"] * COPIED_BYTE_NS
            + rank["system_calls"] * SYSTEM_CALL_NS + rank["wake_ups"] * WAKE_UP_NS)


def commands_ns(counts: Figures) -> float:
    return (counts["commands"] * VERBS_COMMAND_NS
            + counts["firmware_commands"] * FIRMWARE_COMMAND_NS
            + counts["registered_bytes"] * REGISTERED_BYTE_NS)


def time_ns(path: float, busy: float, cpus: Sequence[float], batch: float) -> float:
    """An operation's time. `path` is what it would take if hosts took no time, and for `busy` of
    that the busiest bus, adapter or link is at work. The CPUs' times add to it. But when requests
    leave in batches, the CPUs and the fabric form a pipeline, in which all but the first request
    take only as long as the slowest stage."""
    stages = [min(busy, path), *cpus]
    return path + sum(cpus) - (1 - 1 / max(batch, 1)) * (sum(stages) - max(stages))


def all_to_all_ns(halo: Figures, prices: Figures, transport: str, ranks: int, ranks_a_node: int,
                  in_rank_order: bool) -> float:
    """For each rank to send a short message to every rank of the other nodes. `halo` has what such
    a message costs in a small job, and `prices` are the emulator's."""
    kind = transport.split("_")[0]
    peers = ranks - ranks_a_node
    qps = ranks_a_node * {"rc": peers, "xrc": peers // ranks_a_node, "ud": 1}[kind]
    # In rank order, an XRC QP carries the messages to all ranks of a node one after the other.
    changes_of_qp = 1 / ranks_a_node if in_rank_order and kind == "xrc" else 1

    def pipeline(cached_qps: float, descriptors: int) -> float:
        return halo["requests"] * (prices["message"] + descriptors * prices["descriptor"]) \
            + changes_of_qp * max(0, 1 - cached_qps / qps) * prices["dma_read"]
    # Few of so many senders have an eager ring, so a message takes a receive WQE and a CQE.
    node = max(pipeline(prices["sending_qps"], 0), pipeline(prices["receiving_qps"], 2),
               halo["pcie_ns"])
    return peers * max(ranks_a_node * node, halo["cpu_ns"])
