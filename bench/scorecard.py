# SPDX-License-Identifier: BSD-3-Clause
"""Measures a job of the scorecard: once for the adapters' counters, and once under callgrind."""

import contextlib
import functools
import re
import tempfile
from collections import Counter
from pathlib import Path

from harness import Result
from harness.jobs import UD, assert_quiet
from harness.stack import DEBIAN, Stack, conda_prefix, make

from . import prediction
from .grid import CUBE, DEBIANS, OPENIB, PAIR, PATTERNS, SIZE_OF_JOB, START_UP, Cell, Job, Setup
from .measure import COUNTING, OUTPUT, Figures, callgrind, printed

PROFILES = OUTPUT / "profiles"
TIMEOUT = 600
BUSY_TIMES = ("adapter_ns", "pcie_ns", "link_ns")
# This waits for the adapter, which is held meanwhile. The critical path has the price of the wait.
SPINS = "loopback::next_completion"
# callgrind counts calls, system calls too, even while it is not collecting. These wrappers have no
# loop, so their busiest instruction ran once for each call.
SYSTEM_CALLS = re.compile(r"syscall|read|write|ioctl|poll|epoll_wait|epoll_ctl|eventfd_(read|write)"
                          r"|mmap(64)?|munmap|madvise|mprotect|s?brk|getpid|clock_nanosleep.*")

# Each figure is for one operation.
Scores = dict[tuple[Setup, Cell], dict[str, float]]

# UCX chooses these by the CPU, and a result must not depend on the machine that measures it.
ANY_CPU = {"UCX_BCOPY_BW": "5800MBs", "UCX_BUILTIN_MEMCPY_MIN": "inf",
           "UCX_NT_BUFFER_TRANSFER_MIN": "inf", "UCX_IB_PCI_RELAXED_ORDERING": "off",
           "UCX_IB_PREFER_NEAREST_DEVICE": "n", "UCX_TOPO_PRIO": "default",
           "UCX_WARN_UNUSED_ENV_VARS": "n",
           "GLIBC_TUNABLES": "glibc.cpu.x86_rep_movsb_threshold=0x7fffffff"}
OVER_OPENIB = {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "openib,self", "OMPI_MCA_osc": "rdma",
               "OMPI_MCA_btl_openib_allow_ib": "1",
               # By default it gives up on a connection after 12 s, which Valgrind may well take.
               "OMPI_MCA_btl_openib_connect_udcm_max_retry": str(2 * TIMEOUT)}
OVER_UCX = {"OMPI_MCA_pml": "ucx", "OMPI_MCA_btl": "self", "OMPI_MCA_osc": "ucx",
            "UCX_TLS": "^sm,tcp", "UCX_UD_TIMEOUT": f"{TIMEOUT}s"}
# Stock's UD reads the CPU's clock, by which a round takes so long that it would resend. Ours would
# inherit these settings, and has its clock stopped instead.
STOCK = {"UCT_MLX4_DISABLE": "y", "UCX_UD_VERBS_TIMER_TICK": f"{TIMEOUT}s",
         "UCX_UD_VERBS_ASYNC_TIMER_TICK": f"{TIMEOUT}s"}


@functools.cache
def mpi_stack(version: str) -> Stack:
    """The tests' builds for conda-forge's UCX are not optimised, so this makes its own."""
    if version == DEBIANS:
        return DEBIAN
    stack = Stack(conda_prefix(version), OUTPUT / f"ucx-{version}")
    make(stack.build, "env.sh", configure=[f"--with-ucx={stack.prefix}", "CXXFLAGS=-g -O2"])
    return stack


@functools.cache
def program(version: str, kind: str) -> Path:
    return mpi_stack(version).compile(f"bench/{kind}_patterns.cpp", "-rdynamic", "-ldl")


def _environment(setup: Setup) -> dict[str, object]:
    """UCX chooses the transport by the size of the job, as it does for a user."""
    env: dict[str, object] = {**COUNTING, **ANY_CPU, "UCX_NUM_PPN": setup.ranks_a_node,
                              **(OVER_OPENIB if setup.transport == OPENIB else OVER_UCX)}
    env["UCX_NUM_EPS"] = 4096 if SIZE_OF_JOB[setup.transport] == "large" else 2 * setup.ranks_a_node
    if setup.transport == UD.name:
        env["UCX_TLS"] = UD.tls
    if not setup.transport.endswith("_mlx4"):
        env |= STOCK
    if setup.card:
        env |= {"UCX_MLX4_ENGINE": "verbs"}
    # The default fence of UCX 1.22 makes rc_verbs read with an invalid key, which ends the job.
    if setup.transport == "rc_verbs":
        env["UCX_FENCE_MODE"] = "weak"
    return env


def _launch(job: Job, method: str, folder: str) -> Result:
    """On a busy machine a rank on openib now and then crashes as it exits, which is no fault of
    the measurement. Such a job gets two more tries."""
    for _ in range(2 if job.setup.transport == OPENIB else 0):
        with contextlib.suppress(AssertionError):
            return _launch_once(job, method, folder)
        for left in Path(folder).iterdir():
            left.unlink()
    return _launch_once(job, method, folder)


def _launch_once(job: Job, method: str, folder: str) -> Result:
    command = [program(job.setup.stack, job.group.program), method, folder]
    Path(folder, "cells").write_text("".join(
        f"{cell} {cell.pattern} {cell.size} {job.warm_up_steps(cell)} {cell.steps} "
        f"{cell.has_pauses:d}\n" for cell in job.cells))
    # UCX and Open MPI patch mmap's code to keep their registration caches right. Unless Valgrind
    # looks for that, UCX finds its hooks dead and registers every buffer again.
    counter = [*callgrind(folder), "--smc-check=all"]
    if job.setup.card:  # its doorbells are always trapped, and the trap reads the CPU's registers
        counter.append("--px-default=allregs-at-each-insn")
        counter.append("--px-file-backed=allregs-at-each-insn")
    is_counted = method == "count"
    result = mpi_stack(job.setup.stack).launch(
        1, [*(counter if is_counted else []), *command, ":", "-n", job.group.ranks - 1, *command],
        launcher="oshrun" if job.group.program == "shmem" else "mpirun",
        sim=["--stepped"] * is_counted + ["--set", f"model={job.setup.card or 'cx3'}"],
        env=_environment(job.setup), timeout=TIMEOUT)
    assert_quiet(result)  # Open MPI warns if UCX's hooks are dead
    return result


def read_dump(text: str, left_out: str) -> dict[str, int]:
    """The instructions and system calls of all objects but those whose names match `left_out`."""
    names: dict[tuple[str, str], str] = {}
    place = {"ob": "", "fn": ""}
    instructions, wrappers = 0, Counter[str]()
    is_counted = is_wrapper = is_callees_cost = False
    for line in text.splitlines():
        if line[:1].isalpha() and (found := re.match(r"(c?(ob|fn))=\((\d+)\) ?(.*)", line)):
            place[found[1]] = names.setdefault((found[2], found[3]), found[4])
            is_counted = not re.search(left_out, place["ob"]) and SPINS not in place["fn"]
            is_wrapper = "libc.so" in place["ob"] and bool(SYSTEM_CALLS.fullmatch(place["fn"]))
        elif line.startswith(("0x", "+", "-", "*")) and is_counted and not is_callees_cost:
            executions = int(line.split()[2])  # after the instruction's address and line
            instructions += executions
            if is_wrapper:
                wrappers[place["fn"]] = max(wrappers[place["fn"]], executions)
        is_callees_cost = line.startswith("calls=")
    return {"instructions": instructions, "system_calls": wrappers.total()}


def _count(job: Job) -> Figures:
    """What rank 0 does in each role of each cell, apart from waiting. Keeps the profiles."""
    PROFILES.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=OUTPUT) as folder:
        roles = printed(_launch(job, "count", folder))
        for dump in Path(folder).glob("dump.*"):
            text = dump.read_text()
            label = re.search(r"Client Request: (\w+\.\d)(\.idle)?", text)
            assert label, f"callgrind's {dump.name} is not a cell's"
            costs = read_dump(text, r"_patterns$|libmlx4sim")
            for name in ("instructions", "system_calls"):
                roles[label[1]][name] = roles[label[1]].get(name, 0) + \
                    (-costs[name] if label[2] else costs[name])
            if not label[2]:
                dump.replace(PROFILES / f"{job.setup}.{label[1]}.callgrind")
    return roles


def _per(counts: dict[str, float], operations: float) -> dict[str, float]:
    return {name: count / operations for name, count in counts.items()}


def score(cell: Cell, adapters: dict[str, float],
          roles: list[dict[str, float]]) -> dict[str, float]:
    """The figures for one operation, from the totals of the adapters and of rank 0's roles."""
    pattern = PATTERNS[cell.pattern]
    operations = cell.steps * pattern.operations
    ranks = [_per(role, operations) for role in roles]
    work = _per(adapters, operations * (1 if pattern.has_roles else pattern.group.ranks))
    times = _per(adapters, operations)
    path, cpus = times["critical_path_ns"], [prediction.cpu_ns(rank) for rank in ranks]
    if cell.pattern == "ping_pong":  # one way, for which one CPU sends and the other receives
        path, cpus = path / 2, [cpus[0] / 2] * 2
    busy = max(times[part] for part in BUSY_TIMES)
    requests = sum(count for name, count in work.items() if name.endswith("_wqes"))
    time = prediction.time_ns(path, busy, cpus, requests / work["batches"])
    if adapters["commands"] >= cell.steps * pattern.group.ranks / 2:  # fewer are still set-up
        payers = pattern.group.ranks if pattern.group == CUBE or not pattern.has_roles else 1
        time += prediction.commands_ns(times) / payers
    return {"predicted_us": time / 1000,
            **{name: sum(rank[name] for rank in ranks)
               for name in ("instructions", "copied_bytes", "system_calls", "wake_ups")},
            "requests": requests, "dma_reads": work["all_dma_reads"],
            **{name: work[name] for name in ("cqes", "registrations", "commands",
                                             "firmware_commands", "rnr_naks")},
            "cpu_ns": sum(cpus), "path_ns": path, "busy_ns": busy,
            **{part: times[part] for part in BUSY_TIMES}}


def _start_up(adapters: dict[str, float], ranks: int) -> dict[str, float]:
    rank = _per(adapters, ranks)
    return {"predicted_us": prediction.commands_ns(rank) / 1000,
            **{name: rank[name] for name in ("registrations", "commands", "firmware_commands",
                                             "pinned_bytes")}}


def price(job: Job) -> Figures:
    with tempfile.TemporaryDirectory(dir=OUTPUT) as folder:
        priced = printed(_launch(job, "price", folder))
    transport = "rc" if job.setup.transport == OPENIB else job.setup.transport.split("_")[0]
    # Our 32-bit atomics go over UD, whatever the transport.
    others = [priced[str(cell)] for cell in job.cells if cell.size != 4]
    assert all(work[f"{transport}_wqes"] for work in others), \
        f"another transport than {job.setup.transport} carried a cell of {job}"
    return priced


def measure(job: Job) -> Scores:
    priced, counted = price(job), _count(job) if job.cells else {}
    scores: Scores = {}
    for cell in job.cells:
        adapters = priced[str(cell)]
        roles = [counted[f"{cell}.{role}"] for role in range(1 + PATTERNS[cell.pattern].has_roles)]
        scores[job.setup, cell] = score(cell, adapters, roles)
    if job.group in (PAIR, CUBE):
        scores[job.setup, Cell(START_UP, job.group.ranks)] = \
            _start_up(priced[START_UP], job.group.ranks)
    return scores


def emulator_prices() -> dict[str, float]:
    return dict(DEBIAN.run(["true"]).stats["prices"])
