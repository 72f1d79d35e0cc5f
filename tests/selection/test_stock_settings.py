# SPDX-License-Identifier: BSD-3-Clause
"""What a site has set for stock UCX never stops a job of ours, and steers and bounds it alike."""

import re

import pytest
from harness import SOURCE, sim_settings
from harness.jobs import OURS, RC, STOCK_RC, STOCK_UD, UD, XRC, run_checks, run_over
from harness.stack import DEBIAN, NEWEST, OLDEST_AND_NEWEST, stack_of

# Each of stock's prefixes, and the prefix of ours that inherits from it.
HEIRS = {"UCX_IB_": "UCX_MLX4_", "UCX_RC_VERBS_": "UCX_RC_MLX4_", "UCX_UD_VERBS_": "UCX_UD_MLX4_",
         "UCX_RCACHE_": "UCX_MLX4_RCACHE_"}
# A value other than the default, for each setting that is neither a switch nor a number.
OTHER_VALUES = {
    "ALLOC": "heap", "FAILURE": "warn", "ADDR_TYPE": "ib_global", "PATH_MTU": "512", "PKEY": "0x7",
    "FORK_INIT": "n", "REG_METHODS": "direct", "SUBNET_PREFIX": "fe80:0:0:1",
    "PCI_BW": "mlx4_0:1Gbs", "ROCE_SUBNETS": "127.0.0.0/8", "ROCE_REACHABILITY_MODE": "all",
    "DEVICE_SPECS": "0x15b3:4099:mine:4:20", "MAX_GET_ZCOPY": "1m", "TX_NUM_GET_BYTES": "1m"}


def listing(stack, env=None, **options):
    text = stack.run([stack.tool("ucx_info"), "-c"], env=env, **options).stdout
    return dict(re.findall(r"^(UCX_\w+)=(.*)$", text, re.MULTILINE))


def stocks_settings(stack):
    """As (variable, prefix, name), each with a value other than its default."""
    return {(variable, prefix, name): OTHER_VALUES.get(name, {"y": "n", "n": "y"}.get(value, "77"))
            for variable, value in listing(stack, module=False).items() for prefix in HEIRS
            if variable.startswith(prefix) for name in [variable.removeprefix(prefix)]}


def in_manual(heading):
    """A pattern for the names in the first column of the table under `heading`."""
    section = (SOURCE / "docs/stock-settings.md").read_text().split(f"## {heading}\n")[1]
    rows = re.findall(r"^\| (`.*?) \| \S", section.split("\n## ")[0], re.MULTILINE)
    return "|".join(re.findall(r"`(\S+)`", " ".join(rows))).replace("*", r"\w*")


@pytest.mark.parametrize("version", OLDEST_AND_NEWEST)
def test_each_is_honoured_or_warned_of_or_explained(version):
    stack = stack_of(version)
    defaults, settings = listing(stack), stocks_settings(stack)
    assert len(settings) > 100
    inherited = {variable: value for (variable, prefix, name), value in settings.items()
                 if HEIRS[prefix] + name in defaults}
    changed = listing(stack, inherited)
    warned = {variable: value for (variable, _, name), value in settings.items()
              if re.fullmatch(in_manual("Ignored, with a warning"), name)}
    warnings = stack.run([stack.tool("ucx_info"), "-d"], env=warned).output
    for variable, prefix, name in settings:
        if variable in inherited:
            assert changed[HEIRS[prefix] + name] != defaults[HEIRS[prefix] + name], variable
        elif variable in warned:
            assert warnings.count(f"WARN  the mlx4 transports ignore {variable};") == 1, variable
        else:
            name = "RCACHE_" * (prefix == "UCX_RCACHE_") + name
            assert re.fullmatch(in_manual("Without effect"), name), variable


def ring(stack=DEBIAN):
    return [stack.compile("contrib/examples/mpi_ring.c")]


@pytest.mark.parametrize("version", OLDEST_AND_NEWEST)
def test_stocks_whole_listing_serves_as_ucx_conf(tmp_path, version):
    stack = stack_of(version)
    (tmp_path / "ucx.conf").write_text("".join(
        f"{variable}={value}\n" for variable, value in listing(stack, module=False).items()
        if variable.startswith(tuple(HEIRS)) and value))
    run_over(RC, 2, ring(stack), stack=stack, cwd=tmp_path)


def warnings_of(result):
    return set(re.findall(r"UCX +(?:WARN|ERROR) .*?([A-Z_]{8,})", result.output))


ODD_VALUES = {
    "large": "RC_RETRY_COUNT=16 RC_RNR_RETRY_COUNT=100 IB_RX_QUEUE_LEN=12288 IB_TX_BUFS_GROW=0 "
             "IB_RX_MAX_POLL=2048 IB_HOP_LIMIT=300 RC_TX_CQ_LEN=1100000 RC_FC_WND_SIZE=40000 "
             "IB_LID_PATH_BITS=0,200 UD_ASYNC_TIMER_TICK=4000s UD_TIMER_BACKOFF=20",
    "small": "RC_TX_CQ_LEN=8 RC_TX_CQ_MODERATION=0 UD_TIMER_TICK=100ns UD_ASYNC_TIMER_TICK=500us "
             "IB_TX_BUFS_GROW=1",
    "untidy": "IB_SL=3, IB_TX_QUEUE_LEN=512entries IB_SEG_SIZE=+8kbytes RC_TIMEOUT=+2s "
              "IB_PKEY=0x7fff; RC_VERBS_RX_MAX_BUFS=-2"}


@pytest.mark.ci
@pytest.mark.parametrize("kind", ODD_VALUES)
@pytest.mark.parametrize("ours, stock", [
    (RC, STOCK_RC), (UD, STOCK_UD), pytest.param(XRC, STOCK_RC, marks=pytest.mark.ci)], ids=str)
def test_values_that_stock_runs_with_stop_no_job_and_add_no_warning(ours, stock, kind):
    env = dict(f"UCX_{setting}".split("=") for setting in ODD_VALUES[kind].split())
    without, result = (
        DEBIAN.launch(2, ["--mca", "pml", "ucx", *ring()], module=transport is ours,
                      env={**env, "UCX_TLS": transport.tls, "UCX_WARN_UNUSED_ENV_VARS": "n"})
        for transport in (stock, ours))
    assert result.stdout.count("0 bytes wrong") == without.stdout.count("0 bytes wrong") == 1
    assert result.total[ours.counter] > 150 and warnings_of(result) == warnings_of(without)


def test_large_jobs_turn_to_xrc_at_stocks_limit_for_rc():
    values = listing(DEBIAN, {"UCX_RC_VERBS_MAX_NUM_EPS": 64, "UCX_RC_VERBS_SL": 5})
    assert [values[f"UCX_{name}_MLX4_{setting}"] for setting in ("MAX_NUM_EPS", "SL")
            for name in ("RC", "XRC")] == ["64", "inf", "5", "5"]


def bytes_by_port(result, adapter=0):
    return [port["sent_bytes"] for port in result.stats["nodes"][0]["adapters"][adapter]["ports"]]


@pytest.mark.parametrize("transport", [*OURS, STOCK_RC], ids=str)
@pytest.mark.parametrize("prefix, other_port", [("fe80:0:0:0", 1), ("FEC0:0:0:1", 0)])
def test_subnet_prefix_keeps_traffic_out_of_the_other_fabric(transport, prefix, other_port):
    result = run_over(transport, 2 * transport.ranks_per_node, ring(),
                      sim=sim_settings("port2=ib subnet2=1"),
                      env={"UCX_IB_SUBNET_PREFIX": prefix})
    assert bytes_by_port(result)[other_port] == 0


@pytest.mark.ci
@pytest.mark.parametrize("version", OLDEST_AND_NEWEST)
@pytest.mark.parametrize("subnets, index", [
    ("all", "1"), ("127.4.0.0/16", "2"), ("127.9.0.0/16, 127.5.7.7/15", "2"),
    ("^127.1.0.0/16", "2"), ("fe80::/10", "0")])
def test_roce_subnets_choose_the_gid(tmp_path, version, subnets, index):
    """The port has a link-local GID, one in 127.1.0.0/16, and its VLAN's in 127.4.0.0/16."""
    stack = stack_of(version)
    run_over(UD, 2, ring(stack), stack=stack, env={"UCX_IB_ROCE_SUBNETS": subnets},
             sim=[*sim_settings("port1=eth vlans=100"), "--trace", tmp_path / "trace"])
    assert set(re.findall(r"gid_index=(\d+)", (tmp_path / "trace").read_text())) == {index}


@pytest.mark.parametrize("version, name, value, message", [
    (None, "UCX_IB_SUBNET_PREFIX", "fe80", "ERROR subnet filter 'fe80' is invalid"),
    (None, "UCX_MLX4_SUBNET_PREFIX", "fe80", "ERROR.*looks like fe80:0:0:0"),
    (None, "UCX_IB_ROCE_SUBNETS", "127.1.0.0", "ERROR.*looks like 10.1.0.0/16"),
    (None, "UCX_RC_MLX4_ROCE_SUBNETS", "127.9.0.0/16", "ERROR.*has no GID that"),
    (None, "UCX_IB_ROCE_SUBNETS", "127.9.0.0/16", "WARN.*has no GID that.*but is used"),
    pytest.param(NEWEST, "UCX_IB_ROCE_SUBNETS", "127.9.0.0/16", "ERROR rc_mlx4.*has no GID that",
                 marks=pytest.mark.ci)])
def test_subnet_setting_that_cannot_be_met_is_named(version, name, value, message):
    stack = stack_of(version)
    result = stack.run([stack.tool("ucx_info"), "-d"], sim=sim_settings("port2=eth"),
                       env={name: value}, check=False)
    assert re.search(message, result.output)


def test_pci_bandwidth_steers_large_messages_to_the_other_card():
    result = run_over(RC, 2, ring(), sim=sim_settings("adapters=2"),
                      env={"UCX_IB_PCI_BW": "mlx4_0:1Gbs", "UCX_MAX_RNDV_RAILS": 1})
    assert bytes_by_port(result, 1)[0] > 10 * bytes_by_port(result, 0)[0]


def test_num_paths_opens_more_connections():
    one, two = (run_over(RC, 2, ring(), env={"UCX_IB_NUM_PATHS": paths})
                .total["peak_qps"] for paths in (1, 2))
    assert two > one


def test_address_type_sends_a_global_route_header(tmp_path):
    run_over(RC, 2, ring(), sim=["--trace", tmp_path / "trace"],
             env={"UCX_IB_ADDR_TYPE": "ib_global", "UCX_IB_TRAFFIC_CLASS": 96})
    assert re.search(r"RC QP \S+ WQE \d+ SEND.*class=(96|0x60)", (tmp_path / "trace").read_text())


@pytest.mark.parametrize("version, setting", [
    (None, "UCX_IB_RCACHE_MAX_SIZE=8m"), (None, "UCX_RCACHE_MAX_REGIONS=8"),
    (None, "UCX_IB_REG_METHODS=direct"),
    pytest.param(NEWEST, "UCX_RCACHE_MAX_SIZE=8m", marks=pytest.mark.ci)])
def test_limits_on_the_registration_cache_bound_pinned_memory(version, setting):
    unlimited, limited = (
        run_checks(RC, "mpi_many_buffers", "48", ranks=2, stack=stack_of(version), env=env)
        .total["peak_pinned_bytes"] for env in ({}, dict([setting.split("=")])))
    assert unlimited - limited > 2 * (48 - 10) << 20


@pytest.mark.parametrize("model, env, reachable", [
    ("cx3-pro", {"UCX_IB_ROCE_SUBNET_PREFIX_LEN": 16}, True),
    ("cx3-pro", {"UCX_IB_ROCE_SUBNET_PREFIX_LEN": "inf"}, False),
    pytest.param("cx3-pro", {}, True, marks=pytest.mark.ci),
    ("cx3", {"UCX_IB_ROCE_SUBNET_PREFIX_LEN": "inf"}, True)])
def test_roce_local_subnet_confines_the_ports_that_it_confines_on_stock(model, env, reachable):
    for transport in (STOCK_RC, RC):
        result = DEBIAN.launch(2, ["--mca", "pml", "ucx", *ring()], check=False,
                               sim=sim_settings(f"port1=eth model={model}"),
                               env={"UCX_TLS": transport.tls, "UCX_IB_ROCE_LOCAL_SUBNET": "y",
                                    **env})
        assert ("0 bytes wrong" if reachable else "unreachable") in result.output, str(result)
