# SPDX-License-Identifier: BSD-3-Clause
"""Soft-RoCE as a judge of the emulator: the same verbs must have the same outcome on both."""

import pytest
from harness import BUILD, run_sim
from harness.soft_roce import run_on_soft_roce

RULES = [BUILD / "tests/verbs/rules"]

# Where the Soft-RoCE of Linux 6.1 departs from what the emulator must do. docs/dev/vm.md has the
# reasons. Each entry turns the emulator's outcome into Soft-RoCE's.
NO_ACCESS_EVENT = [("event: local access violation work queue error, ", "")]
NO_REQUEST_EVENT = [("event: invalid request local work queue error, ", "")]
NO_LENGTH_ERROR = [("local length error", "local QP operation error")]
DEPARTURES = {
    "unsignalled write with a wrong key": NO_ACCESS_EVENT,
    "read beyond the region": NO_ACCESS_EVENT,
    "write that the QP does not allow": NO_REQUEST_EVENT,
    "larger MTU than the responder's": NO_REQUEST_EVENT,
    "SRQ after ERR": [("event: last WQE reached, ", "")],
    "wrong local key": [("local protection error", "local QP operation error")],
    "send longer than its buffer": [*NO_LENGTH_ERROR, ("invalid request", "operation")],
    "datagram longer than its buffer": NO_LENGTH_ERROR,
    "seven retries": [("transport retry counter exceeded, ERR", "RTS")],
    "misaligned atomic": [*NO_REQUEST_EVENT, ("remote invalid request error", "post refused"),
                          ("ERR", "RTS")],
    "datagram above the MTU": [("local length error, SQE", "success, RTS")],
    "arming behind an unread completion": [("woken, ", "")],
}


def outcomes(result):
    return dict(line.split(" = ") for line in result.stdout.splitlines())


@pytest.mark.full
def test_the_emulator_and_soft_roce_agree_but_for_the_known_departures():
    expected = outcomes(run_sim(RULES, sim=["--set", "adapters=2"]))
    assert len(expected) > 2 * len(DEPARTURES)
    for rule, changes in DEPARTURES.items():
        for ours, theirs in changes:
            assert ours in expected[rule], rule
            expected[rule] = expected[rule].replace(ours, theirs)
    assert outcomes(run_on_soft_roce(RULES, module=False)) == expected
