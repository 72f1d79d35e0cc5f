// SPDX-License-Identifier: BSD-3-Clause
// The numbered messages of the random traffic test, and their receiver's check.
#pragma once

#include "tests/traffic/board.h"

#include <algorithm>
#include <cstring>
#include <map>

namespace random_traffic {

inline constexpr unsigned am_id = 1;
inline constexpr size_t longest_message = 60000;

// Bytes that depend on `key`, and stay in place for as long as the process lives.
inline const char* contents_for(uint64_t key) {
    constexpr size_t starts = 65521;
    static const std::string noise = [] {
        dice bytes(1);
        std::string text(starts + longest_message, '\0');
        std::ranges::generate(text, [&] { return static_cast<char>(bytes.below(256)); });
        return text;
    }();
    return &noise[key * 7919 % starts];
}

struct header {
    uint16_t from;
    uint16_t connection; // which of the sender's successive endpoints
    uint32_t number;
    uint32_t length;

    const char* payload() const { return contents_for(number + 1000 * from + 77 * connection); }
};

// Each endpoint's messages must arrive once, intact and in order.
class inbox {
public:
    inbox(ucp_worker_h worker, rank_entry& entry) : entry_(entry) {
        ucp_am_handler_param_t handler{};
        handler.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB |
                             UCP_AM_HANDLER_PARAM_FIELD_ARG;
        handler.id = am_id;
        handler.arg = this;
        handler.cb = [](void* self, const void* head, size_t head_length, void* data, size_t length,
                        const ucp_am_recv_param_t*) {
            header said{};
            check(head_length == sizeof said, "receive a whole header");
            std::memcpy(&said, head, sizeof said);
            static_cast<inbox*>(self)->take(said, {static_cast<char*>(data), length});
            return UCS_OK;
        };
        check(ucp_worker_set_am_recv_handler(worker, &handler) == UCS_OK, "set a handler");
    }

    uint64_t count() const { return count_; }

private:
    void take(const header& said, std::string_view payload) {
        check(said.number == next_[{said.from, said.connection}]++, "receive messages in order");
        check(payload == std::string_view(said.payload(), said.length), "receive a message intact");
        ++count_;
        ++entry_.received.at(said.from);
    }

    rank_entry& entry_;
    std::map<std::pair<uint16_t, uint16_t>, uint32_t> next_;
    std::atomic<uint64_t> count_{0};
};

} // namespace random_traffic
