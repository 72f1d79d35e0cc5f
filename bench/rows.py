# SPDX-License-Identifier: BSD-3-Clause
"""What is measured, beside which stock transport, and the least ratio that we aim for."""

from dataclasses import dataclass, field

from harness.jobs import RC, STOCK_RC, STOCK_UD, UD, XRC

TRANSPORTS = {transport.name: transport for transport in (STOCK_RC, RC, XRC, STOCK_UD, UD)}
STOCK_OF = {"rc_mlx4": "rc_verbs", "xrc_mlx4": "rc_verbs", "ud_mlx4": "ud_verbs"}

# xrc_mlx4 may take this much more than rc_mlx4.
XRC_ALLOWANCE = 1.2
# A row with many endpoints may take this much more than with one.
GROWTH_ALLOWANCE = 1.05


@dataclass(frozen=True)
class Row:
    title: str
    goals: dict[str, float] = field(default_factory=dict)  # stock's instructions over ours
    whole_stack: bool = False
    needs_rdma: bool = False
    like: str = ""  # for a row with 1,024 endpoints, the same with one


ROWS = {
    "am_short_8": Row("am_short, header + 8 B", {"rc_mlx4": 6, "ud_mlx4": 3}),
    "am_short_24": Row("am_short, header + 24 B"),
    "am_short_64": Row("am_short, header + 64 B", {"rc_mlx4": 5}),
    "am_bcopy_8": Row("am_bcopy, 8 B", {"rc_mlx4": 2.7}),
    "put_short_8": Row("put_short, 8 B", {"rc_mlx4": 5.5}, needs_rdma=True),
    "put_zcopy": Row("put_zcopy and its completion", {"rc_mlx4": 3}, needs_rdma=True),
    "get_zcopy": Row("get_zcopy and its completion", {"rc_mlx4": 3}, needs_rdma=True),
    "fetch_add_64": Row("fetch-add and its completion", {"rc_mlx4": 3}, needs_rdma=True),
    "idle_progress": Row("idle progress", {"rc_mlx4": 6}),
    "receive_1": Row("receive one message", {"rc_mlx4": 3.8, "ud_mlx4": 2}),
    "receive_16": Row("receive, 16 at once", {"rc_mlx4": 4.5}),
    "post_32": Row("post, 32 in a row"),
    "send_and_reap_64": Row("send and reap, bursts of 64", {"rc_mlx4": 5}),
    "idle_progress_many": Row("idle progress, 1,024 endpoints", like="idle_progress"),
    "am_short_8_among_idle": Row("am_short, 1,023 others idle", like="am_short_8"),
    "receive_16_among_idle": Row("receive 16, 1,023 others idle", like="receive_16"),
    "am_short_8_many": Row("am_short, 1,024 busy", like="am_short_8"),
    "put_short_8_many": Row("put_short, 1,024 busy", needs_rdma=True, like="put_short_8"),
    "receive_16_many": Row("receive 16, 1,024 busy", like="receive_16"),
    "mpi_send_recv": Row("MPI_Send + MPI_Recv, 8 B", {"rc_mlx4": 1.7}, whole_stack=True),
    "shmem_long_p": Row("shmem_long_p", {"rc_mlx4": 2}, whole_stack=True, needs_rdma=True),
}

# Only rows with many calls between two readings of the clock are worth timing.
TIMED_ROWS: dict[str, dict[str, float]] = {
    "post_32": {"rc_mlx4": 2.5}, "receive_16": {}, "send_and_reap_64": {}}
BUS_ROWS = ["am_short_8", "am_short_24", "am_short_64", "am_bcopy_8", "put_short_8",
            "send_and_reap_64"]
CHART_ROWS = ["am_short_8", "put_short_8", "fetch_add_64", "idle_progress", "receive_1",
              "send_and_reap_64", "mpi_send_recv", "shmem_long_p"]

# (nodes, ranks per node) of the all-to-all jobs.
JOB_SIZES = [(2, 2), (4, 4), (8, 8), (16, 16)]
IDLE_GOAL = 2
ENDPOINT_GOAL = 1


def is_exact(row: str, transport: str) -> bool:
    """With many endpoints, the timers of the UD channel and of XRC's credits play a part."""
    return not ROWS[row].like or transport.startswith("rc_")


def applies(row: str, transport: str) -> bool:
    return not (ROWS[row].needs_rdma and transport.startswith("ud_"))
