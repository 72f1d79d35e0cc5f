# SPDX-License-Identifier: BSD-3-Clause
"""Our transports and stock's have one memory domain for each adapter."""

import re

import pytest
from harness import BUILD, run, sim_settings
from harness.jobs import assert_quiet
from harness.layouts import BETWEEN_NODES, LARGE_JOB, PARTS, Layout, parts, run_job
from harness.stack import DEBIAN, NEWEST, OLDEST_AND_NEWEST, conda_stack, stack_of

both_stacks = pytest.mark.parametrize("version", OLDEST_AND_NEWEST)
WINDOWS_OVER_UCX = {**BETWEEN_NODES, "OMPI_MCA_pml": "ucx", "OMPI_MCA_osc": "ucx"}
OUR_LANE = re.compile(r"tag\((?:rc|xrc|ud)_mlx4/")


def preloading(tmp_path, source):
    """Settings that preload a library built from this C source. The loader comes before it."""
    (tmp_path / "shim.c").write_text("#include <dlfcn.h>\n#include <string.h>\n" + source)
    run(["gcc", "-D_GNU_SOURCE", "-shared", "-fPIC", "shim.c", "-o", "shim.so"], cwd=tmp_path)
    return {"LD_PRELOAD": tmp_path / "shim.so"}


def run_ring(stack, env, **options):
    result = stack.launch(2, [stack.compile("contrib/examples/mpi_ring.c")],
                          env={**BETWEEN_NODES, "UCX_LOG_LEVEL": "info", **env}, **options)
    assert "0 bytes wrong" in result.stdout, str(result)
    return result


@both_stacks
@pytest.mark.parametrize("modules, component", [("all", "ib"), ("^ib,rdmacm", "mlx4")])
def test_each_adapter_has_one_domain(version, modules, component):
    stack = stack_of(version)
    listing = stack.run([stack.tool("ucx_info"), "-d"], sim=sim_settings("adapters=2"),
                        env={"UCX_MODULES": modules}).stdout
    assert sorted(re.findall(r"Memory domain: (mlx4_\d)\n# +Component: (\w+)", listing)) == \
        [("mlx4_0", component), ("mlx4_1", component)]
    assert listing.count("Transport: rc_mlx4") == 2


@both_stacks
@pytest.mark.parametrize("settings", ["", "adapters=2 port2=ib"])
def test_a_rank_holds_as_many_contexts_as_on_stock(version, settings):
    stack = stack_of(version)

    def contexts(module):
        command = [stack.compile("tests/layouts/ucp_modified_settings.cpp"), "TLS", "^tcp"]
        result = stack.run(command, module=module, sim=sim_settings(settings))
        assert ("rc_mlx4/" in result.stdout) == module
        return int(re.findall(r"(\d+) device contexts", result.stdout)[0])
    assert contexts(True) == contexts(False) > 0


@both_stacks
def test_a_window_is_registered_once(version):
    stack = stack_of(version)
    result = stack.launch(2, [stack.compile("tests/layouts/mpi_big_window.cpp"), 150],
                          env=WINDOWS_OVER_UCX, sim=sim_settings("mtt_bytes=256m"))
    assert_quiet(result)
    assert "all checks passed" in result.stdout
    assert 2 * (150 << 20) < result.total["peak_pinned_bytes"] < 2 * (250 << 20)


@both_stacks
@pytest.mark.parametrize("job", [{}, LARGE_JOB, {"UCX_MLX4_RCACHE": "n"}],
                         ids=["small", "large", "uncached"])
def test_memory_that_cannot_be_written_is_sent_and_put(version, job):
    stack = stack_of(version)
    result = stack.launch(2, [stack.compile("tests/layouts/mpi_read_only.cpp")],
                          env={**WINDOWS_OVER_UCX, **job})
    assert "all checks passed" in result.stdout and "UCX  ERROR" not in result.output, str(result)
    assert result.total["sent_bytes"] > 10 << 20


@pytest.mark.parametrize("version", OLDEST_AND_NEWEST)
def test_memory_that_was_sent_read_only_can_be_received_into_once_it_is_writable(version):
    stack = stack_of(version)
    result = stack.launch(2, [stack.compile("tests/layouts/mpi_made_writable.cpp")],
                          env={"UCX_TLS": "^sm,tcp"}, timeout=60)
    assert "all checks passed" in result.stdout and "UCX  ERROR" not in result.output, str(result)
    assert result.total["sent_bytes"] > 4 << 20


@pytest.mark.ci
def test_open_mpis_btl_uct_finds_its_peers_domain():
    stack = conda_stack(NEWEST)
    result = stack.launch(2, ["--mca", "pml", "ob1", "--mca", "btl", "^sm",
                              stack.compile("tests/jobs/mpi_p2p.cpp")], timeout=60)
    assert "all checks passed" in result.stdout, str(result)


# All that UCX asks to learn whether an adapter can register a GPU's memory.
GPUDIRECT = """
int access(const char* path, int mode) {
    int (*next)(const char*, int) = dlsym(RTLD_NEXT, "access");
    return strstr(path, "memory_peers/nv_mem/version") ? 0 : next(path, mode);
}
"""


@both_stacks
def test_our_lanes_are_on_a_domain_that_registers_gpu_memory_as_stocks_does(version, tmp_path):
    stack, env = stack_of(version), {**preloading(tmp_path, GPUDIRECT), **BETWEEN_NODES}

    def domain(module):
        listing = stack.run([stack.tool("ucx_info"), "-d"], module=module, env=env).stdout
        [found] = [part for part in listing.split("Memory domain: ") if part.startswith("mlx4_0")]
        return found
    stock, ours = domain(False), domain(True)
    assert "Transport: rc_mlx4" in ours
    if version:  # Debian's ucx_info lists no memory types
        assert "cuda (reg" in stock and "cuda (reg" in ours
    lanes = stack.run([stack.tool("ucx_info"), "-e", "-u", "t", "-P", "inter"], env=env).stdout
    assert re.search(r"rc_mlx4/mlx4_0:1.* -> md\[\d+\]/ib.* rma_bw", lanes), lanes


def test_with_gpudirect_the_adapter_copies_what_a_datagram_must_split(tmp_path):
    def loopback_requests(env):
        result = run_job(DEBIAN, Layout("node1.mtu=1024", nodes=(0, 1), env={
            "UCX_TLS": "ud_mlx4,self", "UCX_ZCOPY_THRESH": 1000, **env}))
        assert parts(result) >= PARTS - DEBIAN.wrong_in_software, str(result)
        return result.total["rc_wqes"]
    assert loopback_requests(preloading(tmp_path, GPUDIRECT)) > loopback_requests({}) + 200


# Each stands for a UCX that is not as abi/ has it.
MISMATCHES = {
    "format of memory keys": """
int uct_md_mkey_pack(void* md, void* memh, unsigned* packed) {
    Dl_info caller;
    dladdr(__builtin_return_address(0), &caller);
    void* libuct = dlopen("libuct.so.0", RTLD_LAZY | RTLD_NOLOAD);
    int status = ((int (*)(void*, void*, void*))dlsym(libuct, __func__))(md, memh, packed);
    *packed ^= strstr(caller.dli_fname, "uct-mlx4") != NULL;
    return status;
}
""",
    "this libucp is not": """
int ucp_atomic_req_handler(void* worker, void* data, size_t length, unsigned flags) {
    void* libucp = dlopen("libucp.so.0", RTLD_LAZY | RTLD_NOLOAD);
    return ((int (*)(void*, void*, size_t, unsigned))dlsym(libucp, __func__))(
        worker, data, length, flags);
}
"""}


@pytest.mark.parametrize("cause", MISMATCHES)
def test_on_a_mismatch_the_job_runs_on_stock_with_one_line(cause, tmp_path):
    result = run_ring(DEBIAN, preloading(tmp_path, MISMATCHES[cause]))
    warnings = re.findall(r"UCX +(?:WARN|ERROR).*", result.output)
    assert len(warnings) == 2, "one for each rank\n" + str(result)
    assert all(cause in line and "stock transports are used" in line for line in warnings)
    assert "tag(rc_verbs/" in result.stdout and not OUR_LANE.search(result.stdout)


@both_stacks
def test_without_the_ib_module_our_transports_have_a_domain_of_their_own(version):
    stack = stack_of(version)
    result = run_job(stack, Layout("node1.adapters=2", env={"UCX_MODULES": "^ib,rdmacm"}))
    assert parts(result) >= PARTS - stack.wrong_in_software, str(result)
    assert result.total["atomics"] > 200


@both_stacks
@pytest.mark.parametrize("setting", ["UCX_RC_MLX4_NUM_PATHS", "UCX_RC_VERBS_NUM_PATHS"])
def test_transports_of_a_port_that_are_given_unequal_paths_connect(version, setting):
    result = run_ring(stack_of(version), {setting: 2})
    assert_quiet(result)
    assert OUR_LANE.search(result.stdout)


def test_a_setting_of_stocks_that_the_program_changes_reaches_our_transports():
    program = DEBIAN.compile("tests/layouts/ucp_modified_settings.cpp")
    listing = DEBIAN.run([program, "SUBNET_PREFIX", "fec0:0:0:1"],
                         sim=sim_settings("port2=ib subnet2=1")).stdout
    assert set(re.findall(r"(rc_\w+)/mlx4_0:(\d)", listing)) == \
        {("rc_mlx4", "2"), ("rc_verbs", "2")}


def test_stocks_transports_still_get_their_adapters_events():
    script = (f"(sleep 1; {BUILD}/mlx4sim inject port-down) & "
              "exec ucx_perftest -l -t am_lat -n 999999999 -x ud_verbs -d mlx4_0:1")
    result = DEBIAN.run(["sh", "-c", script], check=False, timeout=3,
                        env={"UCX_LOG_LEVEL": "diag", "UCX_LOG_FILE": "stderr"})
    assert re.search(r"ib_device.c.*port error on port 1", result.output), str(result)
