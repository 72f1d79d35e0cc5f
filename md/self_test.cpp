// SPDX-License-Identifier: BSD-3-Clause
// The loopback self-test.
#include "md/self_test.h"

#include "engine/error.h"
#include "engine/hidden.h"
#include "engine/request_poster.h"

#include <chrono>
#include <map>
#include <thread>

namespace mlx4 {
namespace {

using namespace std::chrono_literals;
using engine::opcode;

// An RC QP that is connected to itself.
class loopback {
public:
    loopback(device& adapter, const port& through)
        : device_(adapter),
          memory_(adapter.register_memory(words_.get(), sizeof *words_,
                                          IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_ATOMIC)),
          cq_(adapter.create_cq(1, nullptr)), reader_(cq_),
          qp_(adapter.create_qp({.send_cq = cq_.get(),
                                 .receive_cq = cq_.get(),
                                 .send_depth = 1,
                                 .send_segments = 3,
                                 .receive_depth = 1})) {
        engine::bind_to_port(qp_.get(), through.number(), through.pkey_index());
        engine::connect(qp_.get(), {.path = through.path_to(through.address_on_path(0)),
                                    .mtu = through.connected_mtu(through.address()),
                                    .remote_qpn = qp_->qp_num,
                                    .timeout = engine::encode_timeout(0.05)});
        poster_.emplace(qp_.get(), true, &blueflame_);
    }

    ~loopback() { device_.give_back(blueflame_); }
    loopback(const loopback&) = delete;
    loopback& operator=(const loopback&) = delete;

    bool nop_completes() { return run({.op = opcode::nop}); }

    bool blueflame_fails() {
        blueflame_ = device_.borrow_blueflame();
        const bool failed = blueflame_ && !nop_completes();
        device_.give_back(blueflame_);
        if (failed) {
            poster_->ring().ring_doorbell();
            wait();
        }
        return failed;
    }

    // Whether the atomic turns `before` into `after`, and returns `before`.
    bool computes(engine::send_request request, uint64_t before, uint64_t after) {
        *words_ = {.target = before, .result = ~before};
        const ibv_sge result{reinterpret_cast<uintptr_t>(&words_->result), sizeof(uint64_t),
                             memory_.key.host()};
        request.data = {&result, 1};
        request.remote_address = reinterpret_cast<uintptr_t>(&words_->target);
        request.rkey = memory_.key.host();
        return run(request) && words_->result == before && words_->target == after;
    }

private:
    struct words {
        uint64_t target;
        uint64_t result;
    };

    bool run(const engine::send_request& request) {
        return poster_->post({&request, 1}).posted == 1 && wait();
    }

    bool wait() {
        // Counted in naps rather than by the clock, so that a suspended process does not fail.
        constexpr unsigned naps = 20000;
        for (unsigned nap = 0; nap < naps; ++nap) {
            if (reader_.ready()) {
                const engine::cqe entry = reader_.take();
                reader_.publish();
                poster_->complete(entry);
                return !entry.is_error();
            }
            std::this_thread::sleep_for(100us);
        }
        return false;
    }

    device& device_;
    std::unique_ptr<words> words_ = std::make_unique<words>();
    registration memory_;
    engine::completion_queue cq_;
    engine::cq_reader reader_;
    engine::qp_ptr qp_;
    engine::blueflame blueflame_;
    std::optional<engine::request_poster> poster_;
};

bool can_loop_back(const port& through) noexcept {
    return through.address().why_cannot_reach(through.address()) == nullptr;
}

} // namespace

self_test_result run_self_test(device& adapter, const port& through) {
    constexpr uint64_t word = 0x01020304'ffffffff;
    loopback qp(adapter, through);
    if (!qp.nop_completes()) {
        fail(EIO, "%s did not complete a NOP; see the kernel's log", through.name().c_str());
    }
    self_test_result result;
    result.blueflame_failed = qp.blueflame_fails();
    const bool has_atomics = adapter.limits().atomic_cap != IBV_ATOMIC_NONE;
    if (!can_loop_back(through)) {
        // A limited member of a partition cannot talk even to itself. If it withdrew its atomics,
        // its peers' would run in the adapter and its own on the CPU, and they would race.
        result.atomics = result.masked_atomics = has_atomics;
        return result;
    }
    result.atomics =
        has_atomics && qp.computes({.op = opcode::fetch_add, .swap_add = 2}, word, word + 2) &&
        qp.computes({.op = opcode::compare_swap, .swap_add = 7, .compare = word}, word, 7);
    // Last, because an adapter that lacks them fails the QP.
    result.masked_atomics =
        result.atomics &&
        qp.computes({.op = opcode::masked_fetch_add, .swap_add = 2, .compare = 1U << 31}, word,
                    0x01020304'00000001) &&
        qp.computes({.op = opcode::masked_compare_swap,
                     .swap_add = 0xaaaaaaaa'aaaaaaaa,
                     .compare = 0xff,
                     .swap_mask = 0x00ff0000'00000000,
                     .compare_mask = 0xff},
                    word, 0x01aa0304'ffffffff);
    return result;
}

self_test_result tested_capabilities(device& adapter, const port& through) {
    static std::mutex lock;
    static std::map<std::tuple<uint64_t, bool, bool>, self_test_result> results;
    const std::tuple key(adapter.limits().node_guid, adapter.has_blueflame(),
                         can_loop_back(through));
    const std::lock_guard guard(lock);
    if (const auto known = results.find(key); known != results.end()) {
        return known->second;
    }
    const self_test_result result = run_self_test(adapter, through);
    if (result.blueflame_failed) {
        ucs_warn("%s: BlueFlame failed its self-test, so doorbells are used; please report this, "
                 "and set UCX_MLX4_BLUEFLAME=n to skip the test",
                 adapter.name());
    }
    if (!result.masked_atomics) {
        ucs_diag("%s: %s failed their self-test and are not offered", adapter.name(),
                 result.atomics ? "masked atomics" : "atomics");
    }
    return results[key] = result;
}

bool can_address_datagrams(const device& adapter, uint8_t port_number) {
    ibv_ah_attr path{};
    path.port_num = port_number;
    path.dlid = 1;
    path.is_global = 1;
    path.grh.hop_limit = 1;
    try {
        if (ibv_query_gid(adapter.context(), port_number, 0, &path.grh.dgid) == 0) {
            engine::make_datagram_seg(adapter.pd(), path, 0, 0);
        }
    } catch (const error& refused) {
        // Any other failure is about this path, and says nothing of the layout.
        if (refused.code().value() == ENOTSUP) {
            static std::once_flag once;
            std::call_once(once, [&] {
                ucs_warn("%s: no ud_mlx4, xrc_mlx4 or 32-bit atomics, because %s", adapter.name(),
                         refused.what());
            });
            return false;
        }
    }
    return true;
}

} // namespace mlx4
