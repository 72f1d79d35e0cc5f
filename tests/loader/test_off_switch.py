# SPDX-License-Identifier: BSD-3-Clause
"""UCT_MLX4_DISABLE leaves a job to stock UCX's transports, and changes nothing else."""

import re

import pytest
from harness import sim_settings
from harness.doctor import assert_found, diagnose
from harness.loader import OUR_SETTING, chosen_pmls, ring_on_nodes_2_and_3
from harness.stack import (DEBIAN, MPI_ENVIRONMENT, NEWEST, OLDEST_AND_NEWEST, conda_stack,
                           stack_of)

SWITCH = "UCT_MLX4_DISABLE"


def settings_with(value, **options):
    return DEBIAN.run(["ucx_info", "-c"], env={SWITCH: value}, **options)


@pytest.mark.parametrize("value", ["y", "Y", "yes", "YES", "1", "on", "TRUE", " y\r", '"y"'])
def test_yes_gives_what_no_module_gives(value):
    assert settings_with(value).output == settings_with(value, module=False).output


@pytest.mark.parametrize("value", ["n", "N", "no", "0", "off", "false", "", " "])
def test_no_leaves_the_transports_in(value):
    result = settings_with(value)
    assert OUR_SETTING in result.stdout and result.stderr == ""


@pytest.mark.parametrize("value", ["maybe", "yess", "2", "y n"])
def test_other_value_is_named_but_only_on_a_node_with_a_port(value):
    result = settings_with(value)
    [line] = result.stderr.splitlines()
    assert f"{SWITCH} is '{value}'" in line and OUR_SETTING not in result.stdout
    assert settings_with(value, sim=sim_settings("adapters=0")).stderr == ""


@pytest.mark.parametrize("version", OLDEST_AND_NEWEST)
@pytest.mark.parametrize("env, options, transport", [
    ({}, [], "rc_mlx4"), ({SWITCH: "y"}, [], "rc_verbs"), ({}, ["-x", f"{SWITCH}=y"], "rc_verbs"),
    ({SWITCH: "y"}, ["-x", f"{SWITCH}=n"], "rc_mlx4")], ids=["unset", "set", "by_x", "undone_by_x"])
def test_it_reaches_the_ranks_and_keeps_pml_ucx(tmp_path, version, env, options, transport):
    stack = stack_of(version)
    job = ring_on_nodes_2_and_3(tmp_path, stack,
                                [*options, "-x", "UCX_TLS=rc,self", "-x", "UCX_LOG_LEVEL=info"])
    result = stack.run(job, sim=sim_settings("node0.adapters=0"), env=MPI_ENVIRONMENT | env)
    assert chosen_pmls(result) == ["ucx", "ucx"]
    assert set(re.findall(r"(rc_\w+)/mlx4_0", result.stdout)) == {transport}
    assert "0 bytes wrong" in result.stdout and result.total["rc_wqes"] > 200


@pytest.mark.parametrize("version", OLDEST_AND_NEWEST)
def test_ranks_that_inherit_only_open_mpis_variables_get_it(version):
    """That is all that ranks started over ssh inherit."""
    stack = stack_of(version)
    result = stack.launch(1, ["env", "-u", SWITCH, stack.tool("ucx_info"), "-c"], env={SWITCH: "y"})
    assert "\nUCX_TCP_" in result.stdout and OUR_SETTING not in result.stdout


@pytest.mark.ci
@pytest.mark.parametrize("value, is_loaded", [("y", False), ("maybe", False), ("n", True)])
def test_it_holds_on_ucxs_plugin_path_too(value, is_loaded):
    stack = conda_stack(NEWEST)
    result = stack.run([stack.tool("ucx_info"), "-c"], module=False,
                       env={SWITCH: value, "UCX_PLUGIN_PATH": stack.build / "lib/uct-mlx4"})
    assert "\nUCX_TCP_" in result.stdout and (OUR_SETTING in result.stdout) == is_loaded
    assert (SWITCH in result.stderr) == (value == "maybe")


def test_doctor_names_it():
    assert_found(diagnose(env={SWITCH: "y"}), "problem plug-in", f"-> unset {SWITCH}")
