# SPDX-License-Identifier: BSD-3-Clause
"""The scorecard's patterns, sizes and jobs, and the sample of them that is measured."""

import random
from dataclasses import dataclass
from typing import Iterator, Optional, Sequence

from harness.stack import NEWEST

KIB, MIB = 1 << 10, 1 << 20
LONGEST_SHORT = 8000  # applications send most of their messages up to this size
LONGEST = 4 * MIB

DEBIANS = "1.13"
STACKS = {DEBIANS: "UCX 1.13, Open MPI 4.1", NEWEST: f"UCX {NEWEST}, Open MPI 5"}
RANKS_A_NODE = (2, 16, 28)
USUAL_RANKS_A_NODE = 16

# Open MPI 4's own transport for these adapters, which does not use UCX.
OPENIB = "openib"
# By the size of the job: what UCX chooses with the plug-in, and without it.
OURS = {"small": "rc_mlx4", "large": "xrc_mlx4"}
STOCK = {"small": "rc_verbs", "large": "ud_verbs"}
SIZE_OF_JOB = {"rc_mlx4": "small", "rc_verbs": "small", OPENIB: "small",
               "xrc_mlx4": "large", "ud_mlx4": "large", "ud_verbs": "large"}


@dataclass(frozen=True)
class Group:
    """Patterns that can share a job."""
    name: str
    ranks: int
    program: str = "mpi"


PAIR, WINDOWS, CUBE = Group("pair", 2), Group("windows", 2), Group("cube", 27)
SHMEM = Group("shmem", 4, "shmem")


@dataclass(frozen=True)
class Pattern:
    title: str
    group: Group
    steps: int  # that are measured at the smallest size
    operations: int = 1  # that a rank begins in a step
    has_roles: bool = False  # one rank is the origin or the root; otherwise all do the same
    longest: int = LONGEST
    widths: tuple[int, ...] = ()  # the only sizes of an atomic


PATTERNS = {
    "ping_pong": Pattern("Ping-pong", PAIR, 256),
    "exchange": Pattern("Isend and Irecv", PAIR, 256),
    "window": Pattern("A window of 64", PAIR, 8, 64, has_roles=True),
    "halo": Pattern("A halo of 26 peers", CUBE, 8, 26, longest=256 * KIB),
    "gather": Pattern("Gather", CUBE, 32, has_roles=True, longest=256 * KIB),
    "all_to_all": Pattern("All-to-all", CUBE, 4, longest=256 * KIB),
    "allreduce": Pattern("Allreduce", CUBE, 16),
    "broadcast": Pattern("Broadcast", CUBE, 32, has_roles=True),
    "mpi_put": Pattern("MPI put", WINDOWS, 128, has_roles=True),
    "mpi_get": Pattern("MPI get", WINDOWS, 128, has_roles=True),
    "mpi_fetch_and_op": Pattern("MPI fetch-and-op", WINDOWS, 128, has_roles=True, widths=(4, 8)),
    "put_quiet": Pattern("Put and quiet", SHMEM, 128, has_roles=True),
    "put_fence_flag": Pattern("Put, fence and flag", SHMEM, 4, 64, has_roles=True),
    "fetch_add": Pattern("Fetch-add", SHMEM, 128, has_roles=True, widths=(4, 8)),
    "random_updates": Pattern("Random updates", SHMEM, 4, 64, widths=(4, 8)),
}
# Comes with the groups PAIR and CUBE, and has the number of ranks for its size.
START_UP = "start_up"


@dataclass(frozen=True)
class Cell:
    pattern: str
    size: int
    has_pauses: bool = False  # of 300 ms, before each step

    def __str__(self) -> str:
        return f"{self.pattern}_{self.size}{'_paused' * self.has_pauses}"

    @property
    def steps(self) -> int:
        """Enough that rare completions and credits have their share."""
        pattern = PATTERNS[self.pattern]
        steps = min(pattern.steps, (256 * KIB if pattern.group == CUBE else 2 * MIB)
                    // self.size // pattern.operations)
        return 4 if self.has_pauses else max(2, steps)


@dataclass(frozen=True)
class Setup:
    stack: str
    ranks_a_node: int  # as UCP is told; each rank has an emulated node to itself
    transport: str
    card: str = ""  # a model of InfiniHost, in place of ConnectX-3

    def __str__(self) -> str:
        return f"{self.transport}.{self.stack}.{self.ranks_a_node}.{self.card}".rstrip(".")


@dataclass(frozen=True)
class Job:
    setup: Setup
    group: Group
    cells: tuple[Cell, ...]

    def warm_up_steps(self, cell: Cell) -> int:
        """These have no pauses. The job's first are enough for a sender to earn an eager ring."""
        steps = Cell(cell.pattern, cell.size).steps
        return max(steps, 48) if cell == self.cells[0] and cell.size <= 2 * KIB else steps


def _cells(pattern: str, sizes: Sequence[int]) -> list[Cell]:
    return [Cell(pattern, size) for size in PATTERNS[pattern].widths or sorted(set(sizes))
            if size <= PATTERNS[pattern].longest]


def _of_group(group: Group, sizes: Sequence[int]) -> list[Cell]:
    return [cell for name, pattern in PATTERNS.items() if pattern.group == group
            for cell in _cells(name, sizes)]


def _sample(setup: Setup, group: Group, seed: int) -> tuple[list[Cell], list[Cell]]:
    """The cells that CI measures, and the others. They run in this order, since each leaves its
    traces in the job, such as an eager ring."""
    draw = random.Random(seed)
    drawn_short = [round(8 * 1000 ** ((part + draw.random()) / 4)) for part in range(4)]
    drawn_long = [round(8 * KIB * 32 ** ((part + draw.random()) / 2)) for part in range(2)]
    is_usual = setup.ranks_a_node == USUAL_RANKS_A_NODE
    is_gated = setup.transport != "ud_verbs" and (is_usual or setup.transport != "ud_mlx4")

    if group == PAIR:
        short = [*(8 << power for power in range(10)), 1500, LONGEST_SHORT, *drawn_short]
        gated = [*_cells("ping_pong", short), *_cells("exchange", short)]
        bursts = [*_cells("window", [8, 256, 2 * KIB, LONGEST_SHORT]),
                  *_cells("ping_pong", [64 * KIB, MIB])]
        if setup.transport != "ud_mlx4":  # in a burst, its timers decide which thread receives
            gated += bursts
        is_charted = is_usual and SIZE_OF_JOB[setup.transport] == "small"
        long = [8 * KIB << power for power in range(0, 10, 1 if is_usual else 2)] + drawn_long
        rest = [*bursts, *_cells("ping_pong", long), *_cells("exchange", long), *_cells(
            "window", [size for size in short + long if is_charted or size <= 128 * KIB])]
        rest += [Cell("ping_pong", 8, True), Cell("exchange", 4 * KIB, True),
                 Cell("window", 64, True)] if is_usual else []
    elif group == SHMEM:
        gated = _of_group(group, [8, 512, 8 * KIB])
        rest = [*_cells("put_quiet", [64, 2 * KIB, 32 * KIB, 256 * KIB, LONGEST, *drawn_short]),
                *_cells("put_fence_flag", [64, 2 * KIB, 32 * KIB]),
                Cell("put_quiet", 8, True), Cell("fetch_add", 4, True), Cell("fetch_add", 8, True)]
        is_gated = is_gated and setup.transport != "ud_mlx4"
    elif group == WINDOWS:
        gated, rest = [], _of_group(group, [8, 64, 512, 2 * KIB, 8 * KIB, 32 * KIB, 256 * KIB,
                                            LONGEST, *drawn_short])
    else:
        gated = []
        rest = [*_of_group(group, [8, 512, 4 * KIB, 32 * KIB]), Cell("halo", 512, True)]
    rest = [cell for cell in dict.fromkeys(rest) if cell not in gated]
    return (gated, rest) if is_gated else ([], gated + rest)


def _is_sampled(setup: Setup, group: Group) -> bool:
    if setup.ranks_a_node != USUAL_RANKS_A_NODE:
        return group == PAIR and setup.transport not in ("ud_mlx4", OPENIB)
    return setup.transport != "ud_mlx4" or group == PAIR or (group, setup.stack) == (CUBE, DEBIANS)


def _setups() -> Iterator[tuple[Setup, Group]]:
    for group in (CUBE, PAIR, SHMEM, WINDOWS):  # the longest jobs first
        for stack in STACKS:
            for ranks_a_node in RANKS_A_NODE:
                for transport in SIZE_OF_JOB:
                    if transport != OPENIB or (stack == DEBIANS and group != SHMEM):
                        yield Setup(stack, ranks_a_node, transport), group


def jobs(seed: int, only_gated: bool = False) -> list[Job]:
    """The scorecard, or the part of it that CI measures."""
    found = []
    for setup, group in _setups():
        gated, rest = _sample(setup, group, seed)
        if _is_sampled(setup, group) and (gated or not only_gated):
            found.append(Job(setup, group, tuple(gated if only_gated else gated + rest)))
    return found


def chosen_jobs(seed: int, patterns: Sequence[str], sizes: Optional[Sequence[int]]) -> list[Job]:
    """These patterns in every job, also in those that the scorecard's sample leaves out."""
    found = []
    for setup, group in _setups():
        gated, rest = _sample(setup, group, seed)
        cells = [cell for cell in (_of_group(group, sizes) if sizes else gated + rest)
                 if cell.pattern in patterns]
        if cells or (START_UP in patterns and group in (PAIR, CUBE)):
            found.append(Job(setup, group, tuple(cells)))
    return found
