# SPDX-License-Identifier: BSD-3-Clause
"""Runs uct-mlx4-doctor, and reads its findings."""

import json

from .process import BUILD, run, sim_settings
from .stack import DEBIAN

DOCTOR = BUILD / "uct-mlx4-doctor"


def findings(result):
    """As lines like "problem memory: text -> cure". The exit status must agree with them."""
    assert result.stdout and not result.timed_out, str(result)
    report = json.loads(result.stdout)
    working = not any(finding["level"] == "problem" for finding in report["findings"])
    assert (report["working"], result.returncode) == (working, 0 if working else 1), str(result)
    return ["{level} {topic}: {text} -> {cure}".format(**found) for found in report["findings"]]


def diagnose(settings="", env=None, options=(), stack=DEBIAN, faults=()):
    """`faults` are arguments of `mlx4sim inject`."""
    script = "".join(f"mlx4sim inject {fault} && " for fault in faults) + 'exec "$@"'
    return findings(stack.run(["sh", "-c", script, "sh", DOCTOR, "--json", *options],
                              sim=sim_settings(settings), env=env, check=False))


def summary_of(folder):
    """What --summarize says of the reports in `folder`."""
    return json.loads(run([DOCTOR, "--summarize", folder, "--json"]).stdout)


def findings_in(folder):
    return ["{topic}: {text} -> {cure}".format(**found) for found in summary_of(folder)["findings"]]


def assert_found(lines, start, *phrases):
    assert any(line.startswith(start) and all(p in line for p in phrases) for line in lines), lines


def complaints(lines):
    return [line for line in lines if line.startswith(("warning", "problem"))]
