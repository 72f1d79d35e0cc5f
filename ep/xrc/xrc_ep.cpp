// SPDX-License-Identifier: BSD-3-Clause
// Joins a connection, keeps its credits, and replays what a failed queue gave back.
#include "ep/xrc/xrc_ep.h"

#include "engine/error.h"
#include "iface/await.h"

namespace mlx4 {
namespace {

// Whether the request came before its endpoint had joined, and so names no SRQ yet.
bool is_early(const engine::ctrl_seg& request) noexcept {
    return request.srqn_flags.host() >> engine::ctrl_seg::srqn_shift == 0;
}

} // namespace

xrc_ep::xrc_ep(lock_proof held, xrc_iface& home, const uct_ep_params_t& params)
    : reliable_ep(held, home) {
    const abi::peer_address given = abi::address_of(params);
    const auto peer = read_address<xrc_iface_address>(given.iface, given.iface_length);
    home.check_reachable(peer.channel.port);
    peer_ = peer.channel;
    peer_terms_ = peer.terms;
    home.note_peer(peer_terms_);
    peer_qpn_ = peer.channel.qpn.host();

    connection_ = home.connection_for(held, peer);
    connection_->add(held, *this);
}

xrc_ep::~xrc_ep() {
    const async_guard guard(owner().lock());
    if (connection_) {
        connection_->remove(guard, *this);
        connection_.reset();
    }
}

bool xrc_ep::is_connected(const abi::peer_address& peer) const noexcept {
    return !why_unreadable(peer.iface, peer.iface_length, sizeof(xrc_iface_address)) &&
           read_address<xrc_iface_address>(peer.iface, 0).channel.id == peer_.id;
}

// Joining.

// MPICH and OpenSHMEM create an endpoint to every rank and may use few of them, so only an
// operation joins.
void xrc_ep::start_joining(lock_proof held) noexcept {
    if (join_.current() != join_client::state::idle || gate_.has(gate::ended | gate::peer_gone)) {
        return;
    }
    join_.want();
    try {
        try_to_join(held, false);
    } catch (const std::exception& problem) {
        on_join_error(problem);
    }
    notify(held);
}

void xrc_ep::try_to_join(lock_proof held, bool in_progress) {
    if (join_.current() != join_client::state::wanted || life_.has_ended() ||
        gate_.has(gate::peer_gone)) {
        return;
    }
    if (attached_link() == nullptr) {
        owner().control().links(held).attach(*this, peer_);
    }
    std::optional<control::open> request = connection_->request_for(held, *this, in_progress);
    if (!request) {
        return;
    }
    const reliable_options& options = owner().options();
    request->endpoint = be64(id_);
    request->max_window = be32(options.credit_window != 0 ? options.credit_window : UINT_MAX);
    request->is_last_try = is_last_try() ? 1 : 0;
    request->stopped_old_qp = session_ == session::on_stopped_qp ? 1 : 0;
    owner().control().send(held, *attached_link(), control::kind::open, *request, true);
    join_.on_asked(connection_->generation(held));
    // The peer drains the old target now. Told again, it would drain the new one, which is in use.
    session_ = session::open;
    update_expectation(held);
}

void xrc_ep::on_turn_to_join(lock_proof held) noexcept {
    if (join_.current() == join_client::state::wanted) {
        notify(held);
    }
}

void xrc_ep::on_opened(lock_proof held, const control::opened& reply) {
    const auto outcome = static_cast<control::opened::outcome>(reply.result.host());
    join_.on_outdated_answer(); // unless it turns out to be more
    if (life_.has_ended()) {
        return;
    }
    send_queue* joined = connection_->on_opened(held, *this, reply, join_.generation());
    if (outcome == control::opened::busy) {
        join_.on_shortage();
    } else if (outcome != control::opened::ok && outcome != control::opened::target_gone) {
        fail({UCS_ERR_CONNECTION_RESET,
              "the peer could not accept the connection; its log says why"});
    }
    if (joined == nullptr) {
        return;
    }
    queue_ = joined;
    words_.srqn_bits = be32(reply.small_srqn.host() << engine::ctrl_seg::srqn_shift);
    large_srqn_bits_ = be32(reply.large_srqn.host() << engine::ctrl_seg::srqn_shift);
    words_.immediate =
        immediate::with_count((words_.immediate & immediate::of_kind(immediate::behind_ring)) |
                                  (reply.handle & be32(engine::number_mask)),
                              long_messages_);
    probe_address_ = reply.probe_address.host();
    probe_rkey_ = reply.probe_rkey;
    peer_qpn_ = reply.target_qpn.host();
    join_.on_joined();
    forget_refusal();
    gate_.set(gate::unconnected, false);
    ucs_debug("%s: ep %p has joined QP 0x%x", owner().name(), static_cast<void*>(this),
              joined->qp()->qp_num);
}

// A shortage may pass, so it tries again for as long as it would wait for a silent peer.
bool xrc_ep::is_last_try() const noexcept {
    return join_.is_last_try(watch_period, owner().options().control.peer_timeout);
}

void xrc_ep::on_join_error(const std::exception& problem) noexcept {
    if (is_lack_of_memory(problem) && !is_last_try()) {
        ucs_diag("%s: cannot connect yet: %s", owner().name(), problem.what());
        join_.on_shortage();
    } else {
        fail({UCS_ERR_IO_ERROR, problem.what()});
    }
}

// What its peer says.

void xrc_ep::on_reply(lock_proof held, control::kind kind,
                      std::span<const std::byte> bytes) noexcept {
    const auto take_grant = [&](be64 word) {
        if (const auto grant = credit_grant::unpack(word.host()); !grant.precedes(newest_grant_)) {
            newest_grant_ = grant;
        }
    };
    const auto word = read_wire<control::word>(bytes);
    if (!word) {
        return;
    }
    if (kind == control::kind::grant) {
        take_grant(word->value);
        // If nothing waits for it, it needs no turn in progress.
        if (owner().control().is_in_progress(held) && is_open() && !ring_.owes_note()) {
            allowance_.on_grant(newest_grant_);
            update_expectation(held);
            update_watch();
            return;
        }
    } else if (kind == control::kind::ring_room) {
        replies_.ring_room = word->value.host();
    } else if (kind == control::kind::ring_status) {
        replies_.ring_status = read_wire<control::ring_status>(bytes);
    } else if (const auto reply = read_wire<control::opened>(bytes);
               reply && kind == control::kind::opened && !replies_.opened &&
               join_.current() == join_client::state::asked) {
        replies_.opened = reply;
        if (reply->result.host() == control::opened::ok) {
            take_grant(reply->grant);
        }
    }
    reliable_ep::on_reply(held, kind, bytes);
}

void xrc_ep::read_news(lock_proof held) noexcept {
    const replies heard = std::exchange(replies_, {});
    if (!connection_) {
        return;
    }
    try {
        if (heard.opened) {
            on_opened(held, *heard.opened);
        }
        if (attached_link() == nullptr) {
            connection_->end_turn_of(held, *this);
        }
        try_to_join(held, true);
    } catch (const std::exception& problem) {
        on_join_error(problem);
    }
    allowance_.on_grant(newest_grant_);
    if (heard.ring_status) {
        ring_.on_status(*heard.ring_status);
    }
    if (heard.ring_room) {
        ring_.on_room(*heard.ring_room >> 32, static_cast<uint32_t>(*heard.ring_room));
    }
    polls_for_room_ &= ring_.expects_room();
    if (gate_.has(gate::peer_gone) && needs_peer()) {
        fail_for_lost_peer();
    }
    update_expectation(held);
}

void xrc_ep::send_word(lock_proof held, control::kind kind, uint64_t value) noexcept {
    if (link* peer = attached_link()) {
        owner().control().send(held, *peer, kind, control::word{be64(id_), be64(value)}, true);
    }
}

void xrc_ep::update_expectation(lock_proof held) noexcept {
    expect_transport_reply(held, !gate_.has(gate::ended | gate::peer_gone) &&
                                     (join_.current() == join_client::state::asked ||
                                      allowance_.expects_grant() || polls_for_room_));
}

// Credits.

void xrc_ep::expect_grant() noexcept {
    owner().turns().set_watched(*this, true);
    expect_transport_reply(async_guard(owner().lock()), !gate_.has(gate::ended | gate::peer_gone));
}

be32 xrc_ep::spend_credit_slowly() noexcept {
    if (!knows_srqs()) {
        return be32(0); // address_early_request() spends it
    }
    if (pass_credit_mark()) {
        expect_grant();
    }
    allowance_.spend();
    return be32(0);
}

// A sender that posts and computes does not run progress, so a grant may be waiting unread.
void xrc_ep::look_for_grant(lock_proof held) noexcept {
    channel& links = owner().control().links(held);
    while (newest_grant_.packed() == allowance_.last_grant().packed() && links.poll() > 0) {
    }
    allowance_.on_grant(newest_grant_);
}

void xrc_ep::ask_for_grant(lock_proof held) noexcept {
    if (allowance_.must_ask()) {
        send_word(held, control::kind::want, allowance_.last_grant().packed());
        update_expectation(held);
    }
}

void xrc_ep::on_refusal(wait_reason what) noexcept {
    const async_guard guard(owner().lock());
    if (what == wait_reason::credits) {
        look_for_grant(guard);
        if (!credits_.has_any()) {
            ask_for_grant(guard);
        }
    } else {
        start_joining(guard);
    }
}

void xrc_ep::leave_segment() noexcept {
    ring_.enter_next_segment();
    polls_for_room_ = ring_.expects_room();
    update_expectation(async_guard(owner().lock()));
    owner().turns().set_watched(*this, true);
}

// Word of credits and of room may be lost, so neither is polled for without end.
void xrc_ep::watch() noexcept {
    if (!life_.has_ended()) {
        const async_guard guard(owner().lock());
        polls_for_room_ = false;
        if (allowance_.expects_grant() && !gate_.has(gate::unconnected)) {
            ask_for_grant(guard);
        }
        join_.retry();
        on_turn_to_join(guard);
        update_expectation(guard);
        if (gate_.has(gate::awaits_answer)) {
            look_for_peer(guard);
        }
    }
    reliable_ep::watch();
}

// Replay.

ucs_status_t xrc_ep::admit(wqe_class kind, bool has_record) noexcept {
    constexpr size_t most_waiting_atomics = 8;
    constexpr uint8_t no_queue_yet = gate::unconnected | gate::has_replay;
    const bool may_wait = kind == wqe_class::atomic ? replay_.size() < most_waiting_atomics
                                                    : kind == wqe_class::message && has_record &&
                                                          !knows_srqs() && replay_.size() == 0;
    if (!may_wait || !gate_.has(no_queue_yet)) [[likely]] {
        return reliable_ep::admit(kind, has_record);
    }
    const ucs_status_t status = pass_gate(no_queue_yet);
    if (gate_.has(gate::unconnected) && !life_.has_ended()) {
        note_refusal(wait_reason::connection);
    }
    return status;
}

void xrc_ep::submit(wqe_image& image, tx_op* op) noexcept {
    gate_.set(gate::awaits_answer, false);
    if (gate_.has(gate::unconnected | gate::has_replay)) [[unlikely]] {
        queue_for_replay(&replay::push_back, image.data(), op);
    } else {
        reliable_ep::submit(image, op);
    }
}

void xrc_ep::take_back(const std::byte* wqe, tx_op* op) noexcept {
    queue_for_replay(&replay::take_back, wqe, op);
}

void xrc_ep::queue_for_replay(void (replay::*add)(const std::byte*, tx_op*), const std::byte* wqe,
                              tx_op* op) noexcept {
    if (!life_.has_ended()) {
        try {
            (replay_.*add)(wqe, op);
            owner().turns().set_watched(*this, true);
            return;
        } catch (const std::bad_alloc&) {
            fail({UCS_ERR_NO_MEMORY, "out of memory"});
        }
    }
    if (op != nullptr) {
        life_.abandon(*op);
    }
}

// One that has nothing to send joins the next queue when it has: its peer may be the dead one.
void xrc_ep::on_queue_lost(lock_proof held) noexcept {
    replay_.end_of_returns();
    if (join_.current() == join_client::state::joined) {
        session_ = session::on_stopped_qp;
    }
    gate_.set(gate::unconnected, true);
    queue_ = nullptr;
    join_.on_queue_lost();
    if (gate_.has(gate::has_replay | gate::has_pending)) {
        join_.want();
    }
    notify(held);
}

// An early message is its endpoint's first, so none is counted before it.
void xrc_ep::address_early_request(engine::ctrl_seg& ctrl) noexcept {
    const bool is_message = ctrl.op() == engine::opcode::send_immediate;
    const bool is_large = is_message && long_messages_ > 0;
    ctrl.srqn_flags = ctrl.srqn_flags | (is_large ? large_srqn_bits_ : words_.srqn_bits);
    if (is_message) {
        ctrl.immediate =
            immediate::with_count(ctrl.immediate | words_.immediate | spend_credit(), 0);
    }
}

bool xrc_ep::post_own_wqe(bool may_post) noexcept {
    if (const engine::ctrl_seg front = replay_.front().control();
        may_post && is_early(front) && front.op() == engine::opcode::send_immediate &&
        !credits_.has_any()) {
        note_refusal(wait_reason::credits);
        return false;
    }
    const bool is_moot = gate_.has(gate::peer_gone) && !replay_.front().is_users();
    if (replay_.front().wqe && !may_post && !is_moot) {
        return false;
    }
    replay::request next = replay_.pop_front();
    if (next.wqe && !is_moot) {
        engine::ctrl_seg& ctrl = next.wqe->ctrl();
        if (is_early(ctrl)) {
            address_early_request(ctrl);
        } else {
            owner().counters().requests_replayed.add();
        }
        order_.fence_replay();
        reliable_ep::submit(*next.wqe, next.op);
        order_.fence_replay();
    } else if (next.op != nullptr && queue_ != nullptr && queue_->has_work_of(*this)) {
        queue_->append_flush(*next.op);
    } else if (next.op != nullptr) {
        owner().tx().finish(*next.op, UCS_OK);
    }
    return true;
}

ucs_status_t xrc_ep::flush(unsigned flags, uct_completion_t* completion) noexcept {
    if ((flags & UCT_FLUSH_FLAG_CANCEL) != 0 || !gate_.has(gate::has_replay)) [[likely]] {
        return reliable_ep::flush(flags, completion);
    }
    if (const ucs_status_t status = pass_gate(gate::unconnected | gate::has_replay |
                                              gate::behind_cpu_atomics | gate::peer_gone)) {
        return status;
    }
    if (completion == nullptr) {
        return UCS_INPROGRESS;
    }
    // One record cannot cover two paths that have work.
    tx_op* flush = cpu_atomics_.is_idle() ? new_flush(completion) : nullptr;
    if (flush == nullptr) {
        return UCS_ERR_NO_RESOURCE;
    }
    queue_for_replay(&replay::push_back, nullptr, flush);
    return UCS_INPROGRESS;
}

bool xrc_ep::delays_flush() const noexcept {
    return reliable_ep::delays_flush() ||
           (!gate_.has(gate::ended | gate::peer_gone) && join_.is_joining());
}

// Liveness and the end.

// UCP signals only its wire-up requests. Until the answer comes it neither sends on the endpoint
// nor checks it, so we watch the peer in its place, until it does either again.
void xrc_ep::await_answer() noexcept {
    gate_.set(gate::awaits_answer, true);
    owner().turns().set_watched(*this, true);
    if (gate_.has(gate::peer_gone)) {
        notify(async_guard(owner().lock()));
    }
}

// Its adapter is asked only if a ping has gone unanswered, since that may cost the neighbours a
// replay.
void xrc_ep::look_for_peer(lock_proof held) noexcept {
    start_joining(held);
    if (link* peer = attached_link()) {
        if (peer->in_flight() > 0 && !has_adapter_work()) {
            probe();
        }
        owner().control().links(held).keep_alive(*peer);
    }
    if (queue_ != nullptr) {
        queue_->request_signal(); // or an unsignalled request would seem outstanding for ever
    }
}

bool xrc_ep::needs_peer() const noexcept {
    return replay_.has_users_wqe() || gate_.has(gate::awaits_answer);
}

// The word's key belongs to the peer alone, so the next owner of its SRQ's number does not pass.
void xrc_ep::probe() noexcept {
    post_probe(probe_address_, probe_rkey_, sizeof(uint32_t),
               control::immediate_of(control::kind::probe));
}

// Over the channel, since a request for a dead peer's SRQ would break the neighbours' queue.
ucs_status_t xrc_ep::check() noexcept {
    note_check();
    gate_.set(gate::awaits_answer, false);
    const async_guard guard(owner().lock());
    start_joining(guard);
    if (gate_.has(gate::peer_gone)) {
        fail_for_lost_peer();
    } else if (!life_.has_ended() && attached_link() != nullptr) {
        owner().control().links(guard).check(*this);
    }
    return UCS_OK; // a failure goes to the error handler
}

bool xrc_ep::awaits_peer() const noexcept {
    return join_.is_joining() || cpu_atomics_.awaits_reply(lock_proof::of_handler());
}

// The gate closes here, in whichever thread, because the peer's SRQs are about to go.
void xrc_ep::on_link_lost(const link& gone, link_loss loss, bool lost_data) noexcept {
    reliable_ep::on_link_lost(gone, loss, lost_data);
    gate_.set(gate::peer_gone, true);
}

void xrc_ep::on_request_failed(lock_proof held, const engine::ctrl_seg& request,
                               const failure& cause) noexcept {
    if (!is_housekeeping(request)) {
        fail(cause);
    } else if (request.immediate != control::immediate_of(control::kind::probe)) {
        lose_peer(cause);
    } else if (link* peer = attached_link()) {
        owner().control().links(held).give_up(
            *peer); // neither its software nor its adapter answers
    }
}

void xrc_ep::stop_sending() noexcept {
    replay_.end_of_returns();
    while (replay_.size() > 0) {
        if (tx_op* op = replay_.pop_front().op) {
            life_.abandon(*op);
        }
    }
}

void xrc_ep::disconnect(lock_proof held) noexcept {
    if (!connection_) {
        return;
    }
    if (session_ != session::none) {
        send_word(held, control::kind::close, session_ == session::on_stopped_qp ? 1 : 0);
    }
    queue_ = nullptr;
    join_.leave();
    connection_->remove(held, *this);
    connection_.reset();
}

void xrc_ep::on_device_failure() noexcept {
    reliable_ep::on_device_failure();
    release_user_memory();
}

void xrc_ep::destroy() noexcept {
    end(life_cycle::phase::destroyed, {UCS_ERR_CANCELED, ""});
    release_user_memory();
    reliable_ep::destroy();
}

// Afterwards the adapter touches none of the user's memory on this endpoint's behalf.
void xrc_ep::release_user_memory() noexcept {
    reliable_iface& home = owner();
    const tx_op* last = nullptr;
    if (queue_ != nullptr) {
        queue_->ops().find([&](const tx_op& op) {
            const bool is_zero_copy = op.then == tx_op::role::plain && !op.is_buffer;
            last = op.owner == this && is_zero_copy ? &op : last;
            return false;
        });
    }
    const bool device_failed = home.adapter().events().device_failed();
    if (queue_ == nullptr || (last == nullptr && !device_failed)) {
        return;
    }
    if (!device_failed) {
        // An adapter may take four times its nominal time-out to give up on a silent peer. If that
        // passes with no CQE at all, a receiver lacks buffers, and the neighbours can be replayed.
        using namespace std::chrono_literals;
        const duration time_outs = 4 * home.options().give_up_after;
        const auto awaits = [&] {
            return await_wqe(home.reader(), queue_->ring(), last->index,
                             std::min<duration>(time_outs, 60s) + 100ms);
        };
        home.tx().ring_deferred();
        if (awaits() ||
            (time_outs <= 60s && connection_->stop_stalled(async_guard(home.lock())) && awaits())) {
            return;
        }
    }
    connection_->abandon(
        async_guard(home.lock()),
        {UCS_ERR_IO_ERROR, "its QP, which it shares, stopped completing requests"});
}

} // namespace mlx4
