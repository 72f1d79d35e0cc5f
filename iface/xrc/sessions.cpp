// SPDX-License-Identifier: BSD-3-Clause
// Opens and closes sessions, and the target QPs behind them.
#include "iface/xrc/sessions.h"

#include "engine/error.h"

#include <sys/mman.h>

namespace mlx4 {

struct xrc_sessions::session final : borrower, link_user {
    session(xrc_sessions& table, uint16_t slot_index) noexcept : owner(table), index(slot_index) {}

    void send_note(control::kind kind, unsigned credits, bool is_renewal, bool urgent) noexcept {
        if (link* peer = attached_link()) {
            owner.iface_.send_control(
                *peer, kind,
                control::credit_note{be64(name.second), be32(credits), be32(is_renewal)}, urgent);
        }
    }

    // The sender polls for a grant, but does not expect a recall.
    void send_grant(unsigned credits, bool is_renewal) noexcept override {
        send_note(control::kind::grant, credits, is_renewal, false);
    }
    void send_recall() noexcept override { send_note(control::kind::recall, 0, false, true); }

    uint32_t messages_received() const noexcept override {
        return owner.slots_[index].received - received_before;
    }

    void on_link_lost(const link&, link_loss, bool) noexcept override { owner.close(*this); }

    session* next = nullptr;
    xrc_sessions& owner;
    uint16_t index;
    bool is_open = true;
    uint32_t received_before = 0; // by the slot's earlier sessions
    session_name name;
    be32 handle{0};
    engine::qp_ptr target;
    // One for each target QP that it has had: messages through an earlier one may be unread.
    std::vector<uint64_t> keys;
};

namespace {

// A sender that we gave up on may only have been stopped. What it still sends is delivered for as
// long as its slot is not reused.
constexpr unsigned slots_in_quarantine = 1024;

bool is_connected_to(ibv_qp* target, const control::open& request) {
    ibv_qp_attr attr{};
    ibv_qp_init_attr init{};
    if (int err = ibv_query_qp(target, &attr, IBV_QP_STATE | IBV_QP_AV | IBV_QP_DEST_QPN, &init)) {
        fail_to("query an XRC target QP", err);
    }
    return attr.dest_qp_num == request.initiator_qpn.host() &&
           (request.port.has(port_address::ethernet)
                ? std::ranges::equal(attr.ah_attr.grh.dgid.raw, request.port.gid)
                : attr.ah_attr.dlid == request.port.lid.host());
}

} // namespace

xrc_sessions::xrc_sessions(reliable_iface& iface, xrc_domain& domain)
    : iface_(iface), domain_(domain),
      lender_(iface.options().receive.max_posted,
              iface.options().credit_window != 0 ? iface.options().credit_window : UINT_MAX) {
    void* pages = mmap(nullptr, max_sessions * sizeof(slot), PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (pages == MAP_FAILED) {
        throw std::bad_alloc();
    }
    slots_ = static_cast<slot*>(pages);
}

xrc_sessions::~xrc_sessions() {
    munmap(slots_, max_sessions * sizeof(slot));
}

bool xrc_sessions::admits(const engine::cqe& entry) noexcept {
    const uint16_t index = slot_index_of(entry.immediate);
    session* sender = index < by_slot_.size() ? by_slot_[index].get() : nullptr;
    const uint64_t key = key_of(entry, immediate::id_mask | immediate::asks_for_credit);
    if (sender == nullptr || std::ranges::find(sender->keys, key) == sender->keys.end()) {
        if (!std::exchange(warned_of_stranger_, true)) {
            ucs_diag("%s: dropping messages that are meant for an earlier owner of SRQ 0x%x",
                     iface_.name(), iface_.rx().srqn());
        }
        return false;
    }
    ++slots_[index].received;
    if (sender->is_open &&
        (immediate::kind_of(entry.immediate) & immediate::asks_for_credit) != 0) {
        lender_.on_renewal(*sender);
        iface_.signal().raise();
    }
    return true;
}

void xrc_sessions::on_request(link& from, control::kind kind,
                              std::span<const std::byte> bytes) noexcept {
    if (kind == control::kind::open) {
        if (const auto request = read_wire<control::open>(bytes)) {
            open(from, *request);
        }
        return;
    }
    const auto note = read_wire<control::credit_note>(bytes);
    const auto found = note ? by_name_.find({from.peer_id, note->endpoint.host()}) : by_name_.end();
    if (!note || found == by_name_.end()) {
        return;
    }
    session& sender = *found->second;
    if (kind == control::kind::close) {
        close(sender);
    } else if (kind == control::kind::want) {
        lender_.on_blocked(sender, note->credits.host());
    } else if (kind == control::kind::repay) {
        lender_.on_repayment(sender, note->credits.host());
    }
    if (lender_.has_askers()) {
        iface_.signal().raise();
    }
}

engine::qp_ptr xrc_sessions::target_for(const control::open& request) {
    ibv_xrcd* xrcd = domain_.open(iface_.adapter());
    if (request.target_qpn.host() != 0) {
        // The number may have passed to another connection's QP.
        engine::qp_ptr target = engine::open_xrc_target(xrcd, request.target_qpn.host());
        return target && is_connected_to(target.get(), request) ? std::move(target) : nullptr;
    }
    engine::connection to = iface_.connection_to(request.port, iface_.terms(), 0);
    to.remote_qpn = request.initiator_qpn.host() & engine::number_mask;
    to.receive_psn = request.psn.host() & engine::number_mask;
    to.reads_served = iface_.adapter().limits().max_qp_rd_atom;
    engine::qp_ptr target = iface_.adapter().create_xrc_target(xrcd);
    const port& local = iface_.local_port();
    engine::bind_to_port(target.get(), local.number(), local.pkey_index());
    engine::connect(target.get(), to);
    return target;
}

xrc_sessions::session& xrc_sessions::session_for(link& from, const control::open& request) {
    const session_name name(from.peer_id, request.endpoint.host());
    if (const auto known = by_name_.find(name); known != by_name_.end()) {
        return *known->second;
    }
    const bool is_full = by_slot_.size() == max_sessions;
    const bool reuse = retired_count_ > (is_full ? 0 : slots_in_quarantine);
    if (is_full && !reuse) {
        fail(ENOMEM, "an xrc_mlx4 interface can hear from at most %u endpoints; use ud_mlx4",
             max_sessions);
    }
    const uint16_t index = reuse ? retired_.front()->index : by_slot_.size();
    auto fresh = std::make_unique<session>(*this, index);
    by_slot_.reserve(std::bit_ceil(by_slot_.size() + 1));
    by_name_.emplace(name, fresh.get());
    if (reuse) {
        fresh->received_before = slots_[retired_.pop_front().index].received;
        --retired_count_;
    } else {
        by_slot_.emplace_back();
    }
    session& made = *(by_slot_[index] = std::move(fresh));
    made.name = name;
    const auto index_bytes = std::bit_cast<std::array<uint8_t, 2>>(index);
    made.handle = std::bit_cast<be32>(std::array<uint8_t, 4>{
        0, static_cast<uint8_t>(request.tag.host()), index_bytes[0], index_bytes[1]});
    channel::attach(made, from);
    return made;
}

void xrc_sessions::open(link& from, const control::open& request) noexcept {
    control::opened reply{};
    reply.endpoint = request.endpoint;
    reply.result = be32(control::opened::refused);
    abi::at_c_boundary(iface_.name(), [&] {
        if (!were_used()) {
            iface_.activate();
            lender_.serve(iface_.first_stock());
        }
        engine::qp_ptr target = target_for(request);
        if (!target) {
            reply.result = be32(control::opened::target_gone);
            return UCS_OK;
        }
        session& sender = session_for(from, request);
        engine::cqe model{};
        model.vlan_qpn = reply.target_qpn = be32(target->qp_num);
        model.immediate = reply.handle = sender.handle;
        sender.keys.push_back(key_of(model, 0));
        slots_[sender.index].key.store(sender.keys.back(), std::memory_order_relaxed);
        sender.target = std::move(target);
        reply.srqn = be32(iface_.rx().srqn());
        reply.credits = be32(sender.keys.size() == 1 ? lender_.welcome(sender) : 0);
        reply.result = be32(control::opened::ok);
        return UCS_OK;
    });
    iface_.send_control(from, control::kind::opened, reply, false);
}

void xrc_sessions::close(session& ended) noexcept {
    ended.is_open = false;
    ended.target.reset();
    lender_.dismiss(ended);
    iface_.control()->detach(ended);
    by_name_.erase(ended.name);
    closed_.push_back(ended);
    iface_.signal().raise();
}

void xrc_sessions::attend() noexcept {
    while (!closed_.empty() && !iface_.reader().ready()) {
        session& ended = closed_.pop_front();
        slots_[ended.index].key.store(0, std::memory_order_relaxed);
        lender_.write_off(ended);
        retired_.push_back(ended);
        ++retired_count_;
    }
    srq_feeder& rx = iface_.rx();
    if (const unsigned wanted = lender_.wanted_stock(); wanted > rx.stock()) {
        rx.restock(std::bit_ceil(wanted + 1) - 1);
        rx.publish();
    }
    lender_.serve(rx.stock());
    if (is_polling_ != lender_.has_askers()) {
        is_polling_ = !is_polling_;
        iface_.expect_replies(is_polling_ ? 1 : -1);
    }
}

} // namespace mlx4
