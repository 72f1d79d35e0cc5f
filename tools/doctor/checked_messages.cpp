// SPDX-License-Identifier: BSD-3-Clause
// A message's bytes follow from its sender, its place in the stream and its length.
#include "tools/doctor/checked_messages.h"

#include "tools/uct/objects.h"

#include <algorithm>
#include <cstring>
#include <random>

namespace doctor {
namespace {

constexpr uint8_t am_id = tools::rank::am_id + 2;

std::string message_for(uint32_t sender, unsigned number, size_t length) {
    std::string bytes(length, '\0');
    std::ranges::generate(bytes, std::minstd_rand(sender * 1000003 + number * 8209 + length));
    std::memcpy(bytes.data(), &sender, sizeof(sender));
    return bytes;
}

} // namespace

checked_messages::checked_messages(uct_iface_h iface, uint32_t self) : iface_(iface), self_(self) {
    tools::check(uct_iface_query(iface, &attr_), "query the interface");
    tools::check(uct_iface_set_am_handler(iface, am_id, receive, this, 0), "set a handler");
}

checked_messages::~checked_messages() {
    const auto discard = [](void*, void*, size_t, unsigned) { return UCS_OK; };
    uct_iface_set_am_handler(iface_, am_id, discard, nullptr, 0);
}

ucs_status_t checked_messages::send(uint32_t peer, uct_ep_h ep) {
    // Most are small, as an eager ring takes them; every fourth may fill several packets.
    constexpr size_t small = 300, stride = 2654435761;
    unsigned& number = tallies_[peer].sent;
    const size_t longest = std::min(number % 4 == 3 ? SIZE_MAX : small, attr_.cap.am.max_bcopy);
    std::string bytes =
        message_for(self_, number, sizeof(self_) + number * stride % (longest - sizeof(self_) + 1));

    const uct_iov_t iov{bytes.data(), bytes.size(), UCT_MEM_HANDLE_NULL, 0, 1};
    const auto pack = [](void* to, void* from) {
        return static_cast<std::string*>(from)->copy(static_cast<char*>(to), std::string::npos);
    };
    const ssize_t result = bytes.size() <= attr_.cap.am.max_short && number % 2 == 0
                               ? ssize_t{uct_ep_am_short_iov(ep, am_id, &iov, 1)}
                               : uct_ep_am_bcopy(ep, am_id, pack, &bytes, 0);
    number += result >= 0 ? 1 : 0;
    return result >= 0 ? UCS_OK : static_cast<ucs_status_t>(result);
}

ucs_status_t checked_messages::receive(void* self, void* data, size_t length, unsigned flags) {
    uint32_t sender = 0;
    std::memcpy(&sender, data, std::min(length, sizeof(sender)));
    tally& from = static_cast<checked_messages*>(self)->tallies_[sender];
    const bool intact =
        length >= sizeof(sender) && message_for(sender, from.received, length) ==
                                        std::string_view(static_cast<char*>(data), length);
    ++from.received;
    from.unbuffered += (flags & UCT_CB_PARAM_FLAG_DESC) == 0 ? 1 : 0;
    from.damaged += intact ? 0 : 1;
    return UCS_OK;
}

} // namespace doctor
