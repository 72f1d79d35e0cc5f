// SPDX-License-Identifier: BSD-3-Clause
// The settings, stepping, injected faults and processes that come and go.
#include "tests/sim/hand_ring.h"

#include <chrono>
#include <fcntl.h>
#include <fstream>
#include <sys/resource.h>
#include <sys/wait.h>
#include <thread>

namespace rig {
namespace {

class fabric : public test {
protected:
    ibv_wc_status outcome_of_write(ibv_qp* qp, uint32_t length = 8) const {
        write(a.sge(0, length)).at(b).post(qp);
        pass_time(20 * millisecond);
        return a.results().at(0);
    }
    static ibv_device_attr attributes(const host& of) {
        ibv_device_attr attr{};
        ibv_query_device(of.ctx, &attr);
        return attr;
    }
    int error_of_registering(const host& on, size_t length) {
        ibv_mr* mr = ibv_reg_mr(on.pd, on.memory, length, 0);
        return mr == nullptr ? errno : ibv_dereg_mr(mr);
    }
};

using settings = fabric;

TEST_F(settings, each_model_has_its_part_number) {
    int node = 0;
    for (const auto& [model, part] :
         {std::pair("cx3", 4099U), {"CX3-Pro", 4103}, {"cx3-vf", 4100}, {"cx2", 26428}}) {
        set("node" + std::to_string(node) + ".model=" + model);
        EXPECT_EQ(attributes(open(node++)).vendor_part_id, part);
    }
}

TEST_F(settings, a_virtual_function_has_no_blueflame_and_no_windows) {
    set("model=cx3-vf");
    a = open(0);
    EXPECT_FALSE(blueflame_page(a.ctx).mapped());
    EXPECT_EQ(ibv_alloc_mw(a.pd, IBV_MW_TYPE_1), nullptr);
}

TEST_F(settings, a_connectx_2_neither_sends_nor_serves_masked_atomics) {
    set("node0.model=cx2");
    const pair qps[] = {connected(), connected()};
    hand_ring from_old(qps[0].near);
    hand_ring to_old(qps[1].far);
    from_old.post(MLX4_OPCODE_MASKED_ATOMIC_FA,
                  segments().remote(b).quad(1).quad(0).data(a.sge(0, 8)));
    to_old.post(MLX4_OPCODE_MASKED_ATOMIC_FA,
                segments().remote(a).quad(1).quad(0).data(b.sge(0, 8)));
    EXPECT_EQ(a.results(), statuses{IBV_WC_LOC_QP_OP_ERR});
    EXPECT_EQ(b.results(), statuses{IBV_WC_REM_INV_REQ_ERR});
}

TEST_F(settings, counters_tell_which_adapter_and_port_carried_a_message) {
    set("adapters=2");
    set("port2=ib");
    a = open(0, 1);
    const int64_t before[] = {mlx4sim_port_counter("rc_wqes", 0, 1, 2),
                              mlx4sim_port_counter("rc_wqes", 0, 0, MLX4SIM_ALL),
                              mlx4sim_port_counter("received_bytes", 1, 0, 2)};
    EXPECT_EQ(outcome_of_write(connected({.port = 2}, {.port = 2}).near, 100), IBV_WC_SUCCESS);
    EXPECT_EQ(mlx4sim_port_counter("rc_wqes", 0, 1, 2), before[0] + 1);
    EXPECT_EQ(mlx4sim_port_counter("rc_wqes", 0, 0, MLX4SIM_ALL), before[1]);
    EXPECT_EQ(mlx4sim_port_counter("received_bytes", 1, 0, 2), before[2] + 100);
    EXPECT_EQ(mlx4sim_counter("no_such_counter", 0), -1);
}

TEST_F(settings, ports_on_separate_subnets_do_not_reach_each_other) {
    set("port2=ib");
    set("subnet2=1");
    set("node1.subnet1=2");
    EXPECT_EQ(outcome_of_write(connected({.port = 2}, {.port = 2}).near), IBV_WC_SUCCESS);
    EXPECT_EQ(outcome_of_write(connected().near), IBV_WC_RETRY_EXC_ERR);
    EXPECT_NE(a.gid(0, 1).global.subnet_prefix, a.gid(0, 2).global.subnet_prefix);
    EXPECT_EQ(a.gid(0, 2).global.subnet_prefix, b.gid(0, 2).global.subnet_prefix);
}

TEST_F(settings, a_packet_above_a_ports_mtu_is_lost) {
    set("node1.mtu=512");
    const pair qps = connected();
    EXPECT_EQ(outcome_of_write(qps.near, 512), IBV_WC_SUCCESS);
    EXPECT_EQ(outcome_of_write(qps.near, 513), IBV_WC_RETRY_EXC_ERR);
}

TEST_F(settings, a_message_above_max_msg_sz_is_a_length_error) {
    set("max_msg_sz=8KB");
    const pair qps = connected();
    EXPECT_EQ(a.port().max_msg_sz, 8192U);
    EXPECT_EQ(outcome_of_write(qps.near, 8192), IBV_WC_SUCCESS);
    EXPECT_EQ(outcome_of_write(qps.near, 8193), IBV_WC_LOC_LEN_ERR);
}

TEST_F(settings, every_cqe_size_works_over_several_laps) {
    int node = 2;
    for (const int size : {32, 64, 128, 256}) {
        set("node" + std::to_string(node) + ".cqe_size=" + std::to_string(size));
        a = open(node++, 0, 3);
        const pair qps = connected();
        for (int count = 0; count < 10; ++count) {
            write(a.sge(0, 8)).at(b).post(qps.near);
            a.only_completion();
        }
        mlx4dv_cq cq{};
        mlx4dv_obj objects{};
        objects.cq = {a.cq, &cq};
        mlx4dv_init_obj(&objects, MLX4DV_OBJ_CQ);
        EXPECT_EQ(cq.cqe_size, size);
    }
}

TEST_F(settings, qp_numbers_can_start_near_their_wrap) {
    set("first_qpn=0x7fffff");
    const pair high = connected();
    const pair low = connected();
    EXPECT_EQ(high.near->qp_num, 0x7fffffU);
    EXPECT_LT(low.near->qp_num, 0x100U);
    EXPECT_EQ(outcome_of_write(high.near), IBV_WC_SUCCESS);
    EXPECT_EQ(outcome_of_write(low.near), IBV_WC_SUCCESS);
}

TEST_F(settings, memlock_binds_the_process_and_getrlimit_reports_it) {
    open_both();
    const int64_t limit = mlx4sim_counter("pinned_bytes", MLX4SIM_ALL) + 8192;
    set("memlock=" + std::to_string(limit));
    rlimit reported{};
    getrlimit(RLIMIT_MEMLOCK, &reported);
    EXPECT_EQ(reported.rlim_cur, static_cast<rlim_t>(limit));
    EXPECT_EQ(error_of_registering(a, 8192), 0);
    EXPECT_EQ(error_of_registering(a, 8193), ENOMEM);
    EXPECT_THROW(create_qp(a, IBV_QPT_RC), std::system_error);
    set("memlock=0");
    EXPECT_EQ(error_of_registering(a, 1), EPERM);
}

TEST_F(settings, mtt_bytes_bind_the_adapter) {
    open_both();
    set("mtt_bytes=" + std::to_string(mlx4sim_counter("pinned_bytes", 0) + 4096));
    own(ibv_reg_mr(a.pd, a.memory, 1, 0), ibv_dereg_mr);
    EXPECT_EQ(error_of_registering(a, 1), ENOMEM);
    EXPECT_EQ(error_of_registering(b, 1), 0);
}

TEST_F(settings, max_qps_binds_the_adapter) {
    set("max_qps=1");
    const pair qps = connected();
    EXPECT_EQ(attributes(a).max_qp, 1);
    EXPECT_THROW(create_qp(a, IBV_QPT_UD), std::system_error);
    destroy(qps.near);
    create_qp(a, IBV_QPT_UD);
}

TEST_F(settings, hardware_cannot_change_under_an_open_device) {
    a = open(0);
    EXPECT_EQ(mlx4sim_set("cqe_size=32"), -1);
    EXPECT_EQ(mlx4sim_set("node1.cqe_size=32"), 0);
}

using stepping = fabric;

TEST_F(stepping, nothing_happens_between_steps_until_the_adapter_is_resumed) {
    const pair qps = connected();
    a.word() = 1;
    write(a.sge(0, 8)).at(b).post(qps.near);
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    EXPECT_EQ(b.word(), 0U);
    EXPECT_EQ(mlx4sim_step(), 1);
    EXPECT_EQ(mlx4sim_step(), 0);
    a.only_completion();

    mlx4sim_resume();
    write(a.sge(0, 8)).at(b, 8).post(qps.near);
    for (ibv_wc wc{}; ibv_poll_cq(a.cq, 1, &wc) == 0;) {
        std::this_thread::yield();
    }
    EXPECT_EQ(b.word(8), 1U);
}

// Run by test_verbs.py in the full tier: 16 nodes of 16 contexts, each connected to all others.
TEST_F(stepping, DISABLED_sixty_five_thousand_qps_all_deliver) {
    constexpr size_t ranks = 256;
    std::vector<host> hosts;
    std::vector<ibv_qp*> qps;
    for (size_t rank = 0; rank < ranks; ++rank) {
        hosts.push_back(open(static_cast<int>(rank / 16)));
        ibv_qp_init_attr_ex shape = qp_shape(hosts.back(), IBV_QPT_RC);
        shape.cap = {1, 1, 1, 1, 0};
        for (size_t peer = 0; peer < ranks; ++peer) {
            qps.push_back(own(ibv_create_qp_ex(hosts.back().ctx, &shape), ibv_destroy_qp));
        }
    }
    for (size_t at = 0; at < qps.size(); ++at) {
        connect(qps[at], path_to(hosts[at % ranks]), qps[at % ranks * ranks + at / ranks]->qp_num);
    }
    for (size_t at = 0; at < qps.size(); ++at) {
        fetch_add(hosts[at / ranks].sge(8, 8))
            .at(hosts[at % ranks])
            .operands(1)
            .flags(0)
            .post(qps[at]);
    }
    settle();
    for (const host& each : hosts) {
        EXPECT_EQ(each.word(), ranks);
    }
}

using injection = fabric;

TEST_F(injection, a_port_that_is_down_briefly_costs_a_retry_and_for_good_the_connection) {
    const pair qps = connected();
    inject("port-down node=1");
    EXPECT_EQ(b.port().state, IBV_PORT_DOWN);
    write(a.sge(0, 8)).at(b).post(qps.near);
    EXPECT_EQ(a.results(), statuses{});
    inject("port-up node=1 adapter=0 port=1");
    pass_time(5 * millisecond);
    a.only_completion();
    EXPECT_EQ(b.async_events(), (events{IBV_EVENT_PORT_ERR, IBV_EVENT_PORT_ACTIVE}));
    EXPECT_EQ(a.async_events(), events{});

    inject("port-down");
    EXPECT_EQ(outcome_of_write(qps.near), IBV_WC_RETRY_EXC_ERR);
    std::string state;
    std::getline(std::ifstream("/sys/class/infiniband/mlx4_0/ports/1/state"), state);
    EXPECT_EQ(state, "1: DOWN");
}

TEST_F(injection, a_new_lid_strands_the_old_connections) {
    const pair before = connected();
    EXPECT_EQ(mlx4sim_inject(("lid node=1 lid=" + std::to_string(a.port().lid)).c_str()), -1);
    inject("lid node=1 lid=7");
    EXPECT_EQ(b.async_events(), events{IBV_EVENT_LID_CHANGE});
    EXPECT_EQ(b.port().lid, 7);
    EXPECT_EQ(outcome_of_write(before.near), IBV_WC_RETRY_EXC_ERR);
    EXPECT_EQ(outcome_of_write(connected().near), IBV_WC_SUCCESS);
}

TEST_F(injection, a_new_pkey_table_applies_to_existing_qps) {
    const pair qps = connected();
    inject("pkeys node=1 pkeys=0x8005,0xffff");
    EXPECT_EQ(b.async_events(), events{IBV_EVENT_PKEY_CHANGE});
    EXPECT_EQ(ibv_get_pkey_index(b.ctx, 1, 0xffff), 1);
    EXPECT_EQ(ibv_get_pkey_index(a.ctx, 1, 0xffff), 0);
    EXPECT_EQ(outcome_of_write(qps.near), IBV_WC_RETRY_EXC_ERR);
}

TEST_F(injection, a_new_subnet_manager_is_harmless) {
    const pair qps = connected();
    inject("sm lid=9");
    EXPECT_EQ(a.async_events(), events{IBV_EVENT_CLIENT_REREGISTER});
    EXPECT_EQ(a.port().sm_lid, 9);
    EXPECT_EQ(outcome_of_write(qps.near), IBV_WC_SUCCESS);
}

TEST_F(injection, a_node_that_is_cut_off_is_not_told) {
    inject("cut node=1");
    EXPECT_EQ(outcome_of_write(connected().near), IBV_WC_RETRY_EXC_ERR);
    EXPECT_EQ(b.async_events(), events{});
    inject("join node=1");
    EXPECT_EQ(outcome_of_write(connected().near), IBV_WC_SUCCESS);
}

TEST_F(injection, a_failed_device_swallows_posts_and_only_destroys) {
    const pair qps = connected();
    inject("fail-device node=1");
    EXPECT_EQ(b.async_events(), events{IBV_EVENT_DEVICE_FATAL});
    write(b.sge(0, 8)).at(a).post(qps.far);
    EXPECT_EQ(outcome_of_write(qps.near), IBV_WC_RETRY_EXC_ERR);
    EXPECT_EQ(b.results(), statuses{});
    EXPECT_EQ(error_of_registering(b, 8), EIO);
}

TEST_F(injection, the_nth_command_of_a_kind_fails_once) {
    open_both();
    inject("fail-command command=reg_mr nth=2 errno=" + std::to_string(EPERM) + " node=0");
    EXPECT_EQ(error_of_registering(a, 8), 0);
    EXPECT_EQ(error_of_registering(b, 8), 0);
    create_qp(a, IBV_QPT_RC);
    EXPECT_EQ(error_of_registering(a, 8), EPERM);
    EXPECT_EQ(error_of_registering(a, 8), 0);
    inject("fail-command command=any");
    EXPECT_THROW(create_srq(b), std::system_error);
}

class processes : public fabric {
protected:
    // Starts a process on node 1 whose QP is connected to `near`. It sleeps until it is killed.
    pid_t start_peer() {
        a = open(0);
        near = create_qp(a, IBV_QPT_RC);
        const ibv_ah_attr way_back = path_to(a);
        int ends[2];
        EXPECT_EQ(pipe(ends), 0);
        const pid_t child = fork();
        if (child == 0) {
            b = open(1);
            ibv_qp* far = create_qp(b, IBV_QPT_RC);
            connect(far, way_back, near->qp_num);
            b.word() = 77;
            peer = {path_to(b), far->qp_num, b.address(), b.mr->rkey};
            _exit(::write(ends[1], &peer, sizeof peer) > 0 ? pause() : 1);
        }
        close(ends[1]);
        EXPECT_GT(::read(ends[0], &peer, sizeof peer), 0);
        close(ends[0]);
        connect(near, peer.path, peer.qpn);
        return child;
    }

    ibv_wc_status read_from_peer() {
        read(a.sge(0, 8)).at(peer.address, peer.rkey).post(near);
        pass_time(20 * millisecond);
        return a.results().at(0);
    }

    const growth peer_qps{"qps", 1};
    ibv_qp* near = nullptr;
    struct {
        ibv_ah_attr path;
        uint32_t qpn;
        uint64_t address;
        uint32_t rkey;
    } peer{};
};

TEST_F(processes, a_stopped_peer_can_be_read_and_a_killed_one_is_gone) {
    const pid_t child = start_peer();
    const std::string pid = " pid=" + std::to_string(child);
    int status = 0;
    inject("stop" + pid);
    EXPECT_TRUE(waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status));
    EXPECT_EQ(read_from_peer(), IBV_WC_SUCCESS);
    EXPECT_EQ(a.word(), 77U);
    inject("continue" + pid);
    EXPECT_TRUE(waitpid(child, &status, WCONTINUED) == child && WIFCONTINUED(status));
    inject("kill" + pid);
    EXPECT_EQ(peer_qps(), 0);
    EXPECT_EQ(read_from_peer(), IBV_WC_RETRY_EXC_ERR);
    EXPECT_TRUE(waitpid(child, &status, 0) == child && WTERMSIG(status) == SIGKILL);
}

TEST_F(processes, the_objects_of_a_process_that_dies_are_reclaimed) {
    const pid_t child = start_peer();
    EXPECT_EQ(peer_qps(), 1);
    kill(child, SIGKILL);
    waitpid(child, nullptr, 0);
    EXPECT_EQ(read_from_peer(), IBV_WC_RETRY_EXC_ERR);
    EXPECT_EQ(std::pair(peer_qps(), mlx4sim_counter("pinned_bytes", 1)), std::pair(0L, 0L));
}

TEST_F(processes, exec_ends_a_context) {
    int ends[2];
    ASSERT_EQ(pipe2(ends, O_CLOEXEC), 0);
    const growth opened("commands", 1);
    const pid_t child = fork();
    if (child == 0) {
        open(1);
        _exit(execlp("sleep", "sleep", "60", nullptr));
    }
    close(ends[1]);
    EXPECT_EQ(::read(ends[0], ends + 1, 1), 0); // the child has called exec
    close(ends[0]);
    for (int waited = 0; waited < 1000 && mlx4sim_counter("contexts", 1) != 0; ++waited) {
        std::this_thread::sleep_for(std::chrono::milliseconds(10));
        settle();
    }
    EXPECT_GT(opened(), 0);
    EXPECT_EQ(mlx4sim_counter("contexts", 1), 0);
    EXPECT_EQ(waitpid(child, nullptr, WNOHANG), 0);
    kill(child, SIGKILL);
    waitpid(child, nullptr, 0);
}

// Linux checks who writes a command, but not who issues an ioctl, which libibverbs prefers. So this
// also shows which of the two each front end is given.
TEST_F(processes, a_child_cannot_close_its_parents_context_nor_write_commands_to_it) {
    const pair qps = connected();
    const pid_t child = fork();
    if (child == 0) {
        const int error = ibv_dealloc_pd(a.pd);
        close(a.ctx->cmd_fd);
        _exit(error);
    }
    int status = 0;
    waitpid(child, &status, 0);
    EXPECT_EQ(WEXITSTATUS(status), in_guest() ? EBUSY : EACCES);
    EXPECT_EQ(system("true"), 0);
    EXPECT_EQ(outcome_of_write(qps.near), IBV_WC_SUCCESS);
}

} // namespace
} // namespace rig
