// SPDX-License-Identifier: BSD-3-Clause
// Each row makes one UCT call, or a few, inside the meter. The adapter works outside it.
#include "bench/rows.h"

#include "bench/adapter.h"

#include <algorithm>
#include <cstring>
#include <stdexcept>
#include <thread>

namespace bench {
namespace {

constexpr uint64_t header = 0x1122334455667788;
constexpr char payload[180] = "payload";

template <unsigned length>
ucs_status_t am_short(uct_ep_h ep) {
    return uct_ep_am_short(ep, rank::am_id, header, payload, length);
}

template <size_t length>
ucs_status_t am_bcopy(uct_ep_h ep) {
    const auto pack = [](void* buffer, void*) {
        std::memcpy(buffer, payload, length);
        return length;
    };
    const ssize_t packed = uct_ep_am_bcopy(ep, rank::am_id, pack, nullptr, 0);
    return packed >= 0 ? UCS_OK : static_cast<ucs_status_t>(packed);
}

// Posts until the transport accepts. A refused attempt is charged too.
template <class Post>
ucs_status_t post(rig& r, meter& m, Post call, uct_ep_h ep = nullptr) {
    ep = ep != nullptr ? ep : r.next_endpoint();
    for (;; r.settle()) {
        ucs_status_t status = UCS_OK;
        m.measure([&] { status = call(ep); });
        if (status != UCS_ERR_NO_RESOURCE) {
            check(status, "post");
            return status;
        }
    }
}

// Returns how many of `count` short messages were accepted.
[[gnu::always_inline]] inline int post_burst(uct_ep_h ep, int count) {
    int posted = 0;
    while (posted < count && am_short<8>(ep) == UCS_OK) {
        ++posted;
    }
    return posted;
}

int measure_burst(rig& r, meter& m, int count) {
    int posted = 0;
    m.measure([&, ep = r.next_endpoint()] { posted = post_burst(ep, count); });
    return posted;
}

void finish(rig& r, meter& m, int operations) {
    m.operations += operations;
    r.settle();
}

template <ucs_status_t (*send)(uct_ep_h)>
void lone_message(rig& r, meter& m) {
    post(r, m, [](uct_ep_h ep) { return send(ep); });
    finish(r, m, 1);
}

// As UCP would send it: short if it can be, and else packed.
void lone_180_bytes(rig& r, meter& m) {
    if (r.sender.attr.cap.am.max_short >= sizeof(payload)) {
        lone_message<am_short<sizeof(payload) - sizeof(header)>>(r, m);
    } else {
        lone_message<am_bcopy<sizeof(payload)>>(r, m);
    }
}

// With many endpoints a step of the adapter is slow, so those rows share one among many messages.
constexpr int scattered = 128;

template <bool all_busy>
void scattered_messages(rig& r, meter& m) {
    for (int i = 0; i < scattered; ++i) {
        post(
            r, m, [](uct_ep_h ep) { return am_short<8>(ep); },
            all_busy ? nullptr : r.first_endpoint());
    }
    finish(r, m, scattered);
}

template <int count>
void put_short(rig& r, meter& m) {
    for (int i = 0; i < count; ++i) {
        post(r, m, [address = r.remote.address(), rkey = r.remote.rkey()](uct_ep_h ep) {
            return uct_ep_put_short(ep, payload, sizeof(uint64_t), address, rkey);
        });
    }
    finish(r, m, count);
}

// The post, and the progress calls until its completion has been called.
template <class Post>
void with_completion(rig& r, meter& m, Post call) {
    uct_completion_t done{[](uct_completion_t*) {}, 1, UCS_OK};
    if (post(r, m, [&](uct_ep_h ep) { return call(ep, &done); }) == UCS_INPROGRESS) {
        while (done.count > 0) {
            step_adapter();
            m.measure([worker = r.sender.worker()] { uct_worker_progress(worker); });
        }
    }
    check(done.status, "complete");
    finish(r, m, 1);
}

template <auto transfer>
void zero_copy(rig& r, meter& m) {
    with_completion(r, m, [&r, iov = r.local.iov()](uct_ep_h ep, uct_completion_t* done) {
        return transfer(ep, &iov, 1, r.remote.address(), r.remote.rkey(), done);
    });
}

void fetch_add(rig& r, meter& m) {
    uint64_t old = 0;
    with_completion(r, m, [&](uct_ep_h ep, uct_completion_t* done) {
        return uct_ep_atomic64_fetch(ep, UCT_ATOMIC_OP_ADD, 1, &old, r.remote.address(),
                                     r.remote.rkey(), done);
    });
}

void idle_progress(rig& r, meter& m) {
    m.measure([worker = r.receiver.worker()] { uct_worker_progress(worker); });
    ++m.operations;
}

// Makes every endpoint busy, so that the receiver polls at least `rings` eager rings.
template <int rings>
void earn_rings(rig& r) {
    const auto arrives_in_ring = [&](uct_ep_h ep) {
        const int64_t before = mlx4sim_counter("receive_wqe_reads", MLX4SIM_ALL);
        const int posted = post_burst(ep, 1);
        r.settle();
        return posted == 1 && mlx4sim_counter("receive_wqe_reads", MLX4SIM_ALL) == before;
    };
    // A datagram that a timer sends takes a receive WQE too, and so can hide a ring for one round.
    // Nothing can feign one, so the best of the last rounds counts.
    constexpr int rounds = 128, judged_rounds = 16;
    int found = 0;
    for (int round = 0; round < rounds; ++round) {
        int in_rings = 0;
        for (size_t i = 0; i < r.endpoints(); ++i) {
            in_rings += arrives_in_ring(r.next_endpoint()) ? 1 : 0;
        }
        if (round >= rounds - judged_rounds) {
            found = std::max(found, in_rings);
        }
        std::this_thread::sleep_for(std::chrono::microseconds(500));
    }
    if (found < rings && r.here.transport.ends_with("rc_mlx4")) {
        throw std::runtime_error("only " + std::to_string(found) + " endpoints got an eager ring");
    }
}

// XRC's first senders get deep windows, and the last ones their share only once those are spent.
void spend_first_windows(rig& r) {
    constexpr size_t first_senders = 40;
    for (size_t i = 0; i < r.endpoints(); ++i) {
        uct_ep_h ep = r.next_endpoint();
        for (int burst = 0; burst < 2 && i < first_senders; ++burst) {
            post_burst(ep, 144);
            r.settle();
        }
    }
}

// `count` messages from each of the next `senders` endpoints, or from the first one.
template <int count, int senders = 1>
void receive(rig& r, meter& m) {
    int posted = 0;
    for (int i = 0; i < senders; ++i) {
        posted += post_burst(senders > 1 ? r.next_endpoint() : r.first_endpoint(), count);
    }
    for (const long goal = r.receiver.received + posted; r.receiver.received < goal;) {
        step_adapter();
        m.measure([worker = r.receiver.worker()] { uct_worker_progress(worker); });
    }
    finish(r, m, posted);
}

void posts_in_a_row(rig& r, meter& m) {
    finish(r, m, measure_burst(r, m, 32));
}

// The receiver runs before the sender reaps, so that its credits are part of what is reaped.
void reap(rig& r, meter& m) {
    while (step_adapter() + r.receiver.progress() > 0 || step_adapter() > 0) {
    }
    m.measure([worker = r.sender.worker()] {
        while (uct_worker_progress(worker) > 0) {
        }
    });
}

void send_and_reap(rig& r, meter& m) {
    const int posted = measure_burst(r, m, 64);
    reap(r, m);
    finish(r, m, posted);
}

void send_and_reap_scattered(rig& r, meter& m) {
    for (int i = 0; i < scattered; ++i) {
        post(r, m, [](uct_ep_h ep) { return am_short<8>(ep); });
    }
    reap(r, m);
    finish(r, m, scattered);
}

// Multiples of every queue length and batch size, so that rare paths get their true share.
constexpr int singles = 1024;
constexpr int bursts = 64;
constexpr int many = many_endpoints;
// From each sender, one period of its signalled sends, and four renewals of its XRC credits.
constexpr int laps = 40 * many / scattered;
constexpr int most_rings = 12;
constexpr uint64_t messages = UCT_IFACE_FLAG_AM_SHORT;

constexpr row rows[] = {
    {"nothing", [](rig&, meter& m) { measure_nothing(m); }, singles},
    {"am_short_8", lone_message<am_short<8>>, singles},
    {"am_short_24", lone_message<am_short<24>>, singles},
    {"am_short_64", lone_message<am_short<64>>, singles},
    {"am_bcopy_8", lone_message<am_bcopy<8>>, singles},
    {"message_180", lone_180_bytes, singles},
    {"put_short_8", put_short<1>, singles, UCT_IFACE_FLAG_GET_ZCOPY | UCT_IFACE_FLAG_PUT_SHORT},
    {"put_zcopy", zero_copy<uct_ep_put_zcopy>, singles, UCT_IFACE_FLAG_PUT_ZCOPY},
    {"get_zcopy", zero_copy<uct_ep_get_zcopy>, singles, UCT_IFACE_FLAG_GET_ZCOPY},
    {"fetch_add_64", fetch_add, singles, UCT_IFACE_FLAG_ATOMIC_DEVICE},
    {"idle_progress", idle_progress, singles},
    {"idle_progress_1_ring", idle_progress, singles, messages, 1, true, earn_rings<1>},
    {"idle_progress_most_rings", idle_progress, singles, messages, most_rings, true,
     earn_rings<most_rings>},
    {"receive_1", receive<1>, singles},
    {"receive_16", receive<16>, bursts},
    {"post_32", posts_in_a_row, bursts},
    {"send_and_reap_64", send_and_reap, bursts},
    {"am_short_8_no_ring", scattered_messages<false>, bursts, messages, 1, false},
    {"receive_16_no_ring", receive<16>, bursts, messages, 1, false},
    {"idle_progress_many", idle_progress, singles, messages, many},
    {"am_short_8_among_idle", scattered_messages<false>, bursts, messages, many},
    {"receive_16_among_idle", receive<16>, bursts, messages, many},
    {"put_short_8_many", put_short<scattered>, laps / 8, UCT_IFACE_FLAG_GET_ZCOPY, many},
    {"am_short_8_many", scattered_messages<true>, laps, messages, many, true, spend_first_windows},
    {"receive_16_many", receive<1, scattered>, laps, messages, many, true, spend_first_windows},
    {"send_and_reap_many", send_and_reap_scattered, laps, messages, many, true,
     spend_first_windows},
};

} // namespace

std::span<const row> all_rows() {
    return rows;
}

} // namespace bench
