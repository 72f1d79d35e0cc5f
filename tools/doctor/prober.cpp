// SPDX-License-Identifier: BSD-3-Clause
// Sends probes over a UD QP, answers them, and matches the answers.
#include "tools/doctor/prober.h"

#include <algorithm>

namespace doctor {
namespace {

using namespace std::chrono_literals;

constexpr uint32_t qkey = 0x0d0c7012;
// A counted probe follows the answer to the one before it, or this wait.
constexpr auto counting_interval = 5ms;
constexpr auto retry_interval = 50ms;

template <class T>
ibv_sge segment_for(T& object, size_t length, const ibv_mr& region) {
    return {reinterpret_cast<uintptr_t>(&object), static_cast<uint32_t>(length), region.lkey};
}

bool poll_one(ibv_cq* cq, ibv_wc& entry) {
    if (ibv_poll_cq(cq, 1, &entry) != 1) {
        return false;
    }
    if (entry.status != IBV_WC_SUCCESS) {
        mlx4::fail(EIO, "a probe failed: %s", ibv_wc_status_str(entry.status));
    }
    return true;
}

} // namespace

prober::prober(const verbs_port& port)
    : port_(port), region_(port.register_memory(buffers_.get(), sizeof(buffers))),
      send_cq_(created(ibv_create_cq(port.context(), send_slots, nullptr, nullptr, 0), "a CQ")),
      receive_cq_(
          created(ibv_create_cq(port.context(), receive_slots, nullptr, nullptr, 0), "a CQ")),
      qp_(engine::create_qp(port.limits(), {.type = IBV_QPT_UD,
                                            .pd = port.pd(),
                                            .send_cq = send_cq_.get(),
                                            .receive_cq = receive_cq_.get(),
                                            .send_depth = send_slots,
                                            .send_segments = 2,
                                            .receive_depth = receive_slots,
                                            .receive_segments = 2})) {
    port.bind(qp_.get(), qkey);
    for (unsigned slot = 0; slot < receive_slots; ++slot) {
        post_receive(slot);
    }
    engine::make_ready(qp_.get());
}

void prober::add_peer(uint32_t self, uint32_t peer, const mlx4::port_address& address, uint32_t qpn,
                      const greeting& words) {
    ibv_ah_attr path = port_.path_to(address);
    peers_[peer] = {.path = engine::ah_ptr(created(ibv_create_ah(port_.pd(), &path), "a path")),
                    .qpn = qpn,
                    .mtu = mlx4::mtu_bytes(std::min(address.mtu, port_.address().mtu)),
                    .probe = {mlx4::be32(self), mlx4::be16(0), phase::opening, false, words}};
}

bool prober::progress(const greeting_handler& greeted) {
    bool heard = false;
    for (ibv_wc entry{}; can_send() && poll_one(receive_cq_.get(), entry); heard = true) {
        packet content = buffers_->incoming[entry.wr_id].content;
        post_receive(entry.wr_id);
        const auto from = peers_.find(content.sender.host());
        if (from == peers_.end() || from->second.qpn != entry.src_qp) {
            continue;
        }
        if (content.is_answer) {
            note_answer(from->second, content);
        } else {
            greeted(from->first, content.words);
            content.sender = from->second.probe.sender;
            content.is_answer = true;
            send(from->second, content);
        }
    }
    for (auto& [number, peer] : peers_) {
        probe_if_due(peer);
    }
    return heard;
}

bool prober::is_done(uint32_t peer, clock::duration patience) const {
    const peer_state& state = peers_.at(peer);
    const clock::duration silence = clock::now() - state.heard;
    // The last answer may have overtaken one that was counted.
    return state.stage == phase::done ? state.answered.all() || silence > retry_interval
                                      : silence > patience;
}

probe_result prober::result(uint32_t peer) const {
    const peer_state& state = peers_.at(peer);
    if (state.stage != phase::done) {
        return {};
    }
    std::vector<clock::duration> times = state.round_trips;
    std::ranges::sort(times);
    return {.answered = true,
            .sent = probes,
            .lost = probes - static_cast<unsigned>(state.answered.count()),
            .microseconds = times.empty() ? 0 : times[times.size() / 2] / 1ns / 1e3};
}

bool prober::can_send() {
    for (ibv_wc entry{}; poll_one(send_cq_.get(), entry);) {
        ++completed_;
    }
    return posted_ - completed_ < send_slots;
}

void prober::send(const peer_state& to, const packet& content) {
    packet& slot = buffers_->outgoing[posted_++ % send_slots] = content;
    ibv_sge parts[] = {segment_for(slot, sizeof(slot), *region_),
                       segment_for(buffers_->padding[0], to.mtu - sizeof(slot), *region_)};
    ibv_send_wr request{}, *refused = nullptr;
    request.opcode = IBV_WR_SEND;
    request.send_flags = IBV_SEND_SIGNALED;
    request.sg_list = parts;
    request.num_sge = std::size(parts);
    request.wr.ud = {to.path.get(), to.qpn, qkey};
    if (const int err = ibv_post_send(qp_.get(), &request, &refused)) {
        mlx4::fail_to("send a probe", err);
    }
}

void prober::post_receive(uint64_t slot) {
    auto& buffer = buffers_->incoming[slot];
    ibv_sge parts[] = {segment_for(buffer, sizeof(buffer), *region_),
                       segment_for(buffers_->padding[1], sizeof(buffers_->padding[1]), *region_)};
    ibv_recv_wr request{slot, nullptr, parts, std::size(parts)}, *refused = nullptr;
    if (const int err = ibv_post_recv(qp_.get(), &request, &refused)) {
        mlx4::fail_to("post a buffer for probes", err);
    }
}

void prober::probe_if_due(peer_state& peer) {
    const clock::time_point now = clock::now();
    if (peer.stage == phase::done || now < peer.next_probe || !can_send()) {
        return;
    }
    if (peer.stage == phase::counting && peer.sent_at.size() == probes) {
        peer.stage = phase::closing;
    }
    peer.probe.stage = peer.stage;
    peer.probe.number = mlx4::be16(peer.sent_at.size());
    peer.next_probe = now + (peer.stage == phase::counting ? counting_interval : retry_interval);
    if (peer.stage == phase::counting) {
        peer.sent_at.push_back(now);
    }
    send(peer, peer.probe);
}

void prober::note_answer(peer_state& peer, const packet& answer) {
    peer.heard = clock::now();
    const size_t number = answer.number.host();
    if (answer.stage == phase::counting) {
        if (number < peer.sent_at.size() && !peer.answered[number]) {
            peer.answered.set(number);
            peer.round_trips.push_back(peer.heard - peer.sent_at[number]);
            peer.next_probe = number + 1 == peer.sent_at.size() ? peer.heard : peer.next_probe;
        }
    } else if (answer.stage == peer.stage) {
        peer.stage = peer.stage == phase::opening ? phase::counting : phase::done;
        peer.next_probe = peer.heard;
    }
}

probe_result probe_loopback(const verbs_port& port, bool count_loss) {
    constexpr auto patience = 3s;
    prober alone(port);
    alone.add_peer(0, 0, port.address(), alone.qpn());
    while (!alone.is_done(0, patience)) {
        alone.progress();
        if (!count_loss && alone.has_answered(0)) {
            return {.answered = true};
        }
    }
    return alone.result(0);
}

} // namespace doctor
