# SPDX-License-Identifier: BSD-3-Clause
"""Settings take what people type, refuse the rest by name, and are as docs/settings.md says."""

import re

import pytest
from harness.manual import documented_settings
from harness.stack import DEBIAN

PREFIXES = ("MLX4", "RC_MLX4", "XRC_MLX4", "UD_MLX4")


def effective(env=None, cwd=None):
    listing = DEBIAN.run(["ucx_info", "-c"], env=env, cwd=cwd).stdout
    return dict(re.findall(rf"^(UCX_(?:{'|'.join(PREFIXES)})_\w+)=(.*)$", listing, re.MULTILINE))


def test_manual_lists_every_setting_with_its_default():
    defaults = effective()
    assert documented_settings().keys() == defaults.keys()
    assert effective(documented_settings()) == defaults


@pytest.mark.parametrize("name, spellings", [
    ("UCX_RC_MLX4_SEG_SIZE", ["4096", "4k", "4K", "4KB", "4kb"]),
    ("UCX_MLX4_BLUEFLAME", ["n", "N", "no", "off", "OFF", "0"]),
    ("UCX_RC_MLX4_IS_GLOBAL", ["y", "Yes", "on", "1"]),
    ("UCX_MLX4_ATOMIC32", ["masked", "MASKED"]),
    ("UCX_RC_MLX4_TIMEOUT", ["2s", "2000ms", "2S"]),
    ("UCX_RC_MLX4_TX_CQ_LEN", ["2048", "2k"])])
def test_spellings_mean_the_same(name, spellings):
    values = {effective({name: spelling})[name] for spelling in spellings}
    assert len(values) == 1 and values != {effective()[name]}


def test_stock_setting_applies_unless_ours_is_set():
    values = effective({"UCX_IB_SL": 2, "UCX_RC_SL": 3, "UCX_XRC_MLX4_SL": 4})
    assert [values[f"UCX_{name}_MLX4_SL"] for name in ("UD", "RC", "XRC")] == ["2", "3", "4"]


@pytest.mark.parametrize("name, value", [("UCX_RC_MLX4_SL", "3,"), ("UCX_UD_MLX4_TIMEOUT", "+2s"),
                                         ("UCX_MLX4_RCACHE_MAX_SIZE", "8mbx")])
def test_our_own_setting_is_read_strictly(name, value):
    output = DEBIAN.run(["ucx_info", "-c"], env={name: value}, check=False).output
    assert re.search(rf"ERROR Invalid value for \w+: '{re.escape(value)}'", output)


def test_listing_with_hidden_settings_includes_ours():
    assert "\nUCX_UD_MLX4_MAX_WINDOW=" in DEBIAN.run(["ucx_info", "-cfa"]).stdout


def test_value_out_of_range_in_ucx_conf_is_refused_too(tmp_path):
    (tmp_path / "ucx.conf").write_text("UCX_RC_MLX4_RETRY_COUNT=16\n")
    output = DEBIAN.run(["ucx_info", "-d"], cwd=tmp_path, check=False).output
    assert "UCX_RC_MLX4_RETRY_COUNT is 16, but must be from 0 to 7" in output


def test_settings_are_read_from_ucx_conf(tmp_path):
    (tmp_path / "ucx.conf").write_text("UCX_RC_MLX4_SL=5\n")
    assert effective(cwd=tmp_path)["UCX_RC_MLX4_SL"] == "5"


@pytest.mark.parametrize("name, value, limits", [
    ("UCX_RC_MLX4_SL", 16, "0 to 15"), ("UCX_UD_MLX4_TRAFFIC_CLASS", 256, "0 to 255"),
    ("UCX_XRC_MLX4_RETRY_COUNT", 8, "0 to 7"), ("UCX_MLX4_GID_INDEX", 999, "0 to ")])
def test_value_out_of_range_is_refused_with_the_range(name, value, limits):
    output = DEBIAN.run(["ucx_info", "-d"], env={name: value}, check=False).output
    assert re.search(rf"ERROR.*{name}.*{limits}", output), output[-2000:]
