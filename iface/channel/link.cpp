// SPDX-License-Identifier: BSD-3-Clause
// A link's users, and the words for its loss.
#include "iface/channel/link.h"

namespace mlx4 {

const char* describe(link_loss loss) noexcept {
    switch (loss) {
    case link_loss::none:
        break;
    case link_loss::goodbye:
        return "the peer has closed its interface";
    case link_loss::reset:
        return "the peer has exited, or has given this process up for dead";
    case link_loss::timeout:
        return "no answer from the peer; check that its process is alive and that both ports are "
               "up";
    case link_loss::bad_buffer:
        return "local protection error; check that the buffer lies inside a registered region";
    case link_loss::no_memory:
        return "out of memory for packets";
    case link_loss::device_failed:
        return "the adapter stopped working";
    case link_loss::invalidated:
        return "it was invalidated";
    }
    return "no failure";
}

ucs_status_t status_of(link_loss loss) noexcept {
    switch (loss) {
    case link_loss::timeout:
        return UCS_ERR_ENDPOINT_TIMEOUT;
    case link_loss::goodbye:
    case link_loss::reset:
    case link_loss::invalidated:
        return UCS_ERR_CONNECTION_RESET;
    case link_loss::no_memory:
        return UCS_ERR_NO_MEMORY;
    default:
        return UCS_ERR_IO_ERROR;
    }
}

bool has_data_of(const fifo<packet>& packets, const link_user* user) noexcept {
    return packets.find([&](const packet& item) {
        return item.owner == user && !item.is(packet::only_flushes);
    }) != nullptr;
}

peer_name link::name(const port_address& local) const noexcept {
    peer_name named{local, destination_.qpn(), process_of(peer_id), host_};
    named.port.lid = destination_.lid();
    named.port.gid = destination_.gid();
    return named;
}

void link::connect(const introduction& from, uint32_t first) noexcept {
    handshake_.connect(from);
    expected_ = first;
    if (busy_ != nullptr) {
        busy_->received = reorder_buffer<receive_buffer>(first);
    }
}

traffic& link::activate(void* storage, unsigned max_window) noexcept {
    MLX4_ASSERT(busy_ == nullptr);
    busy_ = new (storage) traffic(*this, window_, max_window, expected_);
    return *busy_;
}

void* link::deactivate() noexcept {
    MLX4_ASSERT(in_flight() == 0 && !busy_->received.has_gap() && busy_->partial == nullptr);
    window_ = busy_->sent.when_idle();
    expected_ = busy_->received.expected();
    std::destroy_at(busy_);
    return std::exchange(busy_, nullptr);
}

void link::add_user(link_user& user) noexcept {
    MLX4_ASSERT(user.link_ == nullptr);
    user.link_ = this;
    user.next_user_ = std::exchange(users_, &user);
}

void link::remove_user(link_user& user) noexcept {
    MLX4_ASSERT(user.link_ == this);
    link_user** place = &users_;
    while (*place != &user) {
        place = &(*place)->next_user_;
    }
    *place = user.next_user_;
    user.link_ = nullptr;
}

void link::tell_users_of_loss(link_loss loss, const fifo<packet>& unacknowledged) noexcept {
    while (link_user* user = users_) {
        remove_user(*user);
        user->on_link_lost(*this, loss, has_data_of(unacknowledged, user));
    }
}

bool link::probe_by_user() const noexcept {
    for (link_user* user = users_; user != nullptr; user = user->next_user_) {
        if (user->can_probe()) {
            user->on_link_silent();
            return true;
        }
    }
    return false;
}

bool link::has_only_idle_users() const noexcept {
    const link_user* user = users_;
    while (user != nullptr && !user->awaits_peer()) {
        user = user->next_user_;
    }
    return users_ != nullptr && user == nullptr;
}

} // namespace mlx4
