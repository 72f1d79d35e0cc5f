// SPDX-License-Identifier: BSD-3-Clause
// traffic TRANSPORT COUNT STEP...: sends from node 0 to node 1 of the emulator, and prints as JSON
// what the adapters counted meanwhile. A step is an operation, to be done COUNT times, or an event.
#include "sim/mlx4sim.h"
#include "tools/uct/objects.h"

#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <cstring>
#include <functional>
#include <iostream>
#include <map>
#include <thread>

namespace {

using namespace tools;

constexpr uint8_t id = rank::am_id;
constexpr size_t small = 24, large = 1000;

size_t pack(void* to, void* from) {
    std::memcpy(to, from, large);
    return large;
}

void describe(void*, uct_am_trace_type_t type, uint8_t, const void* data, size_t length, char* text,
              size_t room) {
    const auto* bytes = static_cast<const char*>(data);
    std::snprintf(text, room, "%s %c..%c", type == UCT_AM_TRACE_TYPE_SEND ? "out" : "in", bytes[0],
                  bytes[length - 1]);
}

node node_on(int number, const char* transport) {
    mlx4sim_set_node(number);
    return {transport, "mlx4_0:1"};
}

struct waiting_send : uct_pending_req_t {
    std::function<long()> call;
    bool done = false;
};

class traffic {
public:
    explicit traffic(const char* transport)
        : near_(node_on(0, transport)), far_(node_on(1, transport)), local_(near_), remote_(far_),
          sender_(near_, 1, true), receiver_(far_, 1, true),
          ep_(sender_.connect(receiver_, false)) {
        std::memset(local_.data(), 'p', region::size);
        uct_iface_set_am_tracer(sender_.iface(), describe, nullptr);
        uct_iface_set_am_tracer(receiver_.iface(), describe, nullptr);
    }

    void run(const std::string& step, int count) {
        if (const auto known = operations_.find(step); known != operations_.end()) {
            for (int i = 0; i < count; ++i) {
                post(known->second);
            }
            expected_ += step.starts_with("am_") ? count : 0;
            wait_until([&] { return sender_.is_flushed() && receiver_.received == expected_; });
        } else {
            events_.at(step)();
        }
    }

    long waits = 0;

private:
    void wait_until(auto&& done) const {
        while (!done()) {
            sender_.progress();
            receiver_.progress();
        }
    }

    void idle() const {
        const auto end = std::chrono::steady_clock::now() + std::chrono::milliseconds(300);
        wait_until([end] { return std::chrono::steady_clock::now() > end; });
    }

    // As UCP does it: what is refused goes to the pending queue.
    void post(const std::function<long()>& call) {
        waiting_send request{{}, call};
        request.func = [](uct_pending_req_t* self) {
            auto& send = *static_cast<waiting_send*>(self);
            send.done = send.call() != UCS_ERR_NO_RESOURCE;
            return send.done ? UCS_OK : UCS_ERR_NO_RESOURCE;
        };
        while (request.func(&request) != UCS_OK) {
            if (uct_ep_pending_add(ep_, &request, 0) == UCS_OK) {
                ++waits;
                return wait_until([&] { return request.done; });
            }
        }
        if (keeps_up_) {
            sender_.progress();
            receiver_.progress();
        }
    }

    // A 32-bit atomic runs on the target's CPU, so a put has to wait for it.
    long atomic_or_put() {
        const long status = operations_.at(turn_ % 2 == 0 ? "add32" : "put_short")();
        turn_ += status >= 0 ? 1 : 0;
        return status;
    }

    // Long messages for a receiver that computes meanwhile.
    void flood() {
        for (int i = 0; i < 20 && operations_.at("am_zcopy")() >= 0; ++i) {
            ++expected_;
        }
        std::this_thread::sleep_for(std::chrono::milliseconds(400));
        wait_until([&] { return receiver_.received == expected_; });
    }

    // Messages for a receiver that computes: only its asynchronous thread answers, and late.
    void send_to_computing_receiver() {
        for (int i = 0; i < 30; ++i, ++expected_) {
            wait_until([&] { return operations_.at("am_short")() >= 0; });
            while (!sender_.is_flushed()) {
                sender_.progress();
            }
        }
    }

    // The endpoint shares its XRC QP with ours, and its failure flushes what we post next.
    void fail_a_neighbour() {
        uct_ep_h neighbour = sender_.connect(receiver_, false);
        wait_until([&] {
            return uct_ep_put_short(neighbour, local_.data(), small, 0, key_) !=
                   UCS_ERR_NO_RESOURCE;
        });
        keeps_up_ = false;
    }

    node near_, far_;
    region local_, remote_;
    rank sender_, receiver_;
    uct_ep_h ep_;
    int turn_ = 0;
    long expected_ = 0;
    bool keeps_up_ = true;
    uint64_t fetched_ = 0;
    uct_completion_t done_{[](uct_completion_t*) {}, INT32_MAX, UCS_OK};
    const uct_iov_t small_iov_ = local_.iov(small), large_iov_ = local_.iov(large);
    const uint64_t address_ = remote_.address();
    const uct_rkey_t key_ = remote_.rkey();

    // clang-format off
    const std::map<std::string, std::function<long()>> operations_{
        {"am_short", [this] { return uct_ep_am_short(ep_, id, 'h', local_.data(), small); }},
        {"am_short_iov", [this] { return uct_ep_am_short_iov(ep_, id, &small_iov_, 1); }},
        {"am_bcopy", [this] { return uct_ep_am_bcopy(ep_, id, pack, local_.data(), 0); }},
        {"am_zcopy", [this] { return uct_ep_am_zcopy(ep_, id, "head", 4, &large_iov_, 1, 0, &done_); }},
        {"put_short", [this] { return uct_ep_put_short(ep_, local_.data(), small, address_, key_); }},
        {"put_bcopy", [this] { return uct_ep_put_bcopy(ep_, pack, local_.data(), address_, key_); }},
        {"put_zcopy", [this] { return uct_ep_put_zcopy(ep_, &large_iov_, 1, address_, key_, &done_); }},
        {"get_bcopy", [this] { return uct_ep_get_bcopy(ep_, [](void*, const void*, size_t) {}, nullptr, large, address_, key_, &done_); }},
        {"get_zcopy", [this] { return uct_ep_get_zcopy(ep_, &large_iov_, 1, address_, key_, &done_); }},
        {"add", [this] { return uct_ep_atomic64_post(ep_, UCT_ATOMIC_OP_ADD, 1, address_, key_); }},
        {"swap", [this] { return uct_ep_atomic64_fetch(ep_, UCT_ATOMIC_OP_SWAP, 1, &fetched_, address_, key_, &done_); }},
        {"cswap", [this] { return uct_ep_atomic_cswap64(ep_, 0, 1, address_, key_, &fetched_, &done_); }},
        {"add32", [this] { return uct_ep_atomic32_post(ep_, UCT_ATOMIC_OP_ADD, 1, address_, key_); }},
        {"add32_or_put", [this] { return atomic_or_put(); }}};
    // clang-format on

    const std::map<std::string, std::function<void()>> events_{
        {"burst", [this] { keeps_up_ = false; }},
        {"pause", [this] { idle(); }},
        {"flood", [this] { flood(); }},
        {"compute", [this] { send_to_computing_receiver(); }},
        {"await_line", [] { std::cin.ignore(INT32_MAX, '\n'); }},
        {"lose", [] { mlx4sim_set("node0.ud_loss=0.1"); }},
        {"fail_a_neighbour", [this] { fail_a_neighbour(); }},
        {"outage",
         [this] {
             mlx4sim_inject("port-down node=0");
             idle();
             mlx4sim_inject("port-up node=0");
             idle();
         }},
        {"refuse",
         [this] {
             alignas(4096) static char unregistered[4096];
             uct_mem_h memh = nullptr;
             mlx4sim_inject("fail-command command=reg_mr");
             uct_md_mem_reg(near_.md.get(), unregistered, sizeof unregistered,
                            UCT_MD_MEM_ACCESS_ALL | UCT_MD_MEM_FLAG_HIDE_ERRORS, &memh);
         }},
        {"cut",
         [this] {
             mlx4sim_inject("cut node=1");
             post(operations_.at("am_short"));
             wait_until([&] { return sender_.is_flushed(), sender_.failure != UCS_OK; });
         }},
        {"fork",
         [] {
             if (fork() == 0) {
                 std::exit(0);
             }
             wait(nullptr);
         }},
        {"abort", [] { std::abort(); }},
        {"_exit", [] { _exit(0); }},
        {"_exit_after_closing", [] { std::atexit([] { _exit(0); }); }},
        {"exit", [] { std::exit(0); }}};
};

std::map<std::string, int64_t> adapter_counters() {
    std::map<std::string, int64_t> all;
    for (const std::string name :
         {"rc_wqes", "xrc_wqes", "ud_wqes", "atomics", "sent_bytes", "received_bytes",
          "receive_wqe_reads", "ud_dropped", "error_cqes", "timeouts"}) {
        all["near_" + name] = mlx4sim_counter(name.c_str(), 0);
        all["far_" + name] = mlx4sim_counter(name.c_str(), 1);
    }
    return all;
}

} // namespace

int main(int argc, char** argv) try {
    traffic test(argv[1]);
    const auto before = adapter_counters();
    for (int i = 3; i < argc; ++i) {
        test.run(argv[i], std::stoi(argv[2]));
    }
    std::printf(R"({"waits": %ld, "qps": %ld)", test.waits, mlx4sim_counter("qps", MLX4SIM_ALL));
    for (const auto& [name, count] : adapter_counters()) {
        std::printf(R"(, "%s": %ld)", name.c_str(), count - before.at(name));
    }
    std::puts("}");
    return 0;
} catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
