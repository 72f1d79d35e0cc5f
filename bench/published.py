# SPDX-License-Identifier: BSD-3-Clause
"""What others measured on real ConnectX-3 cards, and the runs of perftest that predict each figure.

Set A is a complete run of perftest that a user posted twice, from two QDR cards with firmware
2.42.5000. Set B is from Kalia, Kaminsky and Andersen, "Using RDMA Efficiently for Key-Value
Services" (SIGCOMM 2014), on FDR. The model is fitted on those two. Set C is from the same authors'
"Design Guidelines for High Performance RDMA Systems" (ATC 2016), "FaSST" (OSDI 2016) and
"Datacenter RPCs can be General and Fast" (NSDI 2019). Never change a price to suit set C.
"""

import functools
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Callable, Iterator, Sequence

from harness import Result, sim_settings
from harness.perftest import run_pair

from .prediction import INSTRUCTION_NS

# What libmlx4 takes to post a request and to poll a completion. Counted by callgrind, in the rows
# put_short_8 and receive_16 of rc_verbs.
POST_NS = 340 * INSTRUCTION_NS
POLL_NS = 200 * INSTRUCTION_NS

SERVER, CLIENT = (0,), (1,)
BOTH = SERVER + CLIENT
QDR, FDR = "link_speed=qdr mtu=2048", "link_speed=fdr"


@dataclass(frozen=True)
class Figure:
    group: str  # begins with the set's letter
    name: str
    unit: str
    published: tuple[float, ...]  # of each copy
    predict: Callable[[], float]

    def error(self, predicted: float) -> float:
        """Against the nearer copy."""
        return min((predicted / value - 1 for value in self.published), key=abs)


@functools.cache
def _run(command: str, fabric: str) -> Result:
    return run_pair(f"{command} -F", sim_settings(fabric))


def _requests(counters: dict[str, int]) -> int:
    return sum(count for name, count in counters.items() if name.endswith("_wqes"))


def latency(command: str, fabric: str, counter: str = "flight_ns") -> float:
    """Microseconds for one request. A typical one does not meet the cold caches of the first."""
    result = _run(f"{command} -n 10", fabric)
    cold = result.total["qp_cache_misses"] * result.stats["prices"]["dma_read"]
    host = POST_NS + (0 if command.startswith("ib_write_lat") else POLL_NS)
    return ((result.total[counter] - cold) / _requests(result.total) + host) / 1000


def rate(command: str, fabric: str, nodes: Sequence[int] = BOTH, host_ns: float = 0,
         parts: Sequence[str] = ("adapter_ns", "pcie_ns", "link_ns")) -> float:
    """Millions a second. Where the paper had many machines at the other end, `nodes` omits it."""
    counters = _run(command, fabric).stats["nodes"]
    busiest = max(counters[node][part] for node in nodes for part in parts)
    return 1000 / max(busiest / _requests(counters[CLIENT[0]]), host_ns)


# By size: write, send, read.
A_LATENCIES = {
    2: (0.98, 1.07, 1.99), 8: (0.99, 1.09, 1.99), 16: (0.99, 1.09, 1.99), 32: (1.04, 1.10, 2.00),
    64: (1.09, 1.16, 2.02), 128: (1.22, 1.27, 2.05), 256: (1.84, 1.86, 2.13),
    512: (2.04, 2.05, 2.32), 1024: (2.42, 2.43, 2.70), 2048: (3.18, 3.20, 3.45),
    4096: (3.74, 3.77, 4.02), 8192: (4.82, 4.83, 5.08), 16384: (7.08, 6.92, 7.19),
    65536: (19.97, 20.08, 20.00), 1 << 20: (275.40, 275.47, 275.04)}
A_RATES = {
    8: ((7.43, 5.46), (5.20,), (4.55, 6.21)), 64: ((5.17, 5.45), (5.37,), (4.68, 6.28)),
    256: ((5.29, 5.40), (5.03,), (4.65, 6.32)), 512: ((5.21, 5.34), (4.71,), (4.44, 4.45)),
    1024: ((3.52, 3.49), (3.11,), (2.85,)), 2048: ((1.82, 1.81), (1.72,), (1.68,)),
    4096: ((0.925, 0.924), (0.896,), (0.904,)), 8192: ((0.466, 0.465), (0.458,), (0.469,)),
    1 << 20: ((0.003666, 0.003663), (0.003662,), (0.003667,))}


def _set_a() -> Iterator[Figure]:
    for column, (verb, inline) in enumerate([("write", "-I 220"), ("send", "-I 236"),
                                             ("read", "")]):
        for size, times in A_LATENCIES.items():
            yield Figure("A, latency", f"{verb}, {size:,} B", "µs", (times[column],),
                         functools.partial(latency, f"ib_{verb}_lat -s {size} {inline}", QDR))
        for size, rates in A_RATES.items():
            command = f"ib_{verb}_bw -s {size} -n {400 if size < 1 << 20 else 5}"
            yield Figure("A, rate", f"{verb}, {size:,} B", "M/s", rates[column],
                         functools.partial(rate, command, QDR, BOTH, POST_NS))
    yield Figure("A, latency", "fetch-add", "µs", (2.34,), lambda: latency("ib_atomic_lat", QDR))
    yield Figure("A, rate", "fetch-add", "M/s", (2.45,),
                 lambda: rate("ib_atomic_bw -n 400", QDR, BOTH, POST_NS))


def _rate(group: str, name: str, published: float, command: str, nodes: Sequence[int],
          host_ns: float = 0) -> Figure:
    return Figure(group, name, "M/s", (published,), lambda: rate(command, FDR, nodes, host_ns))


# Sixteen cores with a QP each, which ask for few completions.
CORES = "-q 16 -n 200 -Q 100"


def _in_turn(qps: int) -> str:
    """Each request goes to the next QP."""
    return f"-q {qps} -t 1 -n {max(8000 // qps, 20)}"


def _set_b() -> Iterator[Figure]:
    group = "B, rate"
    published: float
    for size, published in {8: 35, 128: 35, 256: 20, 512: 12, 1024: 6}.items():
        yield _rate(group, f"inbound writes, {size:,} B", published,
                    f"ib_write_bw {CORES} -s {size}", SERVER)
    yield _rate(group, "inbound reads", 26, f"ib_read_bw {CORES} -s 32", SERVER)
    yield _rate(group, "outbound reads", 22, f"ib_read_bw {CORES} -s 32", CLIENT)
    for chunks, published in enumerate((38, 26, 17.5, 13.2, 10), 1):
        size = 60 * chunks - 44
        yield _rate(group, f"inline UC writes, WQEs of {64 * chunks} B", published,
                    f"ib_write_bw -c UC {CORES} -s {size} -I {size}", CLIENT)
        if chunks > 1:
            size -= 32
            yield _rate(group, f"inline UD sends, WQEs of {64 * chunks} B", published,
                        f"ib_send_bw -c UD {CORES} -s {size} -I {size}", CLIENT)
    for size, published in {4: 21.5, 64: 17.8, 96: 16, 192: 16, 256: 12.3}.items():
        yield _rate(group, f"gathered UC writes, {size} B", published,
                    f"ib_write_bw -c UC {CORES} -s {size} -I 0", CLIENT)

    def share_of_peak(nodes: Sequence[int]) -> float:
        writes = "ib_write_bw -c UC -s 32 -I 32"
        return 100 * rate(f"{writes} -q 256 -t 1 -n 100", FDR, nodes) \
            / rate(f"{writes} {CORES}", FDR, nodes)
    yield Figure(group, "outbound writes over 256 QPs", "% of the peak", (21,),
                 lambda: share_of_peak(CLIENT))
    yield Figure(group, "inbound writes over 256 QPs", "% of the peak", (100,),
                 lambda: share_of_peak(SERVER))

    group = "B, latency"
    for name, published, command in [("inline write", 2.1, "ib_write_bw -I 16"),
                                     ("gathered write", 2.5, "ib_write_bw -I 0"),
                                     ("read", 2.5, "ib_read_bw")]:
        yield Figure(group, f"{name} of 16 B, to its CQE", "µs", (published,), functools.partial(
            latency, f"{command} -s 16 -t 1", FDR, "critical_path_ns"))

    def echo(size: int) -> float:
        return 2 * latency(f"ib_write_lat -s {size} -I {size}", FDR)
    for size, published in {16: 2.6, 64: 2.8, 256: 3.9}.items():
        yield Figure(group, f"echo by inline writes, {size} B", "µs", (published,),
                     functools.partial(echo, size))


def _set_c() -> Iterator[Figure]:
    sends = "ib_send_bw -c UD -s 32 -I 32"
    yield _rate("C", "UD sends of one core, by BlueFlame", 12.4, f"{sends} -n 400", CLIENT, POST_NS)
    for qps, published in {1: 9.9, 2: 19.6, 4: 19.7}.items():
        yield _rate("C", f"the same in batches of 16, on {qps} QP{'s' * (qps > 1)}", published,
                    f"{sends} -n 320 -l 16 -Q 16 -q {qps}", CLIENT)
    yield _rate("C", "UD receives", 22, f"{sends} {CORES}", SERVER)
    for qps, published in {48: 11.2, 88: 7.7, 176: 2.7, 350: 1.5, 790: 1.2}.items():
        yield _rate("C", f"reads, all to all, {qps} QPs", published,
                    f"ib_read_bw -b -s 32 {_in_turn(qps)}", BOTH)
    # A machine sends and receives both a request and a response for each of its own calls.
    yield Figure("C", "RPCs over UD, all to all", "M/s", (11.6, 12.3),
                 lambda: rate(f"{sends} -b {CORES}", FDR) / 2)
    yield _rate("C", "atomics", 2.7, f"ib_atomic_bw {CORES}", SERVER)
    reads = f"ib_read_bw {CORES} -s 256"
    yield Figure("C", "reads of 256 B", "% of the link", (100,),
                 lambda: 100 * rate(reads, FDR) / rate(reads, FDR, parts=["link_ns"]))
    yield Figure("C", "latency of a read", "µs", (1.7,), lambda: latency("ib_read_lat -s 32", FDR))
    yield Figure("C", "latency of an RPC over UD", "µs", (2.1,),
                 lambda: 2 * latency("ib_send_lat -c UD -s 32", FDR))


FIGURES = [*_set_a(), *_set_b(), *_set_c()]


def predictions(figures: Sequence[Figure]) -> list[float]:
    """perftest spends most of its time watching the clock, so several runs can share a core."""
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(lambda figure: figure.predict(), figures))
