# SPDX-License-Identifier: BSD-3-Clause
"""What is measured of UCT's calls, and beside which stock transport."""

from dataclasses import dataclass

from harness.jobs import RC, STOCK_RC, STOCK_UD, UD, XRC

TRANSPORTS = {transport.name: transport for transport in (STOCK_RC, RC, XRC, STOCK_UD, UD)}
STOCK_OF = {"rc_mlx4": "rc_verbs", "xrc_mlx4": "rc_verbs", "ud_mlx4": "ud_verbs"}
CONNECTED = ("rc_mlx4", "xrc_mlx4")


@dataclass(frozen=True)
class Row:
    title: str
    needs_rdma: bool = False
    like: str = ""  # for a row with 1,024 endpoints, the same with one
    parts: tuple[str, ...] = ()  # for a row that is not measured, the rows whose sum it is


ROWS = {
    "am_short_8": Row("am_short, header + 8 B"),
    "am_short_24": Row("am_short, header + 24 B"),
    "am_short_64": Row("am_short, header + 64 B"),
    "am_bcopy_8": Row("am_bcopy, 8 B"),
    "message_180": Row("a message of 180 B"),
    "put_short_8": Row("put_short, 8 B", needs_rdma=True),
    "put_zcopy": Row("put_zcopy and its completion", needs_rdma=True),
    "get_zcopy": Row("get_zcopy and its completion", needs_rdma=True),
    "fetch_add_64": Row("fetch-add and its completion", needs_rdma=True),
    "idle_progress": Row("idle progress"),
    "idle_progress_1_ring": Row("idle progress, 1 busy peer"),
    "idle_progress_most_rings": Row("idle progress, 12 busy peers"),
    "receive_1": Row("receive one message"),
    "send_and_receive": Row("am_short and its receipt", parts=("am_short_8", "receive_1")),
    "receive_16": Row("receive, 16 at once"),
    "post_32": Row("post, 32 in a row"),
    "send_and_reap_64": Row("send and reap, bursts of 64"),
    "am_short_8_no_ring": Row("am_short, rings off"),
    "receive_16_no_ring": Row("receive 16, rings off"),
    "idle_progress_many": Row("idle progress, 1,024 endpoints", like="idle_progress"),
    "am_short_8_among_idle": Row("am_short, 1,023 others idle", like="am_short_8"),
    "receive_16_among_idle": Row("receive 16, 1,023 others idle", like="receive_16"),
    "put_short_8_many": Row("put_short, 1,024 busy", needs_rdma=True, like="put_short_8"),
    "am_short_8_many": Row("am_short, 1,024 busy", like="am_short_8_no_ring"),
    "receive_16_many": Row("receive 16, 1,024 busy", like="receive_16_no_ring"),
    "send_and_reap_many": Row("send and reap, 1,024 busy", like="send_and_reap_64"),
}

# Only rows with many calls between two readings of the clock are worth timing.
TIMED_ROWS = ["post_32", "receive_16", "send_and_reap_64"]
BUS_ROWS = ["am_short_8", "am_short_64", "am_bcopy_8", "message_180", "put_short_8",
            "send_and_reap_64"]

# (nodes, ranks per node) of the all-to-all jobs.
JOB_SIZES = [(2, 2), (4, 4), (8, 8), (16, 16)]


def applies(row: str, transport: str) -> bool:
    return not (ROWS[row].needs_rdma and transport.startswith("ud_"))
