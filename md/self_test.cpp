// SPDX-License-Identifier: BSD-3-Clause
// The loopback self-test.
#include "md/self_test.h"

#include "engine/engine.h"
#include "engine/error.h"
#include "md/loopback.h"

#include <map>
#include <thread>

namespace mlx4 {
namespace {

using engine::request_writer;
using engine::transfer;
using atomic_op = engine::atomic_operation;

constexpr uint64_t test_word = 0x01020304'ffffffff;

// The checks, on a QP of their own.
class probe : public loopback {
public:
    // It resends late, so that a resend cannot pass for a prompt acknowledgement.
    probe(device& adapter, const port& through) : loopback(adapter, through, 0.25) {}

    engine::blueflame& blueflame() noexcept { return blueflame_; }

    // The pushes must be a QP's first request. An adapter that has been rung may go on to the next
    // WQE by itself, and would hide that it ignores the push.
    bool pushed_write_arrives() {
        target() = 0;
        post_write(true);
        return wait() && target() == test_word;
    }

    // For a port that may send itself no packet. The wrong key ends the request, and the QP,
    // within the adapter.
    bool pushed_send_is_refused() {
        post(true, [&](request_writer request, auto&& done) {
            request.refer<transfer::send>(
                {&result(), sizeof(uint64_t), be32(word(0).key.host() ^ 1)}, done);
        });
        announce();
        const auto entry = next_completion();
        return entry && entry->get().is_error() &&
               entry->get().cause() == engine::syndrome::local_protection;
    }

    bool completes_nop() {
        post_nop();
        return wait();
    }

    // A read is the slowest request, and a NOP needs no packet: if it can overtake, it will here.
    // An engine without a NOP posts an empty write in its place.
    bool nop_waits_for_a_read() {
        target() = test_word;
        result() = 0;
        const uint16_t read_index = requests_.head();
        post(true, [&](request_writer request, auto&& done) {
            request.set_remote(word(1));
            request.refer<transfer::read>({&result(), sizeof(uint64_t), word(0).key}, done);
        });
        post_nop();
        announce();
        const auto first = next_completion();
        const auto second = first ? next_completion() : std::nullopt;
        if (!second || first->get().is_error() || second->get().is_error()) {
            fail(ENOTSUP, "it did not complete a read from itself");
        }
        return first->get().request_index() == read_index && result() == test_word;
    }

    // A NOP sends no packet, so it completes only once the write before it is acknowledged, and an
    // unsignalled write need not have asked for that. The limit is counted in the requests that
    // another QP completes meanwhile, so that a busy adapter does not fail.
    bool nop_stalls_behind_a_write(device& adapter, const port& through) {
        constexpr unsigned spins = 20000;
        constexpr unsigned other_requests = 50;
        post_write(false);
        post_nop();
        announce();
        std::optional<loopback> other;
        for (unsigned turn = 0; !reader_.ready(); ++turn) {
            if (turn == spins + other_requests) {
                return true;
            }
            if (turn >= spins) {
                std::this_thread::sleep_for(std::chrono::microseconds(100));
                (other ? *other : other.emplace(adapter, through)).gather({});
            }
        }
        if (next_completion().value().get().is_error()) {
            fail(ENOTSUP, "it did not complete a write to itself");
        }
        return false;
    }

    // Whether an atomic on the low bytes of test_word fetches them, and leaves `after`.
    bool computes(const atomic_op& wanted, uint64_t after) {
        engine::remote_buffer low = word(1);
        low.address += wanted.shift_at(low.address) / 8;
        target() = test_word;
        result() = ~test_word;
        return atomic(wanted, low) == (wanted.bytes == sizeof test_word ? test_word : UINT32_MAX) &&
               target() == after;
    }

private:
    uint64_t& result() const noexcept { return buffer()[0]; }
    uint64_t& target() const noexcept { return buffer()[1]; }

    void post_write(bool signal) {
        post(signal, [&](request_writer request, auto&& done) {
            request.set_remote(word(1));
            done(request.copy_fixed<transfer::write>(test_word));
        });
    }
    void post_nop() {
        post(true, [](request_writer request, auto&& done) { done(request.nop()); });
    }
};

// Leaves in `qp` one that works, for the tests that follow.
bool blueflame_fails(std::optional<probe>& qp, device& adapter, const port& through) {
    qp->blueflame() = adapter.borrow_blueflame();
    if (!qp->blueflame()) {
        return false;
    }
    const bool by_packet = through.reaches_itself();
    const bool works = by_packet ? qp->pushed_write_arrives() : qp->pushed_send_is_refused();
    adapter.give_back(qp->blueflame());
    if (!works || !by_packet) {
        qp.emplace(adapter, through);
    }
    return !works;
}

// Tries libmlx4's address vector for the path from a GID to itself.
bool has_unknown_address_vector(const device& adapter, const ibv_gid_entry& entry) {
    ibv_ah_attr path{};
    path.port_num = entry.port_num;
    path.dlid = entry.gid_type == IBV_GID_TYPE_IB ? 1 : 0;
    path.is_global = 1;
    path.grh.hop_limit = 1;
    path.grh.sgid_index = entry.gid_index;
    path.grh.dgid = entry.gid;
    try {
        engine::path_cache(adapter.pd()).resolve(path, 0, 0, engine::path_cache::use::once);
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

// Throws ENOTSUP if the adapter does not do what every transport needs.
self_test_result run_self_test(device& adapter, const port& through) {
    constexpr uint64_t word = test_word;
    std::optional<probe> qp(std::in_place, adapter, through);
    self_test_result result;
    result.blueflame_failed = blueflame_fails(qp, adapter, through);
    const engine::features& offered = adapter.features();
    const bool has_atomics = adapter.limits().atomic_cap != IBV_ATOMIC_NONE;
    if (!through.reaches_itself()) { // so its atomics cannot be tried, and are taken on trust
        if (offered.nop && !qp->completes_nop()) {
            fail(ENOTSUP, "it did not complete a NOP");
        }
        result.nop = offered.nop;
        result.atomics = has_atomics;
        result.masked_atomics = has_atomics && offered.masked_atomics;
        return result;
    }
    if (!qp->nop_waits_for_a_read()) {
        fail(ENOTSUP, "it completed a NOP ahead of an earlier read");
    }
    result.nop = offered.nop && !qp->nop_stalls_behind_a_write(adapter, through);
    if (offered.nop && !result.nop) {
        qp.emplace(adapter, through);
    }
    result.atomics = has_atomics && qp->computes({atomic_op::add, 8, 2}, word + 2) &&
                     qp->computes({atomic_op::compare_swap, 8, 7, word}, 7);
    // Last, because an adapter that lacks them fails the QP.
    result.masked_atomics =
        result.atomics && offered.masked_atomics &&
        qp->computes({atomic_op::add, 4, 2}, 0x01020304'00000001) &&
        qp->computes({atomic_op::compare_swap, 4, 7, UINT32_MAX}, 0x01020304'00000007);
    return result;
}

// A lack of memory or of descriptors is no fault of the adapter's, and stock would meet it too.
self_test_result run_or_explain(device& adapter, const port& through) {
    try {
        return run_self_test(adapter, through);
    } catch (const error& failure) {
        if (const int code = failure.code().value(); code == ENOMEM || code == EMFILE) {
            throw;
        }
        ucs_warn("%s failed uct-mlx4's self-test, so stock transports are used: %s; please report "
                 "this, with the output of uct-mlx4-doctor --self-test",
                 adapter.name(), failure.what());
        return {.is_unusable = true};
    }
}

} // namespace

self_test_result tested_capabilities(device& adapter, const port& through) {
    static std::mutex lock;
    // Never destroyed: when a child of fork() exits, it may lack the heap's registered pages.
    static auto& results = *new std::map<std::tuple<uint64_t, bool, bool>, self_test_result>;
    const std::tuple key(adapter.limits().node_guid, adapter.may_use_blueflame(),
                         through.reaches_itself());
    const std::lock_guard guard(lock);
    if (const auto known = results.find(key); known != results.end()) {
        return known->second;
    }
    const self_test_result result = run_or_explain(adapter, through);
    if (result.blueflame_failed) {
        ucs_warn("%s: BlueFlame failed its self-test, so doorbells are used; please report this, "
                 "and set UCX_MLX4_BLUEFLAME=n to skip the test",
                 adapter.name());
    }
    if (adapter.features().nop && !result.nop && !result.is_unusable) {
        ucs_warn("%s: a NOP did not complete behind an unsignalled write, so flushes use an empty "
                 "RDMA write; please report this, with the output of uct-mlx4-doctor --self-test",
                 adapter.name());
    }
    if (!(adapter.features().masked_atomics ? result.masked_atomics : result.atomics) &&
        !result.is_unusable) {
        ucs_diag("%s: %s failed their self-test and are not offered", adapter.name(),
                 result.atomics ? "masked atomics" : "atomics");
    }
    return results[key] = result;
}

bool can_address_datagrams(const device& adapter, uint8_t port_number, unsigned long gid_index) {
    const bool is_named = gid_index != setting_auto;
    for (unsigned long index = is_named ? gid_index : 0; index <= UINT8_MAX; ++index) {
        ibv_gid_entry entry{};
        const int refusal = adapter.query_gid(port_number, index, entry);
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
