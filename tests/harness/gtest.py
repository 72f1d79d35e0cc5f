# SPDX-License-Identifier: BSD-3-Clause
"""Turns each case of a GoogleTest binary into a pytest test, without a process per case."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Callable, Optional, Sequence

import pytest

from .process import BUILD, DEFAULT_TIMEOUT, Command, Environment, Result, run, run_sim

# Keeps --gtest_filter below the kernel's limit on one argument.
CASES_PER_PROCESS = 500

_START = re.compile(r"^\[ RUN      \] (\S+).*\n", re.MULTILINE)
_END = re.compile(r"\[ +(OK|FAILED|SKIPPED) +\] ")


@dataclass
class Outcome:
    verdict: str  # OK, FAILED or SKIPPED
    output: str


def parse_case_list(listing: str) -> list[str]:
    """The full case names in the output of --gtest_list_tests."""
    cases, suite = [], ""
    for line in listing.splitlines():
        name = line.split("#")[0].strip()
        if not line.startswith(" "):
            suite = name if name.endswith(".") else ""
        elif suite and "DISABLED_" not in suite + name:
            cases.append(suite + name)
    return cases


def _parse_outcomes(result: Result) -> dict[str, Outcome]:
    """The cases that one process started. Its last case answers for a bad ending."""
    _, *pieces = _START.split(result.stdout)
    outcomes = {}
    for name, output in zip(pieces[::2], pieces[1::2]):
        end = _END.search(output)
        if end is None:
            outcomes[name] = Outcome("FAILED", str(result))
        elif end[1] == "FAILED":
            outcomes[name] = Outcome("FAILED", f"{result.command}\n{output}{result.stderr}")
        else:
            outcomes[name] = Outcome(end[1], output[:end.start()])
    explained = any(outcome.verdict == "FAILED" for outcome in outcomes.values())
    if outcomes and (result.timed_out or result.returncode != 0) and not explained:
        outcomes[pieces[-2]] = Outcome("FAILED", f"every case passed, but the run failed: {result}")
    return outcomes


def run_cases(launch: Callable[[str], Result], cases: Sequence[str]) -> dict[str, Outcome]:
    """Runs `cases` by calling `launch` with a filter option, and goes on after a crash."""
    outcomes: dict[str, Outcome] = {}
    while batch := [case for case in cases if case not in outcomes][:CASES_PER_PROCESS]:
        result = launch("--gtest_filter=" + ":".join(batch))
        started = _parse_outcomes(result)
        if started.keys().isdisjoint(batch):
            started = {case: Outcome("FAILED", f"never started: {result}") for case in batch}
        outcomes |= started
    return outcomes


def gtest_cases(binary: str | Path, *, sim: Optional[Command] = None, env: Environment = None,
                filter: str = "*", timeout: float = DEFAULT_TIMEOUT, verb: str = "run") -> Any:
    """A pytest function with one test per case of `binary`, a path in the build tree.

        test_wqe = gtest_cases("tests/engine/wqe_test")
        test_rc = gtest_cases("tests/uct/rc_test", sim=["--stepped"])

    With `sim` (options of `mlx4sim run`, possibly none) the binary runs on the emulator, and
    with verb="vm" in its guest.
    """
    def launch(*options: str, check: bool = False, how: str = verb) -> Result:
        command = [BUILD / binary, "--gtest_color=no", *options]
        if sim is None:
            return run(command, env=env, timeout=timeout, check=check)
        return run_sim(command, sim=sim if how == verb else (), verb=how, env=env, timeout=timeout,
                       check=check)

    outcomes: dict[str, Outcome] = {}
    # Listing the cases boots no guest.
    cases = parse_case_list(
        launch("--gtest_list_tests", f"--gtest_filter={filter}", check=True, how="run").stdout)
    assert cases, f"{binary} has no case that matches {filter}"

    @pytest.mark.parametrize("case", cases)
    def test(request: pytest.FixtureRequest, case: str) -> None:
        if not outcomes:
            items: list[Any] = request.session.items
            selected = [item.callspec.params["case"] for item in items if item.obj is test]
            outcomes.update(run_cases(launch, selected))
        if outcomes[case].verdict == "SKIPPED":
            pytest.skip(outcomes[case].output.strip())
        if outcomes[case].verdict == "FAILED":
            pytest.fail(outcomes[case].output, pytrace=False)

    return test
