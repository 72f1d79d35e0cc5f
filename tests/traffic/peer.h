// SPDX-License-Identifier: BSD-3-Clause
// One rank's endpoint to another, and each thing that it may do there, with its check.
#pragma once

#include "tests/traffic/messages.h"
#include "tests/traffic/worker.h"

#include <algorithm>
#include <deque>
#include <utility>
#include <vector>

namespace random_traffic {

using ucp_test::plain;

class peer {
public:
    peer(const plan& drawn, const shared_memory& memory, worker& owner, dice& luck, unsigned from,
         unsigned to)
        : plan_(drawn), board_(*memory.watched), entry_(board_.ranks.at(to)),
          watched_(board_.windows.at(to)), remote_(memory.registered->windows.at(to)),
          worker_(owner), dice_(luck), from_(from), to_(to) {}

    // Opens the endpoint if need be. False if the peer is known to be dead.
    bool connect() {
        if (has_failed_) {
            disconnect();
        } else if (ep_ == nullptr && !entry_.is_killed) {
            open();
        }
        return ep_ != nullptr;
    }

    // Whatever was sent before must still arrive.
    void disconnect() {
        if (ep_ == nullptr) {
            return;
        }
        ucp_request_param_t how{};
        how.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS;
        how.flags = has_failed_ ? UCP_EP_CLOSE_FLAG_FORCE : 0;
        finish("a close", ucp_ep_close_nbx(std::exchange(ep_, nullptr), &how));
        ucp_rkey_destroy(key_); // only now, since queued atomics need it
        board_.count(event::close);
    }

    bool flush() { return ep_ != nullptr && finish("a flush", ucp_ep_flush_nbx(ep_, &plain)); }

    void send_burst() {
        std::deque<header> headers;
        std::vector<ucs_status_ptr_t> requests;
        const bool are_short = dice_.one_in(2); // enough of those earn an eager ring
        for (size_t left = 1 + dice_.below(dice_.one_in(5) ? 400 : 8); left > 0; --left) {
            const size_t length = are_short ? dice_.below(100) : any_length(message_limit());
            requests.push_back(send(headers.emplace_back(), length));
        }
        for (ucs_status_ptr_t request : requests) {
            finish("a send", request);
        }
    }

    // Adds to the words that all ranks share.
    void contend() {
        const bool adds = plan_.has_atomics() && finish_wire_up();
        for (size_t left = adds ? 1 + dice_.below(12) : 0; left > 0; --left) {
            if (dice_.one_in(2)) {
                ++entry_.added32.at(from_);
                add<uint32_t>(&remote_.counter32, nullptr);
            } else {
                ++entry_.added64.at(from_);
                add<uint64_t>(&remote_.counter64, nullptr);
            }
        }
    }

    // Reads back a put, and the words that only this rank changes.
    void fetch() {
        const window::place& place = remote_.places[from_][0];
        const std::string_view written = put(0);
        std::string back(written.size(), '\0');
        if (flush() && finish("a get", ucp_get_nbx(ep_, back.data(), back.size(),
                                                   address_of(place.data), key_, &plain))) {
            check(back == written, "get what was put");
        }
        if (uint32_t old = 0; plan_.has_atomics() && add(&place.flag32, &old)) {
            check(old == flags32_[0]++, "fetch a 32-bit word");
        }
        if (uint64_t old = 0; plan_.has_atomics() && add(&place.flag64, &old)) {
            check(old == flags64_[0]++, "fetch a 64-bit word");
        }
        board_.count(event::fetch);
    }

    // Posts a few operations with fences between them, and then computes: it makes no call into
    // UCX until it sees in the peer's memory that all have landed, and in their order.
    void post_chain_and_compute() {
        if (!finish_wire_up() || !flush()) { // so that the queues have room
            return;
        }
        std::vector<posted> chain;
        for (size_t step = 0, steps = 1 + dice_.below(longest_chain); step < steps; ++step) {
            check(ucp_worker_fence(worker_.handle()) == UCS_OK || plan_.kills, "fence");
            chain.push_back(post(step));
        }
        board_.count(event::chain);

        std::atomic<bool>& is_computing = board_.ranks.at(from_).is_computing;
        is_computing = true;
        // The peer's progress may be needed, so two ranks must not wait for each other.
        if (entry_.is_computing ||
            (plan_.queued_atomics && std::ranges::any_of(chain, &posted::is_atomic))) {
            is_computing = false;
        } else {
            board_.count(event::computation);
        }
        worker_.expect(is_computing ? "its chain to land while it computes" : "its chain to land",
                       to_);
        while (!has_landed(chain) && !entry_.is_killed) {
            // A neighbour's death breaks a shared XRC QP, and replaying needs progress.
            is_computing && !has_dead_neighbour() ? std::this_thread::sleep_for(100us)
                                                  : worker_.poll();
        }
        is_computing = false;
    }

private:
    enum class kind : uint8_t { message, put, add32, add64 };

    struct posted {
        kind what;
        std::function<bool()> has_landed;

        bool is_atomic() const { return what >= kind::add32; }
    };

    static uint64_t address_of(const void* remote) { return reinterpret_cast<uintptr_t>(remote); }

    void open() {
        ucp_ep_params_t params{};
        params.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
        params.address = reinterpret_cast<const ucp_address_t*>(entry_.address);
        if (plan_.kills) {
            params.field_mask |=
                UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER;
            params.err_mode = UCP_ERR_HANDLING_MODE_PEER;
            params.err_handler = {
                [](void* self, ucp_ep_h, ucs_status_t) { static_cast<peer*>(self)->on_error(); },
                this};
        }
        check(ucp_ep_create(worker_.handle(), &params, &ep_) == UCS_OK, "connect");
        check(ucp_ep_rkey_unpack(ep_, entry_.key, &key_) == UCS_OK, "unpack a key");
        ++connection_;
        next_message_ = 0;
        is_wired_up_ = false;
    }

    // UCP keeps an atomic in a queue of its own during wire-up, and loses it or aborts if the peer
    // dies then, over any transport. A get needs the same wire-up. False if the peer has died.
    bool finish_wire_up() {
        if (char byte = 0; plan_.kills && plan_.has_atomics() && !is_wired_up_) {
            const uint64_t any = address_of(remote_.places[from_][0].data);
            is_wired_up_ = finish("a get", ucp_get_nbx(ep_, &byte, 1, any, key_, &plain));
            return is_wired_up_;
        }
        return true;
    }

    void on_error() {
        check(entry_.is_killed || entry_.reached >= phase::checked,
              "keep an endpoint to a living rank");
        check(!has_failed_.exchange(true), "report a failure once");
        board_.count(event::failure);
    }

    bool finish(const char* what, ucs_status_ptr_t request) {
        const ucs_status_t status = worker_.await(what, to_, request);
        if (status != UCS_OK && !entry_.is_killed) {
            std::fprintf(stderr, "%s from rank %u to rank %u: %s\n", what, from_, to_,
                         ucs_status_string(status));
            check(false, "complete an operation on a living rank");
        }
        return status == UCS_OK && !entry_.is_killed;
    }

    bool has_dead_neighbour() const {
        const size_t first = size_t{to_} / ranks_per_node * ranks_per_node;
        return std::any_of(&board_.ranks.at(first),
                           board_.ranks.begin() +
                               std::min<size_t>(first + ranks_per_node, most_ranks),
                           [](const rank_entry& each) { return each.is_killed.load(); });
    }

    // UCP drops a message in fragments if its endpoint has been closed meanwhile.
    size_t message_limit() const { return plan_.closes() ? 3900 : longest_message; }

    // Often near a size at which an operation takes another path.
    size_t any_length(size_t limit) {
        constexpr std::array<size_t, 8> edges{40, 100, 200, 256, 1024, 2048, 4096, 8256};
        const size_t length = dice_.one_in(20)
                                  ? dice_.below(limit)
                                  : edges.at(dice_.below(edges.size())) - 40 + dice_.below(48);
        return std::min(length, limit);
    }

    ucs_status_ptr_t send(header& head, size_t length) {
        head = {static_cast<uint16_t>(from_), connection_, next_message_++,
                static_cast<uint32_t>(length)};
        ucp_request_param_t how{};
        how.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS;
        how.flags = UCP_AM_SEND_FLAG_EAGER;
        ++entry_.sent.at(from_);
        board_.count(event::message);
        return ucp_am_send_nbx(ep_, am_id, &head, sizeof head, head.payload(), length, &how);
    }

    // Never so short that the old contents could pass for the new.
    std::string_view put(size_t step) {
        const std::string_view data(contents_for(++puts_), 8 + any_length(longest_put - 8));
        finish("a put", ucp_put_nbx(ep_, data.data(), data.size(),
                                    address_of(remote_.places[from_][step].data), key_, &plain));
        return data;
    }

    // Adds 1, and with `old` fetches too.
    template <typename Word>
    bool add(const void* remote, Word* old) {
        return finish("an atomic", ucp_test::add_one(ep_, remote, key_, sizeof(Word), old));
    }

    posted post(size_t step) {
        const window::place& remote = remote_.places[from_][step];
        const window::place& seen = watched_.places[from_][step];
        switch (const auto what = static_cast<kind>(dice_.below(plan_.has_atomics() ? 4 : 2))) {
        case kind::put:
            return {what, [&seen, data = put(step)] {
                        return data == std::string_view(seen.data, data.size());
                    }};
        case kind::add32:
            add<uint32_t>(&remote.flag32, nullptr);
            return {what, [&seen, sum = ++flags32_.at(step)] { return seen.flag32.value == sum; }};
        case kind::add64:
            add<uint64_t>(&remote.flag64, nullptr);
            return {what, [&seen, sum = ++flags64_.at(step)] { return seen.flag64 == sum; }};
        default:
            header head{};
            finish("a send", send(head, any_length(message_limit())));
            return {what, [this] { return entry_.received.at(from_) == entry_.sent.at(from_); }};
        }
    }

    // Looks from the last operation to the first, so one that has landed must find all before it
    // landed too. Messages, and atomics that travel as messages, wait for the receiver's progress.
    bool has_landed(const std::vector<posted>& chain) const {
        bool have_all = true;
        bool has_later = false;
        for (auto step = chain.rbegin(); step != chain.rend(); ++step) {
            const bool has_this = step->has_landed();
            const bool may_lag =
                step->what == kind::message || (step->is_atomic() && plan_.queued_atomics);
            check(has_this || !has_later || may_lag || entry_.is_killed, "keep a fence");
            has_later |= has_this && step->what != kind::message;
            have_all &= has_this;
        }
        return have_all;
    }

    const plan& plan_;
    board& board_;
    rank_entry& entry_;
    const window& watched_;
    const window& remote_;
    worker& worker_;
    dice& dice_;
    const unsigned from_, to_;

    ucp_ep_h ep_ = nullptr;
    ucp_rkey_h key_ = nullptr;
    std::atomic<bool> has_failed_{false};
    bool is_wired_up_ = false;
    uint16_t connection_ = 0;
    uint32_t next_message_ = 0;
    uint64_t puts_ = 0;
    std::array<uint32_t, longest_chain> flags32_{};
    std::array<uint64_t, longest_chain> flags64_{};
};

} // namespace random_traffic
