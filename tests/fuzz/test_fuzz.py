# SPDX-License-Identifier: BSD-3-Clause
"""Each libFuzzer target, briefly."""

import re

import pytest

from harness import SOURCE, run


@pytest.mark.full
def test_every_target_runs_clean():
    result = run([SOURCE / "dev", "fuzz", "10s"], timeout=900)
    assert len(re.findall(r"^\w+: clean after [1-9]\d* runs", result.stdout, re.MULTILINE)) == 7
