# SPDX-License-Identifier: BSD-3-Clause
"""The harness must not lose a failure, or leave a process behind."""

from pathlib import Path

import pytest
from harness import BUILD, gtest_cases, run
from harness.gtest import run_cases

test_case_is_counted = gtest_cases("tests/self/outcomes", filter="*.passes")


def verdicts(*names):
    outcomes = run_cases(lambda only: run([BUILD / "tests/self/outcomes", only], check=False),
                         [f"outcome.{name}" for name in names])
    return [outcomes[f"outcome.{name}"].verdict for name in names]


def test_cases_after_a_crash_still_run():
    assert verdicts("passes", "fails", "crashes", "skips") == ["OK", "FAILED", "FAILED", "SKIPPED"]


@pytest.mark.parametrize("case", ["spoils_the_exit_status", "does_not_exist"])
def test_failure_outside_any_case_is_reported(case):
    assert verdicts(case) == ["FAILED"]


def test_failing_command_raises_with_its_output():
    with pytest.raises(AssertionError, match="exit status 3(.|\n)*\nthe cause"):
        run(["sh", "-c", "echo the cause; exit 3"])


def test_time_limit_ends_children_in_other_process_groups():
    result = run(["bash", "-mc", "sleep 100 & echo $!; wait"], timeout=1, check=False)
    assert result.timed_out
    state = run(["cat", Path("/proc") / result.stdout.strip() / "stat"], check=False).stdout
    assert state == "" or state.split()[2] in "RZX"  # gone, or on its way out; not asleep
