// SPDX-License-Identifier: BSD-3-Clause
// The fixture of the emulator's tests: nodes, QPs and requests through plain verbs.
#include "tests/sim/rig.h"

#include <cstring>
#include <fcntl.h>
#include <sys/mman.h>
#include <system_error>
#include <thread>

namespace rig {
namespace {

// For the work that a real driver puts off: it hands events to a tasklet or a work queue.
constexpr std::chrono::milliseconds driver_delay(300);

bool ports_disturbed = false;

void must(int error, const char* what) {
    if (error != 0) {
        throw std::system_error(error, std::generic_category(), what);
    }
}

int unmap(uint8_t* memory) {
    return munmap(memory, memory_size);
}

// GoogleTest ends a test on this exception, and takes its result as reported.
[[noreturn]] void skip(const std::string& why) {
    [&] { GTEST_SKIP() << why; }();
    throw testing::AssertionException({testing::TestPartResult::kSkip, __FILE__, __LINE__, ""});
}

// Undoes the faults of an earlier test. With the stand-in, changing a setting does that.
void restore_ports() {
    if (!std::exchange(ports_disturbed, false)) {
        return;
    }
    for (const char* action : {"port-up node=0", "port-up node=1", "join node=0", "join node=1",
                               "lid node=1 lid=144", "pkeys node=1 pkeys=ffff"}) {
        ASSERT_EQ(mlx4sim_inject(action), 0) << action;
    }
    std::this_thread::sleep_for(driver_delay);
}

} // namespace

ibv_sge host::put(size_t offset, const std::string& content) const {
    std::copy(content.begin(), content.end(), memory + offset);
    return sge(offset, content.size());
}

ibv_port_attr host::port(uint8_t number) const {
    ibv_port_attr attr{};
    must(ibv_query_port(ctx, number, &attr), "query port");
    return attr;
}

ibv_gid host::gid(int index, uint8_t port_number) const {
    ibv_gid value{};
    must(ibv_query_gid(ctx, port_number, index, &value), "query GID");
    return value;
}

std::vector<ibv_wc> host::completions() const {
    settle();
    std::vector<ibv_wc> all;
    for (ibv_wc wc{}; ibv_poll_cq(cq, 1, &wc) == 1; wc = {}) {
        all.push_back(wc);
    }
    return all;
}

statuses host::results() const {
    statuses all;
    for (const ibv_wc& wc : completions()) {
        all.push_back(wc.status);
    }
    return all;
}

events host::async_events() const {
    settle();
    events all;
    for (ibv_async_event event{}; ibv_get_async_event(ctx, &event) == 0;) {
        all.push_back(event.event_type);
        ibv_ack_async_event(&event);
    }
    return all;
}

int host::completion_events() const {
    settle();
    int seen = 0;
    void* unused = nullptr;
    for (ibv_cq* source = nullptr; ibv_get_cq_event(channel, &source, &unused) == 0; ++seen) {
        ibv_ack_cq_events(source, 1);
    }
    return seen;
}

ibv_wc host::only_completion() const {
    const std::vector<ibv_wc> all = completions();
    EXPECT_EQ(all.size(), 1U);
    EXPECT_EQ(all.at(0).status, IBV_WC_SUCCESS) << ibv_wc_status_str(all.at(0).status);
    return all.at(0);
}

request::request(ibv_wr_opcode opcode, std::vector<ibv_sge> list) : list_(std::move(list)) {
    wr.opcode = opcode;
    wr.send_flags = IBV_SEND_SIGNALED;
}

request& request::at(uint64_t address, uint32_t rkey) {
    wr.wr.rdma.remote_addr = address;
    const bool atomic =
        wr.opcode == IBV_WR_ATOMIC_CMP_AND_SWP || wr.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
    (atomic ? wr.wr.atomic.rkey : wr.wr.rdma.rkey) = rkey;
    return *this;
}

request& request::operands(uint64_t compare_or_add, uint64_t swap) {
    wr.wr.atomic.compare_add = compare_or_add;
    wr.wr.atomic.swap = swap;
    return *this;
}

request& request::to(ibv_ah* ah, uint32_t qpn, uint32_t key) {
    wr.wr.ud = {ah, qpn, key};
    return *this;
}

request& request::srq(uint32_t number) {
    wr.qp_type.xrc.remote_srqn = number;
    return *this;
}

request& request::flags(unsigned send_flags) {
    wr.send_flags = send_flags;
    return *this;
}

request& request::immediate(uint32_t value) {
    wr.imm_data = value;
    return *this;
}

void request::post(ibv_qp* qp) {
    wr.sg_list = list_.data();
    wr.num_sge = static_cast<int>(list_.size());
    ibv_send_wr* bad = nullptr;
    must(ibv_post_send(qp, &wr, &bad), "post send");
}

void receive(ibv_qp* qp, std::vector<ibv_sge> list, uint64_t id) {
    ibv_recv_wr wr{id, nullptr, list.data(), static_cast<int>(list.size())};
    ibv_recv_wr* bad = nullptr;
    must(ibv_post_recv(qp, &wr, &bad), "post receive");
}

void receive(ibv_srq* srq, ibv_sge buffer, uint64_t id) {
    ibv_recv_wr wr{id, nullptr, &buffer, 1};
    ibv_recv_wr* bad = nullptr;
    must(ibv_post_srq_recv(srq, &wr, &bad), "post to SRQ");
}

ibv_qp_state state_of(ibv_qp* qp) {
    ibv_qp_attr attr{};
    ibv_qp_init_attr init{};
    must(ibv_query_qp(qp, &attr, IBV_QP_STATE, &init), "query QP");
    return attr.qp_state;
}

int move_to(ibv_qp* qp, ibv_qp_state state) {
    ibv_qp_attr attr{};
    attr.qp_state = state;
    return ibv_modify_qp(qp, &attr, IBV_QP_STATE);
}

ibv_ah_attr path_to(const host& target, const link& via) {
    ibv_ah_attr path{};
    path.dlid = target.port(via.port).lid;
    path.port_num = via.port;
    if (via.gid_index >= 0) {
        path.is_global = 1;
        path.grh.sgid_index = via.gid_index;
        path.grh.dgid = target.gid(via.gid_index, via.port);
        path.grh.hop_limit = 64;
    }
    return path;
}

void initialise(ibv_qp* qp, const link& via) {
    ibv_qp_attr attr{};
    attr.qp_state = IBV_QPS_INIT;
    attr.port_num = via.port;
    attr.pkey_index = via.pkey_index;
    attr.qkey = qkey;
    attr.qp_access_flags = via.access;
    const int more = qp->qp_type == IBV_QPT_RAW_PACKET ? 0
                     : qp->qp_type == IBV_QPT_UD       ? IBV_QP_PKEY_INDEX | IBV_QP_QKEY
                                                       : IBV_QP_PKEY_INDEX | IBV_QP_ACCESS_FLAGS;
    must(ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PORT | more), "to INIT");
}

void connect(ibv_qp* qp, const ibv_ah_attr& path, uint32_t qpn, const link& via) {
    initialise(qp, via);
    const bool reliable = qp->qp_type != IBV_QPT_UC;
    ibv_qp_attr attr{};
    attr.qp_state = IBV_QPS_RTR;
    attr.ah_attr = path;
    attr.path_mtu = via.mtu;
    attr.dest_qp_num = qpn;
    attr.rq_psn = link{}.send_psn;
    attr.max_dest_rd_atomic = via.responder_depth;
    attr.min_rnr_timer = via.rnr_timer;
    must(ibv_modify_qp(qp, &attr,
                       IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                           IBV_QP_RQ_PSN |
                           (reliable ? IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER : 0)),
         "to RTR");
    attr.qp_state = IBV_QPS_RTS;
    attr.sq_psn = via.send_psn;
    attr.timeout = via.timeout;
    attr.retry_cnt = via.retries;
    attr.rnr_retry = via.rnr_retries;
    attr.max_rd_atomic = via.initiator_depth;
    constexpr int retrying =
        IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
    must(ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN | (reliable ? retrying : 0)),
         "to RTS");
}

bool in_guest() {
    return mlx4sim_set_node == nullptr;
}

void settle() {
    while (mlx4sim_step() != 0) {
    }
}

void pass_time(uint64_t nanoseconds) {
    constexpr uint64_t tick = 50 * microsecond;
    for (settle(); nanoseconds != 0; settle()) {
        mlx4sim_advance(std::min(tick, nanoseconds));
        nanoseconds -= std::min(tick, nanoseconds);
    }
}

void set(const std::string& assignment) {
    const int result = mlx4sim_set(assignment.c_str());
    if (result != 0 && in_guest()) {
        skip("a running guest cannot have " + assignment);
    }
    ASSERT_EQ(result, 0) << assignment;
}

void inject(const std::string& action) {
    ASSERT_EQ(mlx4sim_inject(action.c_str()), 0) << action;
    ports_disturbed = true;
    if (in_guest()) {
        std::this_thread::sleep_for(driver_delay);
    }
}

std::string broken_rule() {
    settle();
    char report[1024];
    if (mlx4sim_take_violations(report, sizeof report) == 0) {
        return "";
    }
    return {strchr(report, '[') + 1, strchr(report, ']')};
}

void test::SetUp() {
    ASSERT_NE(mlx4sim_step, nullptr) << "run this under 'mlx4sim run'";
    for (const char* standard : {"max_msg_sz=1g", "memlock=unlimited", "mtt_bytes=unlimited",
                                 "max_qps=unlimited", "max_xrcds=unlimited", "ud_loss=0",
                                 "ud_dup=0", "ud_reorder=0", "stale_pages=ignore", "defect=none"}) {
        set(standard);
    }
    if (in_guest()) {
        restore_ports();
    } else {
        for (const char* standard :
             {"model=cx3", "adapters=1", "infinihost=off", "port1=ib", "port2=down", "subnet1=0",
              "subnet2=0", "lmc=0", "mtu=auto", "pkeys=ffff", "vlans=none", "cqe_size=64",
              "blueflame=on", "xrc=on", "first_qpn=0x200", "link_speed=auto", "link_width=4",
              "pcie_gen=3", "pcie_width=8"}) {
            set(standard);
        }
    }
    for (const char* kind :
         {"contexts", "pds", "mrs", "mws", "cqs", "srqs", "xrcds", "qps", "pinned_bytes"}) {
        objects_.emplace_back(kind, growth(kind));
    }
    mlx4sim_jitter(0);
    mlx4sim_seed(1);
    settle();
}

void test::TearDown() {
    EXPECT_EQ(broken_rule(), "");
    while (!owned_.empty()) {
        destroy(owned_.front().first);
    }
    for (const auto& [kind, left] : objects_) {
        EXPECT_EQ(left(), 0) << kind;
    }
}

void test::adopt(const void* object, std::function<int()> destructor) {
    must(object == nullptr ? errno : 0, "create");
    owned_.emplace_front(object, std::move(destructor));
}

void test::destroy(const void* object) {
    const auto found =
        std::ranges::find(owned_, object, [](const auto& entry) { return entry.first; });
    EXPECT_EQ(found->second(), 0);
    owned_.erase(found);
}

ibv_context* test::open_device(int node, int adapter) {
    if (in_guest()) {
        adapter = node;
    } else {
        mlx4sim_set_node(node);
    }
    ibv_device** devices = ibv_get_device_list(nullptr);
    ibv_context* ctx = nullptr;
    errno = ENODEV;
    for (ibv_device** device = devices; *device != nullptr; ++device) {
        const std::string name = ibv_get_device_name(*device);
        if (name == "mlx4_" + std::to_string(adapter) ||
            name == "mthca" + std::to_string(adapter)) {
            ctx = ibv_open_device(*device);
        }
    }
    ibv_free_device_list(devices);
    if (!in_guest()) {
        mlx4sim_set_node(-1);
    }
    return own(ctx, ibv_close_device);
}

host test::open(int node, int adapter, int cq_entries) {
    host made{};
    made.ctx = open_device(node, adapter);
    made.pd = own(ibv_alloc_pd(made.ctx), ibv_dealloc_pd);
    made.channel = own(ibv_create_comp_channel(made.ctx), ibv_destroy_comp_channel);
    made.cq = own(ibv_create_cq(made.ctx, cq_entries, nullptr, made.channel, 0), ibv_destroy_cq);
    made.memory = own(static_cast<uint8_t*>(mmap(nullptr, memory_size, PROT_READ | PROT_WRITE,
                                                 MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)),
                      unmap);
    made.mr = own(ibv_reg_mr(made.pd, made.memory, memory_size, all_rights), ibv_dereg_mr);
    fcntl(made.ctx->async_fd, F_SETFL, O_NONBLOCK);
    fcntl(made.channel->fd, F_SETFL, O_NONBLOCK);
    return made;
}

void test::open_both() {
    a = a.ctx != nullptr ? a : open(0);
    b = b.ctx != nullptr ? b : open(1);
}

ibv_qp_init_attr_ex test::qp_shape(const host& on, ibv_qp_type type) const {
    ibv_qp_init_attr_ex shape{};
    shape.qp_type = type;
    shape.send_cq = shape.recv_cq = on.cq;
    shape.cap = {.max_send_wr = 40,
                 .max_recv_wr = 64,
                 .max_send_sge = 3,
                 .max_recv_sge = 2,
                 .max_inline_data = 150};
    shape.comp_mask = IBV_QP_INIT_ATTR_PD;
    shape.pd = on.pd;
    return shape;
}

ibv_qp* test::create_qp(const host& on, ibv_qp_type type, ibv_srq* srq) {
    ibv_qp_init_attr_ex shape = qp_shape(on, type);
    shape.srq = srq;
    return own(ibv_create_qp_ex(on.ctx, &shape), ibv_destroy_qp);
}

ibv_srq* test::create_srq(const host& on, uint32_t entries) {
    ibv_srq_init_attr shape{nullptr, {entries, 1, 0}};
    return own(ibv_create_srq(on.pd, &shape), ibv_destroy_srq);
}

pair test::connected(const link& near, const link& far, ibv_qp_type type, ibv_srq* far_srq) {
    open_both();
    const pair made{create_qp(a, type), create_qp(b, type, far_srq)};
    connect(made.near, path_to(b, near), made.far->qp_num, near);
    connect(made.far, path_to(a, far), made.near->qp_num, far);
    return made;
}

ibv_qp* test::datagram_qp(const host& on, const link& via) {
    ibv_qp* qp = create_qp(on, IBV_QPT_UD);
    initialise(qp, via);
    must(move_to(qp, IBV_QPS_RTR), "to RTR");
    ibv_qp_attr attr{};
    attr.qp_state = IBV_QPS_RTS;
    must(ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN), "to RTS");
    return qp;
}

ibv_ah* test::address(const host& from, ibv_ah_attr path) {
    return own(ibv_create_ah(from.pd, &path), ibv_destroy_ah);
}

} // namespace rig
