# SPDX-License-Identifier: BSD-3-Clause
# rdma-core's and perftest's own programs and tests, unmodified, on the emulator.

import gzip
import os
import re
import socket
import sys
from collections import Counter
from pathlib import Path

import pytest
from harness import run, run_sim

PYVERBS_TESTS = Path("usr/share/doc/rdma-core/tests")
PYVERBS_MODULES = [f"test_{name}" for name in (
    "addr", "atomic", "cq", "cq_events", "cqex", "device", "fork", "mr", "pd", "qp")]

# The client starts once the server's port is listening: state 0A in the kernel's tables.
SERVER_AND_CLIENT = """
port=$1; shift
MLX4SIM_NODE=0 "$@" -p "$port" & server=$!
until grep -qs ":$(printf %04X "$port") [0:]* 0A" /proc/net/tcp /proc/net/tcp6; do
    kill -0 $server || exit 1
    sleep 0.01
done
MLX4SIM_NODE=1 "$@" -p "$port" localhost && wait $server
"""


def run_pair(command, sim=()):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    return run_sim(["sh", "-c", SERVER_AND_CLIENT, "sh", port, *command.split()], sim=sim)


@pytest.mark.parametrize("command, counter, sim", [
    ("ibv_rc_pingpong -c", "rc_wqes", []),
    ("ibv_rc_pingpong -c -e", "rc_wqes", ["--jitter", "1"]),
    ("ibv_rc_pingpong -c -e", "rc_wqes", ["--stepped"]),
    ("ibv_rc_pingpong -c -t", "rc_wqes", []),
    ("ibv_rc_pingpong -c -g 1", "rc_wqes", ["--set", "port1=eth"]),
    ("ibv_uc_pingpong -c", "uc_wqes", []),
    ("ibv_ud_pingpong -c", "ud_wqes", []),
    ("ibv_srq_pingpong -c -q 4", "rc_wqes", []),
    ("ibv_xsrq_pingpong", "xrc_wqes", []),
])
def test_pingpong(command, counter, sim):
    result = run_pair(f"{command} -n 50", sim)
    assert "invalid data" not in result.output
    assert [node[counter] >= 50 for node in result.stats["nodes"]] == [True, True]


@pytest.mark.parametrize("command, counter", [
    ("ib_send_bw", "rc_wqes"),
    ("ib_send_lat -c UD", "ud_wqes"),
    ("ib_write_bw -c XRC", "xrc_wqes"),
    ("ib_write_lat", "blueflame_posts"),
    ("ib_read_bw", "rc_wqes"),
    ("ib_atomic_bw", "atomics"),
    *(pytest.param(command, counter, marks=pytest.mark.full) for command, counter in [
        ("ib_send_lat", "rc_wqes"),
        ("ib_send_bw -c UC", "uc_wqes"),
        ("ib_write_bw", "rc_wqes"),
        ("ib_read_lat", "rc_wqes"),
        ("ib_atomic_lat -A CMP_AND_SWAP", "atomics"),
    ]),
])
def test_perftest(command, counter):
    assert run_pair(f"{command} -F -n 50").total[counter] >= 50


@pytest.fixture(scope="module")
def pyverbs_runner(tmp_path_factory):
    """Debian ships these tests as documentation: compressed, and left out of slim images."""
    folder = tmp_path_factory.mktemp("pyverbs")
    source = "/" / PYVERBS_TESTS
    if not (source / "run_tests.py").exists():
        run(["apt-get", "download", "python3-pyverbs"], cwd=folder)
        run(["dpkg-deb", "-x", next(folder.glob("*.deb")), folder])
        source = folder / PYVERBS_TESTS
    (folder / "tests").mkdir()
    for file in source.glob("*.py*"):
        content = gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
        (folder / "tests" / file.name.removesuffix(".gz")).write_bytes(content)
    return folder / "tests" / "run_tests.py"


def kind_of_skip(reason):
    for kind, pattern in [("device memory", "Device memory"), ("dma-buf", "dma-?buf|/dev/dri"),
                          ("link layer", "skip RoCE test"), ("raw", "RAW QP")]:
        if re.search(pattern, reason):
            return kind
    return reason


@pytest.mark.parametrize("link", ["ib", "eth"])
def test_pyverbs(pyverbs_runner, link):
    result = run_sim([sys.executable, pyverbs_runner, "-v", *PYVERBS_MODULES],
                     sim=["--set", f"port1={link}"], timeout=300)
    skips = Counter(map(kind_of_skip, re.findall(r"skipped ['\"](.*)", result.stderr)))
    assert "Ran 103 tests" in result.stderr
    assert skips == Counter({
        "device memory": 14,
        "dma-buf": 10,
        "link layer": 1 if link == "ib" else 0,
        "raw": 0 if link == "eth" and os.geteuid() == 0 else 5,
    })
