# SPDX-License-Identifier: BSD-3-Clause
"""Chooses which tiers of tests run, and prints the closing count."""

from harness.process import end_commands_on_interrupt
from harness.seeds import commit_seed

# A run that was cut short must not end on "0 failed".
interrupted: list[bool] = []


def pytest_configure():
    end_commands_on_interrupt()


def pytest_addoption(parser):
    parser.addoption("--ci", action="store_true", help="also run the tests marked 'ci'")
    parser.addoption("--full", action="store_true", help="run every test")


def pytest_collection_modifyitems(config, items):
    if config.getoption("full"):
        return
    left_out = {"full"} if config.getoption("ci") else {"full", "ci"}
    dropped = {item for item in items if left_out & {m.name for m in item.iter_markers()}}
    config.hook.pytest_deselected(items=list(dropped))
    items[:] = [item for item in items if item not in dropped]


def pytest_keyboard_interrupt():
    interrupted.append(True)


def pytest_unconfigure(config):
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    if reporter is None or config.getoption("collectonly"):
        return
    if config.getoption("ci") or config.getoption("full"):
        reporter.write_line(f"COMMIT_SEED={commit_seed()} repeats this run's random tests")
    passed, failed, errors = (len(reporter.stats.get(k, [])) for k in ("passed", "failed", "error"))
    reporter.write_line(f"{passed} passed, {failed + errors + len(interrupted)} failed")
