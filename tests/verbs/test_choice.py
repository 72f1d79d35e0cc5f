# SPDX-License-Identifier: BSD-3-Clause
"""What UCX_MLX4_ENGINE chooses, as a user sees it."""

import re

import pytest
from harness import BUILD, run
from harness.stack import DEBIAN

STOCK = {"rc_verbs", "ud_verbs"}
ON_VERBS = STOCK | {"rc_mlx4", "ud_mlx4"}
NATIVE = ON_VERBS | {"xrc_mlx4"}


def listing(model, engine=None, **env):
    result = DEBIAN.run(["ucx_info", "-d"], sim=["--set", f"model={model}"],
                        env={**env, **({} if engine is None else {"UCX_MLX4_ENGINE": engine})})
    return set(re.findall(r"Transport: (\w+_(?:mlx4|verbs))", result.stdout)), result


@pytest.mark.parametrize("model, engine, offered", [
    ("cx3", None, NATIVE), ("cx3", "", NATIVE), ("cx3", "Native", NATIVE),
    ("cx3", "verbs", ON_VERBS), ("cx3", ' "VERBS"\r', ON_VERBS),
    ("arbel", None, STOCK), ("arbel", "native", STOCK),
    ("arbel", "verbs", ON_VERBS), ("tavor", "verbs", ON_VERBS)])
def test_the_engine_decides_which_transports_a_card_gets(model, engine, offered):
    found, result = listing(model, engine)
    assert found == offered
    assert result.stderr == "" and "WARN" not in result.stdout


@pytest.mark.parametrize("model", ["cx3", "arbel"])
def test_an_unknown_engine_is_named_and_leaves_the_card_to_stock(model):
    found, result = listing(model, "verb")
    assert found == STOCK
    assert "UCX_MLX4_ENGINE is 'verb', which is neither native nor verbs" in result.stderr


def test_the_off_switch_outranks_it():
    assert listing("arbel", "verbs", UCT_MLX4_DISABLE="y")[0] == STOCK


@pytest.mark.parametrize("value, warns", [("verbs", True), ("non-native", True), ("Native", False)])
def test_a_choice_in_ucxs_configuration_file_is_not_ignored_in_silence(tmp_path, value, warns):
    (tmp_path / "ucx.conf").write_text(f"UCX_MLX4_ENGINE={value}\n")
    found, result = listing("cx3", UCX_CONFIG_DIR=tmp_path)
    assert found == NATIVE
    assert (f"UCX_MLX4_ENGINE={value} counts only in the environment" in result.output) == warns


def test_only_the_native_binary_needs_libmlx4():
    native, verbs = (run(["readelf", "-d", BUILD / ".libs" / name]).stdout
                     for name in ("transports.so", "transports-verbs.so"))
    assert "libmlx4" in native and "libmlx4" not in verbs
