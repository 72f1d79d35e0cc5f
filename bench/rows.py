# SPDX-License-Identifier: BSD-3-Clause
"""What is measured of UCT's calls, beside which stock transport, and the ratio that we aim for."""

from dataclasses import dataclass, field

from harness.jobs import RC, STOCK_RC, STOCK_UD, UD, XRC

TRANSPORTS = {transport.name: transport for transport in (STOCK_RC, RC, XRC, STOCK_UD, UD)}
STOCK_OF = {"rc_mlx4": "rc_verbs", "xrc_mlx4": "rc_verbs", "ud_mlx4": "ud_verbs"}
CONNECTED = ("rc_mlx4", "xrc_mlx4")

# xrc_mlx4 may take this much more than rc_mlx4.
XRC_ALLOWANCE = 1.2
# A row with many endpoints may take this much more than with one.
GROWTH_ALLOWANCE = 1.05
# And this much if they are all busy. Few of so many can have an eager ring, so the one has none.
BUSY_ALLOWANCE = 1.25


@dataclass(frozen=True)
class Row:
    title: str
    goals: dict[str, float] = field(default_factory=dict)  # stock's instructions over ours
    needs_rdma: bool = False
    like: str = ""  # for a row with 1,024 endpoints, the same with one
    allowance: float = GROWTH_ALLOWANCE
    parts: tuple[str, ...] = ()  # for a row that is not measured, the rows whose sum it is


ROWS = {
    "am_short_8": Row("am_short, header + 8 B", {"rc_mlx4": 6, "ud_mlx4": 3}),
    "am_short_24": Row("am_short, header + 24 B"),
    "am_short_64": Row("am_short, header + 64 B", {"rc_mlx4": 5}),
    "am_bcopy_8": Row("am_bcopy, 8 B", {"rc_mlx4": 2.7}),
    "message_180": Row("a message of 180 B"),
    "put_short_8": Row("put_short, 8 B", {"rc_mlx4": 5.5}, needs_rdma=True),
    "put_zcopy": Row("put_zcopy and its completion", {"rc_mlx4": 3}, needs_rdma=True),
    "get_zcopy": Row("get_zcopy and its completion", {"rc_mlx4": 3}, needs_rdma=True),
    "fetch_add_64": Row("fetch-add and its completion", {"rc_mlx4": 3}, needs_rdma=True),
    "idle_progress": Row("idle progress", {"rc_mlx4": 8}),
    "idle_progress_1_ring": Row("idle progress, 1 busy peer", {"rc_mlx4": 6}),
    "idle_progress_most_rings": Row("idle progress, 12 busy peers", {"rc_mlx4": 2}),
    "receive_1": Row("receive one message", {"rc_mlx4": 3.8, "ud_mlx4": 2}),
    "send_and_receive": Row("am_short and its receipt", {"rc_mlx4": 6},
                            parts=("am_short_8", "receive_1")),
    "receive_16": Row("receive, 16 at once", {"rc_mlx4": 4.5}),
    "post_32": Row("post, 32 in a row"),
    "send_and_reap_64": Row("send and reap, bursts of 64", {"rc_mlx4": 5}),
    "am_short_8_no_ring": Row("am_short, rings off"),
    "receive_16_no_ring": Row("receive 16, rings off"),
    "idle_progress_many": Row("idle progress, 1,024 endpoints", like="idle_progress"),
    "am_short_8_among_idle": Row("am_short, 1,023 others idle", like="am_short_8"),
    "receive_16_among_idle": Row("receive 16, 1,023 others idle", like="receive_16"),
    "put_short_8_many": Row("put_short, 1,024 busy", needs_rdma=True, like="put_short_8"),
    "am_short_8_many": Row("am_short, 1,024 busy", like="am_short_8_no_ring",
                           allowance=BUSY_ALLOWANCE),
    "receive_16_many": Row("receive 16, 1,024 busy", like="receive_16_no_ring",
                           allowance=BUSY_ALLOWANCE),
    "send_and_reap_many": Row("send and reap, 1,024 busy", like="send_and_reap_64",
                              allowance=BUSY_ALLOWANCE),
}

# Only rows with many calls between two readings of the clock are worth timing.
TIMED_ROWS: dict[str, dict[str, float]] = {
    "post_32": {"rc_mlx4": 2.5}, "receive_16": {}, "send_and_reap_64": {}}
BUS_ROWS = ["am_short_8", "am_short_64", "am_bcopy_8", "message_180", "put_short_8",
            "send_and_reap_64"]
# A lone message of these lengths costs RC and XRC no DMA read, on either node.
READ_FREE_ROWS = ["am_short_8", "am_short_64", "am_bcopy_8", "message_180"]

# (nodes, ranks per node) of the all-to-all jobs.
JOB_SIZES = [(2, 2), (4, 4), (8, 8), (16, 16)]
IDLE_GOAL = 20
ENDPOINT_GOAL = 1


def applies(row: str, transport: str) -> bool:
    return not (ROWS[row].needs_rdma and transport.startswith("ud_"))
