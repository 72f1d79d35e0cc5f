// SPDX-License-Identifier: BSD-3-Clause
// The kernel's limits, errno values and attributes. Linux's own driver must pass these too.
#include "tests/open_descriptors.h"
#include "tests/sim/rig.h"

#include <csignal>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>

namespace rig {
namespace {

ibv_qp_attr attributes_of(ibv_qp* qp) {
    ibv_qp_attr attr{};
    ibv_qp_init_attr init{};
    EXPECT_EQ(ibv_query_qp(qp, &attr, IBV_QP_STATE, &init), 0);
    return attr;
}

// For a call that is to fail.
int error_of(const void* made) {
    return made == nullptr ? errno : 0;
}

// Has a descriptor signal this thread, as UCX does in its signal mode, and collects the signals.
class signals_from {
public:
    explicit signals_from(int fd) : fd_(fd) {
        sigemptyset(&ours_);
        sigaddset(&ours_, SIGRTMIN);
        pthread_sigmask(SIG_BLOCK, &ours_, nullptr);
        const f_owner_ex owner{F_OWNER_TID, gettid()};
        EXPECT_EQ(fcntl(fd, F_SETOWN_EX, &owner), 0);
        EXPECT_EQ(fcntl(fd, F_SETSIG, SIGRTMIN), 0);
        EXPECT_EQ(fcntl(fd, F_SETFL, O_ASYNC | O_NONBLOCK), 0);
    }
    ~signals_from() {
        take();
        pthread_sigmask(SIG_UNBLOCK, &ours_, nullptr);
    }

    // The reason for each that has come.
    std::vector<int> take() const {
        std::vector<int> reasons;
        const timespec no_wait{};
        for (siginfo_t info{}; sigtimedwait(&ours_, &info, &no_wait) > 0;) {
            EXPECT_EQ(info.si_fd, fd_);
            reasons.push_back(info.si_code);
        }
        return reasons;
    }

private:
    int fd_;
    sigset_t ours_{};
};

using kernel = test;

TEST_F(kernel, a_transition_takes_its_own_attributes_and_no_others) {
    a = open(0);
    ibv_qp* qp = create_qp(a, IBV_QPT_RC);
    ibv_qp_attr attr{};
    attr.qp_state = IBV_QPS_INIT;
    attr.port_num = 1;
    constexpr int to_init = IBV_QP_STATE | IBV_QP_PORT | IBV_QP_PKEY_INDEX | IBV_QP_ACCESS_FLAGS;
    EXPECT_EQ(move_to(qp, IBV_QPS_ERR), EINVAL);
    EXPECT_EQ(move_to(qp, IBV_QPS_RTR), EINVAL);
    EXPECT_EQ(ibv_modify_qp(qp, &attr, to_init & ~IBV_QP_ACCESS_FLAGS), EINVAL);
    EXPECT_EQ(ibv_modify_qp(qp, &attr, to_init | IBV_QP_QKEY), EINVAL);
    EXPECT_EQ(ibv_modify_qp(create_qp(a, IBV_QPT_UD), &attr, to_init), EINVAL);
    EXPECT_EQ(state_of(qp), IBV_QPS_RESET);
    EXPECT_EQ(ibv_modify_qp(qp, &attr, to_init), 0);
}

TEST_F(kernel, read_depths_are_limited_and_rounded_up) {
    EXPECT_THROW(connected({.responder_depth = 17}), std::system_error);
    EXPECT_THROW(connected({.initiator_depth = 129}), std::system_error);
    const pair qps = connected({.initiator_depth = 5, .responder_depth = 3});
    ibv_qp_attr attr{};
    ibv_qp_init_attr init{};
    ASSERT_EQ(ibv_query_qp(qps.near, &attr, IBV_QP_AV, &init), 0);
    EXPECT_EQ(std::tuple(attr.max_rd_atomic, attr.max_dest_rd_atomic, attr.path_mtu),
              std::tuple(8, 4, IBV_MTU_1024));
    EXPECT_EQ(std::tuple(attr.dest_qp_num, attr.ah_attr.dlid),
              std::tuple(qps.far->qp_num, b.port().lid));
}

TEST_F(kernel, an_object_in_use_cannot_be_destroyed) {
    a = open(0);
    ibv_srq* srq = create_srq(a);
    create_qp(a, IBV_QPT_RC, srq);
    EXPECT_EQ(ibv_dealloc_pd(a.pd), EBUSY);
    EXPECT_EQ(ibv_destroy_cq(a.cq), EBUSY);
    EXPECT_EQ(ibv_destroy_srq(srq), EBUSY);
}

TEST_F(kernel, registration_checks_rights_and_mappings) {
    a = open(0);
    const auto error_of_registering = [&](size_t offset, size_t length, int access) {
        return ibv_reg_mr(a.pd, a.memory + offset, length, access) == nullptr ? errno : 0;
    };
    mprotect(a.memory, 4096, PROT_READ);
    munmap(a.memory + 8192, 4096);
    EXPECT_EQ(error_of_registering(4096, 8, IBV_ACCESS_REMOTE_WRITE), EINVAL);
    EXPECT_EQ(error_of_registering(4096, 0, 0), EINVAL);
    EXPECT_EQ(error_of_registering(4096, 3 * 4096, 0), EFAULT);
    EXPECT_EQ(error_of_registering(0, 8, IBV_ACCESS_LOCAL_WRITE), EFAULT);
    own(ibv_reg_mr(a.pd, a.memory, 8, 0), ibv_dereg_mr);
}

TEST_F(kernel, a_queue_too_large_for_the_card_is_refused) {
    a = open(0);
    ibv_qp_init_attr_ex shape = qp_shape(a, IBV_QPT_RC);
    shape.cap.max_inline_data = 1000;
    EXPECT_EQ(ibv_create_qp_ex(a.ctx, &shape), nullptr);
    EXPECT_EQ(errno, EINVAL);
    EXPECT_THROW(create_srq(a, 16384), std::system_error);
    create_srq(a, 16383);
}

TEST_F(kernel, reports_the_limits_of_the_drivers_default_profile) {
    a = open(0);
    ibv_device_attr attr{};
    ASSERT_EQ(ibv_query_device(a.ctx, &attr), 0);
    EXPECT_EQ(std::tuple(attr.max_qp, attr.max_cq, attr.max_srq, attr.max_mr, attr.max_pd),
              std::tuple(131000, 65408, 65472, 524032, 32764));
    EXPECT_EQ(std::tuple(attr.max_qp_wr, attr.max_srq_wr, attr.max_sge, attr.max_srq_sge),
              std::tuple(16351, 16383, 32, 31));
    EXPECT_EQ(attr.device_cap_flags, 0x05361c66U);
    EXPECT_EQ(std::pair(a.port(1).active_speed, a.port(2).active_speed),
              (std::pair<uint8_t, uint8_t>(16, 1)));
}

TEST_F(kernel, an_adapter_runs_out_of_contexts_with_enomem) {
    rlimit files{};
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
    ibv_device* adapter = open_device(0)->device;
    int opened = 1;
    for (ibv_context* more = nullptr; (more = ibv_open_device(adapter)) != nullptr; ++opened) {
        own(more, ibv_close_device);
    }
    EXPECT_EQ(std::pair(opened, errno), std::pair(894, ENOMEM));
}

TEST_F(kernel, a_responder_depth_of_0_reads_back_as_1_without_its_rights) {
    const ibv_qp_attr attr =
        attributes_of(connected({.initiator_depth = 0, .responder_depth = 0}).near);
    EXPECT_EQ(std::tuple(attr.max_rd_atomic, attr.max_dest_rd_atomic, attr.qp_access_flags),
              std::tuple(1, 1, IBV_ACCESS_REMOTE_WRITE));
}

TEST_F(kernel, a_query_shows_what_the_transitions_have_set) {
    const ibv_qp_attr rc = attributes_of(connected({.gid_index = 0}, {.gid_index = 0}).near);
    EXPECT_EQ(
        std::tuple(rc.sq_psn, rc.rq_psn, rc.timeout, rc.retry_cnt, rc.rnr_retry, rc.min_rnr_timer),
        std::tuple(0xfffffe, 0xfffffe, 10, 2, 7, 14));
    EXPECT_EQ(
        std::tuple(rc.port_num, rc.ah_attr.is_global, rc.ah_attr.grh.hop_limit, rc.qp_access_flags),
        std::tuple(1, 1, 64, remote_rights));
    EXPECT_EQ(rc.ah_attr.grh.dgid.global.interface_id, b.gid().global.interface_id);
    const ibv_qp_attr ud = attributes_of(datagram_qp(a));
    EXPECT_EQ(std::tuple(ud.qkey, ud.path_mtu, ud.port_num, ud.ah_attr.port_num),
              std::tuple(qkey, IBV_MTU_4096, 1, 0));
}

TEST_F(kernel, a_path_must_name_a_port_and_an_mtu_that_exist_and_indexes_within_the_tables) {
    open_both();
    const auto error_with = [&](const link& via, const ibv_ah_attr& path) {
        try {
            connect(create_qp(a, IBV_QPT_RC), path, 0x123, via);
        } catch (const std::system_error& refused) {
            return refused.code().value();
        }
        return 0;
    };
    ibv_ah_attr path = path_to(b, {.gid_index = 0});
    EXPECT_EQ(error_with({}, path), 0);
    EXPECT_EQ(error_with({.port = 3}, path), EINVAL);
    EXPECT_EQ(error_with({.port = 2}, path), EINVAL);
    EXPECT_EQ(error_with({.pkey_index = 128}, path), EINVAL);
    EXPECT_EQ(error_with({.mtu = static_cast<ibv_mtu>(6)}, path), EINVAL);
    path.grh.sgid_index = 1;
    EXPECT_EQ(error_with({}, path), 0);
    EXPECT_EQ(a.gid(1).global.subnet_prefix, a.gid(0).global.subnet_prefix);
    EXPECT_EQ(a.gid(1).global.interface_id, 0U);
    path.grh.sgid_index = 128;
    EXPECT_EQ(error_with({}, path), EINVAL);
}

TEST_F(kernel, a_qp_that_the_adapter_has_failed_can_only_be_reset) {
    const pair qps = connected();
    write(a.sge(0, 8)).at(0, 0xbad).post(qps.near);
    EXPECT_EQ(a.results(), statuses{IBV_WC_REM_ACCESS_ERR});
    EXPECT_EQ(move_to(qps.near, IBV_QPS_RTS), EINVAL);
    EXPECT_EQ(move_to(qps.near, IBV_QPS_ERR), 0);
    EXPECT_EQ(move_to(qps.near, IBV_QPS_RESET), 0);
    initialise(qps.near);
}

TEST_F(kernel, bad_sizes_and_vectors_of_a_cq_are_refused) {
    a = open(0);
    EXPECT_EQ(error_of(ibv_create_cq(a.ctx, 1, nullptr, nullptr, a.ctx->num_comp_vectors)), EINVAL);
    EXPECT_EQ(error_of(ibv_create_cq(a.ctx, 1 << 22, nullptr, nullptr, 0)), EINVAL);
    EXPECT_EQ(own(ibv_create_cq(a.ctx, 256, nullptr, nullptr, 0), ibv_destroy_cq)->cqe, 511);
}

TEST_F(kernel, an_srqs_limit_must_lie_within_it) {
    a = open(0);
    ibv_srq* srq = create_srq(a, 7);
    ibv_srq_attr attr{0, 0, 8};
    EXPECT_EQ(ibv_modify_srq(srq, &attr, IBV_SRQ_LIMIT), EINVAL);
    attr.srq_limit = 7;
    EXPECT_EQ(ibv_modify_srq(srq, &attr, IBV_SRQ_LIMIT), 0);
    ASSERT_EQ(ibv_query_srq(srq, &attr), 0);
    EXPECT_EQ(std::tuple(attr.max_wr, attr.max_sge, attr.srq_limit), std::tuple(7, 1, 7));
}

TEST_F(kernel, registration_refuses_paging_on_demand_and_a_start_that_is_out_of_step) {
    a = open(0);
    EXPECT_EQ(error_of(ibv_reg_mr(a.pd, a.memory, 8, IBV_ACCESS_ON_DEMAND)), EINVAL);
    EXPECT_EQ(error_of(ibv_reg_mr_iova(a.pd, a.memory, 8, 1, 0)), EINVAL);
}

TEST_F(kernel, a_region_registered_again_serves_its_new_range_under_its_old_key) {
    const pair qps = connected();
    ibv_mr* region = own(ibv_reg_mr(b.pd, b.memory, 8, all_rights), ibv_dereg_mr);
    const uint32_t key = region->rkey;
    ASSERT_EQ(
        ibv_rereg_mr(region, IBV_REREG_MR_CHANGE_TRANSLATION, nullptr, b.memory + 8000, 1000, 0),
        0);
    write(a.put(0, std::string(1000, 'n'))).at(b.address(8000), key).post(qps.near);
    write(a.sge(0, 8)).at(b.address(), key).post(qps.near);
    EXPECT_EQ(a.results(), (statuses{IBV_WC_SUCCESS, IBV_WC_REM_ACCESS_ERR}));
    EXPECT_EQ(b.bytes(8000, 1000), std::string(1000, 'n'));
}

// A handler reads its channel until that is empty. If a read signalled, it would never end.
TEST_F(kernel, an_event_file_signals_an_event_and_not_a_read) {
    const pair qps = connected();
    const signals_from signals(a.channel->fd);
    for (int round = 0; round < 2; ++round) {
        ASSERT_EQ(ibv_req_notify_cq(a.cq, 0), 0);
        write(a.sge(0, 8)).at(b).post(qps.near);
        settle();
        EXPECT_EQ(signals.take(), std::vector<int>{POLL_IN});
        EXPECT_EQ(a.completion_events(), 1);
        EXPECT_EQ(a.results(), statuses{IBV_WC_SUCCESS});
        char event[8];
        EXPECT_EQ(::read(a.channel->fd, event, sizeof event), -1);
        EXPECT_EQ(errno, EAGAIN);
        EXPECT_EQ(signals.take(), std::vector<int>{});
    }
}

TEST_F(kernel, event_files_that_signal_are_closed_whole_and_in_silence) {
    a = open(0);
    const long before = open_descriptors();
    ibv_context* ctx = open_device(0);
    ibv_comp_channel* channel = own(ibv_create_comp_channel(ctx), ibv_destroy_comp_channel);
    {
        const signals_from signals(channel->fd);
        destroy(channel);
        EXPECT_EQ(signals.take(), std::vector<int>{});
    }
    const signals_from signals(ctx->async_fd);
    destroy(ctx);
    EXPECT_EQ(signals.take(), std::vector<int>{});
    EXPECT_EQ(open_descriptors(), before);
}

// The least of a few tries, because Linux also maps tables on first use, and polls its ports.
TEST_F(kernel, verbs_cost_the_firmware_commands_that_linux_issues) {
    open_both();
    const auto commands_of = [](const std::function<void()>& verbs) {
        int64_t least = INT64_MAX;
        for (int attempt = 0; attempt < 4; ++attempt) {
            const growth issued("firmware_commands", 0);
            verbs();
            least = std::min(least, issued());
        }
        return least;
    };
    EXPECT_EQ(commands_of([&] { own(ibv_alloc_pd(a.ctx), ibv_dealloc_pd); }), 0);
    EXPECT_EQ(commands_of([&] { own(ibv_reg_mr(a.pd, a.memory, 8, 0), ibv_dereg_mr); }), 1);
    EXPECT_EQ(commands_of([&] { create_srq(a); }), 1);
    EXPECT_EQ(commands_of([&] { a.port(); }), 1);
    // Three transitions, and two queries of the port: libmlx4's and the rig's.
    EXPECT_EQ(commands_of([&] { connected(); }), 5);
}

} // namespace
} // namespace rig
