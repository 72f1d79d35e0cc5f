// SPDX-License-Identifier: BSD-3-Clause
// Measures reachability, loss and round trips with bare datagrams, which nothing resends.
#pragma once

#include "tools/doctor/verbs_port.h"

#include <bitset>
#include <chrono>
#include <map>

namespace doctor {

using clock = std::chrono::steady_clock;

struct probe_result {
    bool answered = false; // from the first probe to the last; if not, the rest is void
    unsigned sent = 0;
    unsigned lost = 0;       // probes or their answers
    double microseconds = 0; // the median round trip
};

// Probes its peers, and answers theirs. A probe counts as lost only once a later one has been
// answered, so a peer that is slow, or starts late, shows no loss.
class prober {
public:
    static constexpr unsigned probes = 200;
    // Bytes that each probe carries to the peer's user.
    using greeting = std::array<char, 128>;
    using greeting_handler = std::function<void(uint32_t peer, const greeting&)>;

    explicit prober(const verbs_port& port);

    uint32_t qpn() const { return qp_->qp_num; }

    // Probers know each other by numbers of the caller's choosing; `self` is this one's.
    void add_peer(uint32_t self, uint32_t peer, const mlx4::port_address& address, uint32_t qpn,
                  const greeting& words = {});

    // Returns whether a packet came. `greeted` is called for each probe, before it is answered.
    bool progress(const greeting_handler& greeted = [](uint32_t, const greeting&) {});

    bool has_answered(uint32_t peer) const { return peers_.at(peer).stage != phase::opening; }
    // Whether the peer has been measured, or has been silent for longer than `patience`.
    bool is_done(uint32_t peer, clock::duration patience) const;
    probe_result result(uint32_t peer) const;

private:
    // The first and the last exchange are repeated until they succeed, and are not counted.
    enum class phase : uint8_t { opening, counting, closing, done };

    struct packet {
        mlx4::be32 sender;
        mlx4::be16 number;
        phase stage;
        uint8_t is_answer;
        greeting words;
    };

    struct peer_state {
        engine::ah_ptr path;
        uint32_t qpn = 0;
        unsigned mtu = 0;
        packet probe{};
        phase stage = phase::opening;
        clock::time_point heard = clock::now();
        clock::time_point next_probe{};
        std::vector<clock::time_point> sent_at{};
        std::bitset<probes> answered{};
        std::vector<clock::duration> round_trips{};
    };

    static constexpr unsigned send_slots = 64;
    // More than all peers together can have under way, so that no packet is dropped here.
    static constexpr unsigned receive_slots = 4096;

    struct buffers {
        packet outgoing[send_slots];
        struct {
            ibv_grh route;
            packet content;
        } incoming[receive_slots];
        char padding[2][4096]; // that fills packets to the MTU: its source, and its sink
    };

    bool can_send();
    void send(const peer_state& to, const packet& content);
    void post_receive(uint64_t slot);
    void probe_if_due(peer_state& peer);
    static void note_answer(peer_state& peer, const packet& answer);

    const verbs_port& port_;
    std::unique_ptr<buffers> buffers_ = std::make_unique<buffers>();
    engine::mr_ptr region_;
    std::map<uint32_t, peer_state> peers_;
    engine::cq_ptr send_cq_, receive_cq_;
    engine::qp_ptr qp_;
    uint64_t posted_ = 0, completed_ = 0;
};

// Probes the port from itself. With `count_loss` false it stops at the first answer.
probe_result probe_loopback(const verbs_port& port, bool count_loss);

} // namespace doctor
