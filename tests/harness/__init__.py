# SPDX-License-Identifier: BSD-3-Clause
"""What the tests and the benchmarks share: starting processes, with or without mlx4sim."""

from .gtest import gtest_cases
from .process import BUILD, SOURCE, Result, run, run_sim, sim_settings

__all__ = ["BUILD", "SOURCE", "Result", "gtest_cases", "run", "run_sim", "sim_settings"]
