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

constexpr uint64_t test_word = 0x01020304'ffffffff;

// An RC QP that is connected to itself.
class loopback {
public:
    loopback(device& adapter, const port& through)
        : device_(adapter), words_(adapter.place().map<words>("the self-test")),
          memory_(adapter.register_memory(words_.get(), sizeof *words_,
                                          IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
                                              IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC)),
          cq_(adapter.create_cq(depth, nullptr)), reader_(cq_),
          qp_(adapter.create_qp({.send_cq = cq_.get(),
                                 .receive_cq = cq_.get(),
                                 .send_depth = depth,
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

    // The pushes below must be a QP's first request. An adapter that has been rung may go on to
    // the next WQE by itself, and would hide that it ignores the push.
    bool borrow_blueflame() { return static_cast<bool>(blueflame_ = device_.borrow_blueflame()); }
    void give_back_blueflame() { device_.give_back(blueflame_); }

    bool pushed_write_arrives() {
        *words_ = {.target = 0, .result = test_word};
        const ibv_sge source = result_buffer();
        return run(at_target({.op = opcode::write, .data = {&source, 1}, .inlined = true})) &&
               words_->target == test_word;
    }

    // For a port that may send itself no packet. The wrong key ends the request, and the QP,
    // within the adapter.
    bool pushed_send_is_refused() {
        ibv_sge source = result_buffer();
        source.lkey ^= 1;
        const std::optional<engine::cqe> entry =
            post({{.op = opcode::send, .data = {&source, 1}}}) ? next_completion() : std::nullopt;
        return entry && entry->is_error() && entry->cause == engine::syndrome::local_protection;
    }

    bool nop_completes() { return run({.op = opcode::nop}); }

    // A read is the slowest request, and a NOP needs no packet: if it can overtake, it will here.
    bool nop_waits_for_a_read() {
        *words_ = {.target = test_word, .result = 0};
        const ibv_sge destination = result_buffer();
        const uint16_t read_index = poster_->ring().head();
        if (!post({at_target({.op = opcode::read, .data = {&destination, 1}}),
                   {.op = opcode::nop}})) {
            return false;
        }
        const std::optional<engine::cqe> first = next_completion();
        const std::optional<engine::cqe> second = first ? next_completion() : std::nullopt;
        if (!second || first->is_error() || second->is_error()) {
            fail(EIO, "%s did not complete a read from itself; see the kernel's log",
                 device_.name());
        }
        return first->wqe_index.host() == read_index && words_->result == test_word;
    }

    // Whether the atomic turns `before` into `after`, and returns `before`.
    bool computes(engine::send_request request, uint64_t before, uint64_t after) {
        *words_ = {.target = before, .result = ~before};
        const ibv_sge result = result_buffer();
        request.data = {&result, 1};
        return run(at_target(request)) && words_->result == before && words_->target == after;
    }

private:
    static constexpr unsigned depth = 2;

    struct words {
        uint64_t target;
        uint64_t result;
    };

    ibv_sge result_buffer() const {
        return {reinterpret_cast<uintptr_t>(&words_->result), sizeof(uint64_t), memory_.key.host()};
    }

    engine::send_request at_target(engine::send_request request) const {
        request.remote_address = reinterpret_cast<uintptr_t>(&words_->target);
        request.rkey = memory_.key.host();
        return request;
    }

    bool post(std::initializer_list<engine::send_request> chain) {
        return poster_->post({chain.begin(), chain.size()}).posted == chain.size();
    }

    bool run(const engine::send_request& request) {
        const std::optional<engine::cqe> entry = post({request}) ? next_completion() : std::nullopt;
        return entry && !entry->is_error();
    }

    std::optional<engine::cqe> next_completion() {
        // Counted in naps rather than by the clock, so that a suspended process does not fail.
        constexpr unsigned naps = 20000;
        for (unsigned nap = 0; nap < naps; ++nap) {
            if (reader_.ready()) {
                const engine::cqe entry = reader_.take();
                reader_.publish();
                poster_->complete(entry);
                return entry;
            }
            std::this_thread::sleep_for(100us);
        }
        return std::nullopt;
    }

    device& device_;
    mapped_pages<words> words_;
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

// Leaves in `qp` one that works, for the tests that follow.
bool blueflame_fails(std::optional<loopback>& qp, device& adapter, const port& through) {
    if (!qp->borrow_blueflame()) {
        return false;
    }
    const bool by_packet = can_loop_back(through);
    const bool works = by_packet ? qp->pushed_write_arrives() : qp->pushed_send_is_refused();
    qp->give_back_blueflame();
    if (!works || !by_packet) {
        qp.emplace(adapter, through);
    }
    return !works;
}

// Tries libmlx4's address vector for the path from a GID to itself.
bool has_unknown_address_vector(const device& adapter, const ibv_gid_entry& entry) {
    ibv_ah_attr path{};
    path.port_num = entry.port_num;
    path.dlid = 1;
    path.is_global = 1;
    path.grh.hop_limit = 1;
    path.grh.sgid_index = entry.gid_index;
    path.grh.dgid = entry.gid;
    try {
        engine::make_datagram_seg(adapter.pd(), path, 0, 0);
        return false;
    } catch (const error& refused) {
        // Any other failure is about this path, and says nothing of the layout.
        if (refused.code().value() != ENOTSUP) {
            return false;
        }
        static std::once_flag once;
        std::call_once(once, [&] {
            ucs_warn("%s: no ud_mlx4, xrc_mlx4 or 32-bit atomics, because %s", adapter.name(),
                     refused.what());
        });
        return true;
    }
}

} // namespace

self_test_result run_self_test(device& adapter, const port& through) {
    constexpr uint64_t word = test_word;
    std::optional<loopback> qp(std::in_place, adapter, through);
    self_test_result result;
    result.blueflame_failed = blueflame_fails(qp, adapter, through);
    if (!can_loop_back(through) && !qp->nop_completes()) {
        fail(EIO, "%s did not complete a NOP; see the kernel's log", through.name().c_str());
    }
    if (can_loop_back(through) && !qp->nop_waits_for_a_read()) {
        fail(ENOTSUP,
             "%s completed a NOP ahead of an earlier read, so a flush could not be trusted; "
             "please report this, and leave the *_mlx4 transports out of UCX_TLS",
             through.name().c_str());
    }
    const bool has_atomics = adapter.limits().atomic_cap != IBV_ATOMIC_NONE;
    if (!can_loop_back(through)) {
        // A limited member of a partition cannot talk even to itself. If it withdrew its atomics,
        // its peers' would run in the adapter and its own on the CPU, and they would race.
        result.atomics = result.masked_atomics = has_atomics;
        return result;
    }
    result.atomics =
        has_atomics && qp->computes({.op = opcode::fetch_add, .swap_add = 2}, word, word + 2) &&
        qp->computes({.op = opcode::compare_swap, .swap_add = 7, .compare = word}, word, 7);
    // Last, because an adapter that lacks them fails the QP.
    result.masked_atomics =
        result.atomics &&
        qp->computes({.op = opcode::masked_fetch_add, .swap_add = 2, .compare = 1U << 31}, word,
                     0x01020304'00000001) &&
        qp->computes({.op = opcode::masked_compare_swap,
                      .swap_add = 0xaaaaaaaa'aaaaaaaa,
                      .compare = 0xff,
                      .swap_mask = 0x00ff0000'00000000,
                      .compare_mask = 0xff},
                     word, 0x01aa0304'ffffffff);
    return result;
}

self_test_result tested_capabilities(device& adapter, const port& through) {
    static std::mutex lock;
    // Never destroyed: when a child of fork() exits, it may lack the heap's registered pages.
    static auto& results = *new std::map<std::tuple<uint64_t, bool, bool>, self_test_result>;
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

bool can_address_datagrams(const device& adapter, uint8_t port_number, unsigned long gid_index) {
    const bool is_named = gid_index != setting_auto;
    for (unsigned long index = is_named ? gid_index : 0; index <= UINT8_MAX; ++index) {
        ibv_gid_entry entry{};
        const int refusal = ibv_query_gid_ex(adapter.context(), port_number, index, &entry, 0);
        if (refusal == ENODATA && !is_named) {
            continue; // an empty entry
        }
        if (refusal == 0 && has_unknown_address_vector(adapter, entry)) {
            return false;
        }
        if (refusal != 0 || is_named || entry.gid_type == IBV_GID_TYPE_IB) {
            break;
        }
    }
    return true;
}

} // namespace mlx4
