# SPDX-License-Identifier: BSD-3-Clause
"""What the plug-in does at start-up on a node that is not as it assumes."""

import errno
import re

import pytest
from harness import BUILD, run, sim_settings
from harness.jobs import OURS, RC, UD, XRC, run_over
from harness.stack import DEBIAN, OLDEST_AND_NEWEST, stack_of

LIMITED_MEMBER = "pkeys=0x0005"


def ring():
    return [DEBIAN.compile("contrib/examples/mpi_ring.c")]


def describe(settings, **options):
    return DEBIAN.run(["ucx_info", "-d", "-t", "rc_mlx4"], sim=sim_settings(settings), **options)


def gid_indexes(trace):
    return set(re.findall(r"(RC|UD|XRC) QP \S+ WQE .* gid_index=(\d+)", trace.read_text()))


@pytest.mark.parametrize("membership", ["", LIMITED_MEMBER], ids=["full", "limited"])
@pytest.mark.parametrize("defect", ["none", "deaf-blueflame", "broken-blueflame"])
def test_blueflame_is_tried_and_its_failure_costs_no_atomics(defect, membership):
    result = describe(f"defect={defect} {membership}")
    assert result.total["blueflame_posts"] == 1
    assert result.output.count("BlueFlame failed its self-test") == (defect != "none")
    assert re.search("atomic_fxor:.*64 bit", result.stdout)
    assert result.total["timeouts"] == 0


@pytest.mark.parametrize("transport", OURS, ids=str)
def test_a_job_runs_on_doorbells_where_pushes_fail(transport):
    result = DEBIAN.launch(2, ring(), sim=sim_settings("defect=broken-blueflame"),
                           env={"UCX_TLS": transport.tls})
    assert "0 bytes wrong" in result.stdout and result.total[transport.counter] > 200
    assert result.total["blueflame_posts"] == 2


@pytest.mark.parametrize("version", OLDEST_AND_NEWEST)
@pytest.mark.parametrize("settings, failing", [("defect=early-nop", 2),
                                               ("node1.defect=early-nop", 1)])
def test_an_adapter_whose_nop_overtakes_is_left_to_stock(version, settings, failing):
    stack = stack_of(version)
    result = stack.launch(2, [stack.compile("contrib/examples/mpi_ring.c")],
                          sim=sim_settings(settings),
                          env={"UCX_TLS": "^sm,tcp", "UCX_LOG_LEVEL": "info"})
    assert "0 bytes wrong" in result.stdout
    assert set(re.findall(r"tag\((\w+)/mlx4_", result.stdout)) == {"rc_verbs"}
    warnings = re.findall(r"UCX +(?:WARN|ERROR).*", result.output)
    assert len(warnings) == failing, "one line for each rank"
    for line in warnings:
        assert "completed a NOP ahead of an earlier read" in line and "please report" in line


@pytest.mark.parametrize("transport", [RC, XRC], ids=str)
@pytest.mark.parametrize("defect", ["none", "lazy-ack"])
def test_a_job_flushes_with_empty_writes_where_a_nop_would_wait(tmp_path, transport, defect):
    result = DEBIAN.launch(2, [DEBIAN.compile("tests/jobs/shmem_rma.cpp")], launcher="oshrun",
                           sim=[*sim_settings(f"defect={defect}"), "--trace", tmp_path / "trace"],
                           env={"UCX_TLS": transport.tls})
    assert "all checks passed" in result.stdout and result.total["timeouts"] == 0
    assert result.output.count("flushes use an empty RDMA write") == 2 * (defect != "none")
    nops = len(re.findall(r"RC QP \S+ WQE \d+ NOP", (tmp_path / "trace").read_text()))
    assert (nops > 4) == (defect == "none"), "each rank's self-test posts two"


@pytest.mark.parametrize("code, cause", [
    (errno.ENOMEM, "no context left"), (errno.EIO, "has failed or been removed"),
    (errno.EACCES, "check the rights on /dev/infiniband/uverbs0")], ids=errno.errorcode.get)
def test_an_adapter_that_cannot_be_opened_is_explained(code, cause):
    script = f'{BUILD}/mlx4sim inject fail-command command=get_context errno={code}; ucx_info -d'
    result = DEBIAN.run(["sh", "-c", script], env={"UCX_MODULES": "^ib,rdmacm"}, check=False)
    assert re.search(f"cannot open the adapter: .*{cause}", result.output), str(result)
    assert ("rights" in result.output) == (code == errno.EACCES)


@pytest.mark.parametrize("defect, index", [("none", "1"), ("no-ipv4-route", "0")])
def test_a_gid_that_can_address_nobody_is_passed_over(tmp_path, defect, index):
    run_over(RC, 2, ring(),
             sim=[*sim_settings(f"port1=eth defect={defect}"), "--trace", tmp_path / "trace"])
    assert gid_indexes(tmp_path / "trace") == {("RC", index), ("UD", index)}


# Stands for a libmlx4 that lays out the address vectors of one GID otherwise.
OTHER_LAYOUT = """
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <string.h>

struct ibv_ah* ibv_create_ah(struct ibv_pd* pd, struct ibv_ah_attr* path) {
    __typeof__(ibv_create_ah)* create = dlsym(RTLD_NEXT, "ibv_create_ah");
    struct ibv_ah* handle = create(pd, path);
    if (handle && path->grh.sgid_index == 1) {
        memset(handle + 1, 0, 4);
    }
    return handle;
}
"""


@pytest.mark.parametrize("index, withdrawn", [("auto", True), (1, True), (0, False)])
def test_the_address_vector_is_tried_with_the_gid_that_will_be_used(tmp_path, index, withdrawn):
    (tmp_path / "other.c").write_text(OTHER_LAYOUT)
    run(["gcc", "-D_GNU_SOURCE", "-shared", "-fPIC", "other.c", "-o", "other.so",
         "-Wl,--no-as-needed", "-libverbs"], cwd=tmp_path)
    result = DEBIAN.run(["sh", "-c", f"LD_PRELOAD={tmp_path}/other.so:$LD_PRELOAD ucx_info -d"],
                        sim=sim_settings("port1=eth"),
                        env={"UCX_MLX4_GID_INDEX": index, "UCX_MODULES": "^ib,rdmacm"})
    assert result.output.count("no ud_mlx4, xrc_mlx4 or 32-bit atomics") == withdrawn
    assert set(re.findall(r"Transport: (\w+_mlx4)", result.stdout)) == \
        ({"rc_mlx4"} if withdrawn else {"rc_mlx4", "xrc_mlx4", "ud_mlx4"})


def test_beside_a_gid_of_roce_v2_datagrams_use_its_v1_twin(tmp_path):
    run_over(RC, 2, ring(), env={"UCX_IB_GID_INDEX": 3},
             sim=[*sim_settings("port1=eth model=cx3-pro"), "--trace", tmp_path / "trace"])
    assert gid_indexes(tmp_path / "trace") == {("RC", "3"), ("UD", "2")}


def subnets_of(bits, transports=OURS):
    return {f"UCX_{each.name.upper()}_ROCE_SUBNET_PREFIX_LEN": bits for each in transports}


# The emulator's subnets differ in the second byte of their addresses.
@pytest.mark.parametrize("transport", OURS, ids=str)
def test_a_peer_behind_a_router_is_refused_at_once_with_the_reason(transport):
    result = DEBIAN.launch(2, ring(), check=False, timeout=60,
                           sim=sim_settings("port1=eth model=cx3-pro node1.subnet1=1"), env={
        "UCX_TLS": transport.tls, "OMPI_MCA_pml": "ucx", "UCX_IB_GID_INDEX": 3,
        "UCX_LOG_LEVEL": "diag", **subnets_of(16)})
    assert not result.timed_out and result.returncode != 0
    assert re.search("crosses no router.*UCX_IB_ROCE_REACHABILITY_MODE=all", result.output)
    assert result.total["timeouts"] == result.total["ud_dropped"] == 0


def test_the_cure_for_that_joins_two_ip_subnets_of_one_link():
    run_over(RC, 2, ring(), sim=sim_settings("port1=eth"), env={
        "UCX_IB_ROCE_REACHABILITY_MODE": "all", **subnets_of(32, [RC, UD])})
