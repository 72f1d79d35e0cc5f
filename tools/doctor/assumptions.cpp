// SPDX-License-Identifier: BSD-3-Clause
// Puts to the adapter, in plain verbs, the questions that no transport can be made to ask.
#include "engine/cq.h"
#include "engine/qp.h"
#include "engine/srq.h"
#include "tools/doctor/checks.h"
#include "tools/uct/objects.h"

#include <fcntl.h>
#include <poll.h>

#include <chrono>
#include <stdexcept>

namespace doctor {
namespace {

namespace engine = mlx4::engine;
using namespace std::chrono_literals;

template <class T>
T* created(T* object, const char* what) {
    if (object == nullptr) {
        throw std::runtime_error(format("cannot create %s: %m", what));
    }
    return object;
}

engine::context_ptr open_adapter(const std::string& name) {
    int count = 0;
    const tools::owned<ibv_device**, ibv_free_device_list> list(ibv_get_device_list(&count));
    ibv_context* context = nullptr;
    for (int i = 0; i < count && context == nullptr; ++i) {
        context = list.get()[i]->name == name ? ibv_open_device(list.get()[i]) : nullptr;
    }
    return engine::context_ptr(created(context, "a verbs context"));
}

// QPs that reach their own port, with the GID and P_Key that the plug-in chose.
class bench {
public:
    bench(const std::string& port, const mlx4::port_address& self)
        : context_(open_adapter(port.substr(0, port.find(':')))),
          pd_(created(ibv_alloc_pd(context_.get()), "a protection domain")),
          events_(engine::create_comp_channel(context_.get())),
          cq_(created(ibv_create_cq(context_.get(), 4, nullptr, events_.get(), 0), "a CQ")) {
        ibv_query_device(context_.get(), &limits_);
        path_.port_num = std::stoi(port.substr(port.find(':') + 1));
        path_.dlid = self.lid.host();
        path_.is_global = self.has(self.needs_grh);
        path_.grh.hop_limit = 1;
        std::ranges::copy(self.gid, path_.grh.dgid.raw);
        for (ibv_gid gid{};
             ibv_query_gid(context_.get(), path_.port_num, path_.grh.sgid_index, &gid) == 0 &&
             !std::ranges::equal(gid.raw, self.gid);) {
            ++path_.grh.sgid_index;
        }
        pkey_index_ = ibv_get_pkey_index(context_.get(), path_.port_num, self.pkey.raw());
    }

    bool has_xrc() const { return (limits_.device_cap_flags & IBV_DEVICE_XRC) != 0; }

    // Whether a CQ that is armed while it holds an unread entry raises an event.
    bool late_arming_raises_an_event() {
        const engine::qp_ptr qp = create_qp(IBV_QPT_RC);
        connect(qp.get(), qp.get());
        post_empty_write(qp.get(), 0);
        post_empty_write(qp.get(), 0);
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
            created(ibv_open_xrcd(context_.get(), &anonymous), "an XRC domain"));
        const engine::qp_ptr initiator = create_qp(IBV_QPT_XRC_SEND);
        const engine::qp_ptr target = engine::create_xrc_target(domain.get());
        connect(initiator.get(), target.get());
        connect(target.get(), initiator.get());
        const uint32_t gone =
            engine::shared_receive_queue(
                limits_, {.pd = pd_.get(), .depth = 1, .domain = domain.get(), .cq = cq_.get()})
                .number();
        post_empty_write(initiator.get(), gone);
        return complete();
    }

private:
    engine::qp_ptr create_qp(ibv_qp_type type) const {
        const bool receives = type == IBV_QPT_RC;
        return engine::create_qp(limits_, {.type = type,
                                           .pd = pd_.get(),
                                           .send_cq = cq_.get(),
                                           .receive_cq = receives ? cq_.get() : nullptr,
                                           .send_depth = 2,
                                           .receive_depth = receives ? 1U : 0U});
    }

    void connect(ibv_qp* from, const ibv_qp* to) const {
        engine::bind_to_port(from, path_.port_num, pkey_index_);
        engine::connect(
            from,
            {.path = path_, .remote_qpn = to->qp_num, .timeout = engine::encode_timeout(0.05)});
    }

    static void post_empty_write(ibv_qp* qp, uint32_t srqn) {
        ibv_send_wr request{}, *refused = nullptr;
        request.opcode = IBV_WR_RDMA_WRITE;
        request.send_flags = IBV_SEND_SIGNALED;
        request.qp_type.xrc.remote_srqn = srqn;
        if (ibv_post_send(qp, &request, &refused) != 0) {
            throw std::runtime_error("libmlx4 refused an empty write");
        }
    }

    ibv_wc_status complete() const {
        const auto deadline = std::chrono::steady_clock::now() + 10s;
        ibv_wc entry{};
        while (ibv_poll_cq(cq_.get(), 1, &entry) != 1) {
            if (std::chrono::steady_clock::now() > deadline) {
                throw std::runtime_error("an empty write did not complete");
            }
        }
        return entry.status;
    }

    engine::context_ptr context_;
    engine::pd_ptr pd_;
    engine::comp_channel_ptr events_;
    engine::cq_ptr cq_;
    ibv_device_attr limits_{};
    ibv_ah_attr path_{};
    uint16_t pkey_index_ = 0;
};

} // namespace

void check_assumptions(report& found, const std::string& port) {
    const mlx4::port_address self = address_of_port(port);
    found.add(level::note, port,
              format("arming a CQ behind an unread entry raises %s event; either is handled",
                     bench(port, self).late_arming_raises_an_event() ? "an" : "no"));
    if (bench trial(port, self); trial.has_xrc()) {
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
