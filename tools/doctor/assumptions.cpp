// SPDX-License-Identifier: BSD-3-Clause
// Puts to the adapter, in plain verbs, the questions that no transport can be made to ask.
#include "engine/native/cq.h"
#include "engine/native/srq.h"
#include "tools/doctor/checks.h"
#include "tools/doctor/verbs_port.h"

#include <fcntl.h>
#include <poll.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <stdexcept>

namespace doctor {
namespace {

using namespace std::chrono_literals;

// QPs that reach their own port.
class bench {
public:
    explicit bench(const verbs_port& port)
        : port_(port), events_(engine::create_comp_channel(port.context())),
          cq_(created(ibv_create_cq(port.context(), 4, nullptr, events_.get(), 0), "a CQ")) {}

    bool has_xrc() const { return (port_.limits().device_cap_flags & IBV_DEVICE_XRC) != 0; }

    // Whether a CQ that is armed while it holds an unread entry raises an event.
    bool late_arming_raises_an_event() {
        const engine::qp_ptr qp = create_qp(IBV_QPT_RC);
        connect(qp.get(), qp.get());
        post_write(qp.get(), {});
        post_write(qp.get(), {});
        complete();
        pollfd event{.fd = events_->fd, .events = POLLIN, .revents = 0};
        poll(&event, 1, 100); // for the second entry to be written
        ibv_req_notify_cq(cq_.get(), 0);
        return poll(&event, 1, 100) == 1;
    }

    // How a request ends whose XRC SRQ was destroyed.
    ibv_wc_status request_for_a_lost_srq() {
        ibv_xrcd_init_attr anonymous{IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1,
                                     O_CREAT};
        const engine::xrcd_ptr domain(
            created(ibv_open_xrcd(port_.context(), &anonymous), "an XRC domain"));
        const engine::qp_ptr initiator = create_qp(IBV_QPT_XRC_SEND);
        const engine::qp_ptr target = engine::create_xrc_target(domain.get());
        connect(initiator.get(), target.get());
        connect(target.get(), initiator.get());
        const uint32_t gone =
            engine::shared_receive_queue(
                port_.limits(),
                {.pd = port_.pd(), .depth = 1, .domain = domain.get(), .cq = cq_.get()})
                .number();
        ibv_send_wr request{};
        request.qp_type.xrc.remote_srqn = gone;
        post_write(initiator.get(), request);
        return complete();
    }

    struct watched_writes {
        unsigned count = 0;
        std::chrono::duration<double> time{};
        bool overtook =
            false; // one was seen with its last byte in place and an earlier one missing
    };

    // A card lands a write in microseconds, and may reorder only now and then.
    watched_writes watch_writes_land(std::chrono::seconds how_long) {
        constexpr size_t longest = 8192;
        std::vector<char> memory(2 * longest);
        const engine::mr_ptr region = port_.register_memory(memory.data(), memory.size());
        const engine::qp_ptr qp = create_qp(IBV_QPT_RC);
        connect(qp.get(), qp.get());
        watched_writes seen;
        const auto start = std::chrono::steady_clock::now();
        while (seen.time < how_long && !seen.overtook) {
            const unsigned write = seen.count++;
            const uint32_t length = 16 + write * 2654435761U % (write % 4 == 0 ? 8000 : 500);
            char* const target = &memory[longest + write % 16 * 8];
            std::fill_n(memory.data(), length, 1);
            std::fill_n(target, length, 0);
            ibv_sge source{reinterpret_cast<uintptr_t>(memory.data()), length, region->lkey};
            ibv_send_wr request{};
            request.sg_list = &source;
            request.num_sge = 1;
            request.wr.rdma = {reinterpret_cast<uintptr_t>(target), region->rkey};
            post_write(qp.get(), request);
            wait_until([&] { return std::atomic_ref(target[length - 1]).load() != 0; });
            seen.overtook = memrchr(target, 0, length) != nullptr;
            complete();
            seen.time = std::chrono::steady_clock::now() - start;
        }
        return seen;
    }

private:
    engine::qp_ptr create_qp(ibv_qp_type type) const {
        const bool receives = type == IBV_QPT_RC;
        return engine::create_qp(port_.limits(), {.type = type,
                                                  .pd = port_.pd(),
                                                  .send_cq = cq_.get(),
                                                  .receive_cq = receives ? cq_.get() : nullptr,
                                                  .send_depth = 2,
                                                  .receive_depth = receives ? 1U : 0U});
    }

    void connect(ibv_qp* from, const ibv_qp* to) const {
        port_.bind(from);
        engine::connect(from, {.path = port_.path_to(port_.address()),
                               .mtu = static_cast<ibv_mtu>(port_.address().mtu),
                               .remote_qpn = to->qp_num,
                               .timeout = engine::encode_timeout(0.05)});
    }

    static void post_write(ibv_qp* qp, ibv_send_wr request) {
        request.opcode = IBV_WR_RDMA_WRITE;
        request.send_flags = IBV_SEND_SIGNALED;
        if (ibv_send_wr* refused = nullptr; ibv_post_send(qp, &request, &refused) != 0) {
            throw std::runtime_error("libmlx4 refused an RDMA write");
        }
    }

    static void wait_until(auto&& done) {
        for (const auto deadline = std::chrono::steady_clock::now() + 10s; !done();) {
            if (std::chrono::steady_clock::now() > deadline) {
                throw std::runtime_error("an RDMA write did not complete");
            }
        }
    }

    ibv_wc_status complete() const {
        ibv_wc entry{};
        wait_until([&] { return ibv_poll_cq(cq_.get(), 1, &entry) == 1; });
        return entry.status;
    }

    const verbs_port& port_;
    engine::comp_channel_ptr events_;
    engine::cq_ptr cq_;
};

} // namespace

void check_assumptions(report& found, const std::string& port, bool uses_rings) {
    const verbs_port opened(port);
    if (const auto seen = bench(opened).watch_writes_land(1s); seen.overtook) {
        found.add(uses_rings ? level::problem : level::note, port,
                  "the last byte of an RDMA write landed before the others, which an eager ring "
                  "cannot bear",
                  uses_rings ? "set UCX_MLX4_EAGER_RINGS=0, or turn off PCIe's relaxed ordering"
                             : "keep the eager rings off");
    } else {
        found.add(level::ok, port,
                  format("the last byte landed last in each of %u RDMA writes, over %.1f s",
                         seen.count, seen.time.count()));
    }
    found.add(level::note, port,
              format("arming a CQ behind an unread entry raises %s event; either is handled",
                     bench(opened).late_arming_raises_an_event() ? "an" : "no"));
    if (bench trial(opened); trial.has_xrc()) {
        const ibv_wc_status status = trial.request_for_a_lost_srq();
        const bool refused = status == IBV_WC_REM_INV_REQ_ERR || status == IBV_WC_REM_ACCESS_ERR ||
                             status == IBV_WC_REM_OP_ERR;
        found.add(
            refused ? level::ok : level::warning, port,
            format("a request for an XRC SRQ that is gone ends in: %s", ibv_wc_status_str(status)),
            refused ? "" : "use rc_mlx4 for jobs that must outlive a killed rank");
    }
}

} // namespace doctor
