# SPDX-License-Identifier: BSD-3-Clause
"""Commands are system calls, and most of them queue for a firmware that a node's ranks share."""

import re

import pytest
from harness.jobs import RC, assert_quiet
from harness.stack import NEWEST, OLDEST_AND_NEWEST, stack_of


def commands_in(result):
    assert_quiet(result)
    return float(re.search(r"^([\d.]+) commands", result.stdout, re.MULTILINE)[1])


# Stock's transports are opened too. On the newest stack, UCX itself takes more commands.
@pytest.mark.parametrize("version, most", [
    pytest.param(None, 80, id="debian"), pytest.param(NEWEST, 91, marks=pytest.mark.ci)])
def test_commands_of_mpi_init(version, most):
    stack = stack_of(version)
    result = stack.launch(2, [stack.compile("tests/md/mpi_start_up_commands.cpp")])
    assert commands_in(result) <= most
    assert result.total["atomics"] == 2 * 4, "each rank has run the start-up test to its end"


@pytest.mark.parametrize("version", OLDEST_AND_NEWEST)
def test_a_connection_takes_three_firmware_commands(version):
    stack = stack_of(version)
    program = stack.compile("tests/md/ucp_connection_commands.cpp")
    assert commands_in(stack.run([program], env={"UCX_TLS": RC.tls})) == 3
