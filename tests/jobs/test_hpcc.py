# SPDX-License-Identifier: BSD-3-Clause
"""The HPC Challenge suite, unmodified, on 4 ranks. It verifies its own results."""

import re

import pytest
from harness.jobs import RC, UD, XRC, run_over

# hpcc reads one value a line, by position: a 2 x 2 grid and a matrix of order 200.
INPUT = "\n".join([
    "title", "title", "HPL.out", "8",
    "1", "200", "1", "20", "0", "1", "2", "2", "16.0",  # sizes, blocks, grids, threshold
    "1", "2", "1", "4", "1", "2", "1", "1", "1", "1", "1", "1",  # factorisation and broadcast
    "2", "64", "0", "0", "1", "8",  # swapping, storage, alignment
    "separator", "0", "0", "0", "0", ""])  # no further PTRANS sizes


@pytest.mark.parametrize("transport, sim", [
    (RC, ""), *(pytest.param(t, "", marks=pytest.mark.full) for t in (UD, XRC)),
    pytest.param(XRC, "--jitter 1", marks=pytest.mark.full)], ids=str)
def test_hpcc_reports_success(transport, sim, tmp_path):
    (tmp_path / "hpccinf.txt").write_text(INPUT)
    run_over(transport, 4, ["hpcc"], sim=sim.split(), cwd=tmp_path,
             env={"OPENBLAS_NUM_THREADS": 1}, timeout=400)
    summary = dict(re.findall(r"^(\w+)=(.*)$", (tmp_path / "hpccoutf.txt").read_text(), re.M))
    assert summary["Success"] == "1"
    assert (summary["HPL_N"], summary["CommWorldProcs"]) == ("200", "4")
    assert summary["MPIRandomAccess_Errors"] == "0"
    assert float(summary["MPIFFT_maxErr"]) < 1e-12
    assert float(summary["PTRANS_residual"]) < 1
