# SPDX-License-Identifier: BSD-3-Clause
"""Each setting in the manual does something."""

import re

from harness import BUILD, gtest_cases, run_sim
from harness.gtest import parse_case_list
from harness.manual import documented_settings
from harness.stack import DEBIAN

BINARY = "tests/settings/settings_test"

test_stepped = gtest_cases(BINARY, sim=["--stepped"], filter="-live*")
test_live = gtest_cases(BINARY, sim=[], filter="live*")

REPORT, ENGINE = "UCX_MLX4_REPORT", "UCX_MLX4_ENGINE"


def test_report_is_printed_at_exit():
    usual, changed = (DEBIAN.run(["ucx_info", "-d"], env=env).stderr for env in ({}, {REPORT: "y"}))
    assert "pinned at most" not in usual and "pinned at most" in changed


def test_engine_chooses_the_binary():
    """tests/verbs/ has the rest."""
    usual, changed = (DEBIAN.run(["ucx_info", "-d"], env=env).stdout
                      for env in ({}, {ENGINE: "verbs"}))
    assert "xrc_mlx4" in usual and "xrc_mlx4" not in changed and "rc_mlx4" in changed


def variable_of(case):
    """As fixture.cpp derives the variable that the case sets."""
    suite, name, transport = re.split(r"[./]", case)
    return f"UCX_{'MLX4' if suite.endswith('adapter') else transport.upper()}_{name}"


def test_no_setting_of_the_manual_lacks_a_case():
    listing = run_sim([BUILD / BINARY, "--gtest_list_tests"]).stdout
    assert {REPORT, ENGINE, *map(variable_of, parse_case_list(listing))} == \
        documented_settings().keys()
