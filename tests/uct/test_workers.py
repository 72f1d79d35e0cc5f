# SPDX-License-Identifier: BSD-3-Clause
"""A process opens as many workers with the plug-in as stock UCX lets it, with UCX_TLS unset."""

import re

import pytest
from harness import BUILD, run_sim
from harness.jobs import assert_quiet
from harness.stack import DEBIAN


def descriptors_per_worker(result):
    assert_quiet(result)
    return float(re.findall(r"descriptors_per_worker (\S+)", result.stdout)[0])


@pytest.mark.parametrize("workers, limit", [(100, 1024),
                                            pytest.param(400, 1 << 16, marks=pytest.mark.full)])
def test_idle_workers_take_no_more_descriptors_than_with_stock(workers, limit):
    command = [BUILD / "tests/uct/ucp_workers", workers, limit]
    options = {"env": {"UCX_NET_DEVICES": "lo,mlx4_0:1"}, "timeout": 300}  # on any machine
    stock, ours = run_sim(command, **options), DEBIAN.run(command, **options)
    assert descriptors_per_worker(ours) == descriptors_per_worker(stock)
    assert ours.total["peak_qps"] >= stock.total["peak_qps"] + 2 * workers, "ours were not opened"
