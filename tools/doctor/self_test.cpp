// SPDX-License-Identifier: BSD-3-Clause
// Runs every operation through the adapter over loopback, and times a round trip.
#include "tools/doctor/checked_messages.h"
#include "tools/doctor/checks.h"
#include "tools/doctor/prober.h"
#include "tools/uct/objects.h"

#include <poll.h>

#include <atomic>
#include <chrono>
#include <cstring>
#include <deque>
#include <stdexcept>

namespace doctor {
namespace {

using namespace std::chrono_literals;
using namespace tools;

constexpr auto patience = 10s;
constexpr size_t short_size = 32;
constexpr uint8_t data_id = rank::am_id + 1;

void expect(bool condition, const std::string& what) {
    if (!condition) {
        throw std::runtime_error(what + " gave a wrong result");
    }
}

// Two interfaces of one port, connected to each other.
struct loopback {
    explicit loopback(const node& home, bool survives_failures = false)
        : local(home), remote(home), near(home, 1, survives_failures),
          far(home, 1, survives_failures) {
        ep = near.connect(far, true);
        const auto keep = [](void* self, void* data, size_t length, unsigned) {
            static_cast<loopback*>(self)->message.assign(static_cast<char*>(data), length);
            return UCS_OK;
        };
        check(uct_iface_set_am_handler(far.iface(), data_id, keep, this, 0), "set a handler");
    }

    void wait_until(const char* what, auto&& done) const {
        for (const auto deadline = clock::now() + patience; !done();) {
            check(near.failure, what);
            if (near.progress() + far.progress() == 0 && clock::now() > deadline) {
                throw std::runtime_error(std::string(what) + " did not complete");
            }
        }
    }

    // Posts once there are resources. The call returns a status, or a length.
    void post(const char* what, auto&& call) const {
        long result = 0;
        wait_until(what, [&] { return (result = call()) != UCS_ERR_NO_RESOURCE; });
        check(result < 0 ? static_cast<ucs_status_t>(result) : UCS_OK, what);
    }

    // The flush behind an unsignalled request is a signalled NOP.
    void run(const char* what, auto&& call) {
        done = {[](uct_completion_t*) {}, 1, UCS_OK};
        post(what, call);
        wait_until(what, [&] { return near.is_flushed(); });
        check(done.status, what);
    }

    // Gives the source fresh contents, so that an operation that does nothing shows.
    void copies(const char* what, region& from, const auto& to, size_t size, auto&& call) {
        std::memset(from.data(), ++fill, size);
        run(what, call);
        wait_until(what, [&] { return std::memcmp(to(), from.data(), size) == 0; });
    }

    region local, remote;
    std::string message = std::string(region::size, '\0');
    uct_completion_t done{};
    rank near, far;
    uct_ep_h ep = nullptr;
    char fill = 0;
};

size_t pack_short(void* to, void* from) {
    std::memcpy(to, from, short_size);
    return short_size;
}

void test_messages(loopback& l) {
    const auto arrived = [&] { return l.message.data(); };
    l.copies("am_short", l.local, arrived, short_size, [&] {
        const uct_iov_t iov = l.local.iov(short_size);
        return uct_ep_am_short_iov(l.ep, data_id, &iov, 1);
    });
    l.copies("am_bcopy", l.local, arrived, short_size,
             [&] { return uct_ep_am_bcopy(l.ep, data_id, pack_short, l.local.data(), 0); });
    l.copies("am_zcopy", l.local, arrived, short_size, [&] {
        const uct_iov_t iov = l.local.iov(short_size);
        return uct_ep_am_zcopy(l.ep, data_id, nullptr, 0, &iov, 1, 0, &l.done);
    });
}

// A zero-copy message never takes an eager ring, so this fills a receive buffer to its end.
void test_long_message(loopback& l, const node& home) {
    std::string sent(l.near.attr.cap.am.max_zcopy, ++l.fill);
    const registration memory(home, sent.data(), sent.size());
    const uct_iov_t iov{sent.data(), sent.size(), memory.handle(), 0, 1};
    l.message.clear();
    l.run("am_zcopy",
          [&] { return uct_ep_am_zcopy(l.ep, data_id, nullptr, 0, &iov, 1, 0, &l.done); });
    l.wait_until("am_zcopy", [&] { return !l.message.empty(); });
    if (l.message != sent) {
        throw std::runtime_error(format("a message of %zu bytes was damaged", iov.length));
    }
}

void test_puts_and_gets(loopback& l) {
    const auto here = [&] { return l.local.data(); };
    const auto there = [&] { return l.remote.data(); };
    const auto unpack = [](void* to, const void* from, size_t size) {
        std::memcpy(to, from, size);
    };
    const uint64_t address = l.remote.address();
    const uct_rkey_t key = l.remote.rkey();
    const uct_iov_t iov = l.local.iov();
    l.copies("put_short", l.local, there, short_size,
             [&] { return uct_ep_put_short(l.ep, here(), short_size, address, key); });
    l.copies("put_bcopy", l.local, there, short_size,
             [&] { return uct_ep_put_bcopy(l.ep, pack_short, here(), address, key); });
    l.copies("put_zcopy", l.local, there, region::size,
             [&] { return uct_ep_put_zcopy(l.ep, &iov, 1, address, key, &l.done); });
    l.copies("get_bcopy", l.remote, here, short_size, [&] {
        return uct_ep_get_bcopy(l.ep, unpack, here(), short_size, address, key, &l.done);
    });
    l.copies("get_zcopy", l.remote, here, region::size,
             [&] { return uct_ep_get_zcopy(l.ep, &iov, 1, address, key, &l.done); });
}

// Tries those of the six fetching atomics that are in `offered`.
template <class T>
void test_atomics(loopback& l, uint64_t offered, auto fetch, auto compare_swap) {
    constexpr T before = static_cast<T>(0x01020304'ffff00ff), operand = 0x0f0f0f0f;
    constexpr std::pair<uct_atomic_op_t, T> outcomes[] = {
        {UCT_ATOMIC_OP_ADD, before + operand}, {UCT_ATOMIC_OP_AND, before & operand},
        {UCT_ATOMIC_OP_OR, before | operand},  {UCT_ATOMIC_OP_XOR, before ^ operand},
        {UCT_ATOMIC_OP_SWAP, operand},         {UCT_ATOMIC_OP_CSWAP, operand}};
    const std::atomic_ref word(*reinterpret_cast<T*>(l.remote.data()));
    const uint64_t address = l.remote.address();
    for (const auto& outcome : outcomes) {
        const uct_atomic_op_t op = outcome.first;
        if (offered & UCS_BIT(op)) {
            T old = 0;
            word = before;
            l.run("an atomic", [&] {
                return op == UCT_ATOMIC_OP_CSWAP
                           ? compare_swap(l.ep, before, operand, address, l.remote.rkey(), &old,
                                          &l.done)
                           : fetch(l.ep, op, operand, &old, address, l.remote.rkey(), &l.done);
            });
            expect(old == before && word == outcome.second,
                   format("%zu-bit atomic %d", 8 * sizeof(T), op));
        }
    }
}

void test_wake_up(loopback& l) {
    pollfd events{.fd = -1, .events = POLLIN, .revents = 0};
    check(uct_iface_event_fd_get(l.far.iface(), &events.fd), "get the event descriptor");
    l.wait_until("arming",
                 [&] { return uct_iface_event_arm(l.far.iface(), UCT_EVENT_RECV) == UCS_OK; });
    check(uct_ep_am_short(l.ep, rank::am_id, 0, nullptr, 0), "am_short");
    expect(poll(&events, 1, patience / 1ms) == 1, "waiting for an event");
    l.wait_until("am_short", [&] { return l.far.received == 1 && l.near.is_flushed(); });
}

void test_operations(const node& home) {
    loopback l(home);
    test_messages(l);
    test_long_message(l, home);
    if (l.near.attr.cap.flags & UCT_IFACE_FLAG_GET_ZCOPY) {
        test_puts_and_gets(l);
    }
    test_atomics<uint64_t>(l, l.near.attr.cap.atomic64.fop_flags, uct_ep_atomic64_fetch,
                           uct_ep_atomic_cswap64);
    test_atomics<uint32_t>(l, l.near.attr.cap.atomic32.fop_flags, uct_ep_atomic32_fetch,
                           uct_ep_atomic_cswap32);
}

struct stream_result {
    bool is_exact = false;
    bool took_ring = true; // unless the stream came to its end without
};

// The sender earns an eager ring with some empty messages, and the stream goes round it.
// Over rc_mlx4, only a message in a ring comes without a receive buffer.
stream_result test_stream(report& found, const node& home) {
    constexpr unsigned empty_ones = 100, count = 2000;
    constexpr const char* what = "a stream of messages";
    constexpr const char* cure = "if UCX_MLX4_EAGER_RINGS=0 cures that, set it for all jobs";
    loopback l(home, true);
    checked_messages sender(l.near.iface(), 0), receiver(l.far.iface(), 1);
    const checked_messages::tally& got = receiver.with(0);
    try {
        for (unsigned i = 0; i < empty_ones + count; ++i) {
            l.post(what, [&] {
                return i < empty_ones ? uct_ep_am_short(l.ep, rank::am_id, 0, nullptr, 0)
                                      : sender.send(1, l.ep);
            });
            l.far.progress();
            l.near.progress();
        }
        l.wait_until(what, [&] { return got.received >= count && l.near.is_flushed(); });
    } catch (const std::runtime_error& failure) {
        found.add(level::problem, home.transport, failure.what(), cure);
        return {};
    }
    if (got.damaged > 0) {
        found.add(level::problem, home.transport,
                  format("%u of a stream of %u messages were damaged", got.damaged, count), cure);
    } else {
        found.add(level::ok, home.transport,
                  format("a stream of %u messages of varied length is exact; %u took an eager ring",
                         count, got.unbuffered));
    }
    return {.is_exact = got.damaged == 0, .took_ring = got.unbuffered > 0};
}

// Returns whether all datagrams arrive.
bool test_loss(report& found, const verbs_port& port) {
    const probe_result probed = probe_loopback(port, true);
    const bool lossless = probed.answered && probed.lost == 0;
    found.add(lossless ? level::ok : level::warning, port.name(),
              probed.answered ? format("%u of %u round trips of a datagram were lost over loopback",
                                       probed.lost, probed.sent)
                              : "datagrams stopped arriving over loopback",
              lossless ? "" : "look for mlx4 in dmesg; --fabric compares this node with others");
    return lossless;
}

// Eight interfaces at once hold every BlueFlame register that a context can lend.
void test_blueflame_registers(const node& home) {
    constexpr int pairs = 4;
    std::deque<loopback> all;
    for (int i = 0; i < pairs; ++i) {
        all.emplace_back(home);
    }
    for (loopback& l : all) {
        test_wake_up(l);
        l.post("am_short", [&] {
            return uct_ep_am_short(l.far.endpoints().front(), rank::am_id, 0, nullptr, 0);
        });
        l.wait_until("am_short", [&] { return l.near.received == 1 && l.far.is_flushed(); });
    }
}

// Whether a masked 32-bit atomic was seen to undo a CPU's store to the word beside it.
bool loses_neighbouring_stores(loopback& l) {
    constexpr int attempts = 2000;
    const std::atomic_ref neighbour(reinterpret_cast<uint32_t*>(l.remote.data())[1]);
    bool lost = false;
    uint32_t stored = neighbour;
    for (int i = 0; i < attempts && !lost; ++i) {
        l.post("an atomic", [&] {
            return uct_ep_atomic32_post(l.ep, UCT_ATOMIC_OP_ADD, 1, l.remote.address(),
                                        l.remote.rkey());
        });
        l.wait_until("an atomic", [&] {
            lost |= neighbour.exchange(stored + 1) != stored;
            ++stored;
            return l.near.is_flushed();
        });
    }
    return lost;
}

double round_trip_microseconds(const node& home) {
    constexpr int warm_up = 200, timed = 1000;
    loopback l(home);
    clock::time_point start;
    for (int trip = 1; trip <= warm_up + timed; ++trip) {
        for (auto [from, to] : {std::pair{&l.near, &l.far}, {&l.far, &l.near}}) {
            uct_ep_h ep = from->endpoints().front();
            l.post("am_short", [ep] { return uct_ep_am_short(ep, rank::am_id, 0, nullptr, 0); });
            l.wait_until("am_short", [to = to, trip] { return to->received == trip; });
        }
        start = trip == warm_up ? clock::now() : start;
    }
    const std::chrono::duration<double, std::micro> elapsed = clock::now() - start;
    l.wait_until("flush", [&] { return l.near.is_flushed() && l.far.is_flushed(); });
    return elapsed.count() / timed;
}

} // namespace

bool allows_loopback(report& found, const std::string& port) {
    const mlx4::port_address self = verbs_port(port).address();
    const char* obstacle = self.why_cannot_reach(self);
    if (obstacle != nullptr) {
        found.add(level::warning, port, format("cannot be tested over loopback: %s", obstacle),
                  "test it against a full member, with --fabric");
    }
    return obstacle == nullptr;
}

bool self_test(report& found, const std::string& port) {
    bool lossless = false;
    stream_result stream;
    found.examine(port, [&] { lossless = test_loss(found, verbs_port(port)); });
    found.examine("rc_mlx4", [&] { stream = test_stream(found, node("rc_mlx4", port)); });
    const bool is_timed = lossless && stream.is_exact; // or it would time resends, or fail
    std::string times;
    for (const std::string transport : {"rc_mlx4", "xrc_mlx4", "ud_mlx4", "rc_verbs", "ud_verbs"}) {
        const bool ours = transport.ends_with("_mlx4");
        found.examine(transport, [&] {
            if (!ours && (!is_timed || find_component("ib") == nullptr)) {
                return;
            }
            const node home(transport, port);
            if (!home.offers_transport()) {
                return;
            }
            if (ours) {
                test_operations(home);
                found.add(level::ok, transport, "every operation is exact over " + port);
            }
            if (is_timed) {
                times += format(" %s %.2f", transport.c_str(), round_trip_microseconds(home));
            }
        });
    }
    if (is_timed) {
        found.add(level::note, port, "loopback round trip, us (meaningless on mlx4sim):" + times);
    }

    found.examine(port, [&] {
        test_blueflame_registers(node("rc_mlx4", port));
        found.add(level::ok, port, "eight interfaces at once post, and wake on an event");

        const node home("rc_mlx4", port, "ATOMIC32", "masked");
        loopback l(home);
        if (l.near.attr.cap.atomic32.op_flags & UCS_BIT(UCT_ATOMIC_OP_ADD)) {
            found.add(level::note, port,
                      loses_neighbouring_stores(l)
                          ? "a masked 32-bit atomic undid a store beside it: keep ATOMIC32=cpu"
                          : "no masked 32-bit atomic was seen to undo a store beside it");
        }
    });
    return stream.took_ring;
}

} // namespace doctor
