// SPDX-License-Identifier: BSD-3-Clause
// Sends active messages on a link, and ends with it.
#include "ep/ud_ep.h"

namespace mlx4 {

ud_ep::ud_ep(ud_iface& home, const uct_ep_params_t& params) {
    iface = home.handle();
    const abi::peer_address peer = abi::address_of(params);
    home.admit(*this, read_address<channel_address>(peer.iface, peer.iface_length));
}

ucs_status_t ud_ep::pass_gate() noexcept {
    if (state_ == state::peer_gone) {
        fail(loss_);
    }
    if (state_ > state::invalidated) {
        return loss_ == link_loss::none ? UCS_ERR_CANCELED : status_of(loss_);
    }
    return pending_.empty() || is_served_ ? UCS_OK : UCS_ERR_NO_RESOURCE;
}

MLX4_NOINLINE ucs_status_t ud_ep::admit_carefully(uint8_t id) noexcept {
    if (id >= UCT_AM_ID_MAX) {
        return owner().refuse_excess("active message id", id, UCT_AM_ID_MAX - 1);
    }
    return pass_gate();
}

MLX4_INLINE packet* ud_ep::admit(uint8_t id, bool large, ucs_status_t& status) noexcept {
    if (!is_clear_ || id >= UCT_AM_ID_MAX) [[unlikely]] {
        status = admit_carefully(id);
        if (status != UCS_OK) {
            return nullptr;
        }
    }
    status = UCS_ERR_NO_RESOURCE;
    link& to = *attached_link();
    return to.window_open() ? owner().wire().new_packet(to, large) : nullptr;
}

MLX4_INLINE ucs_status_t ud_ep::send_inline(uint8_t id, size_t length, auto&& fill) noexcept {
    ud_iface& home = owner();
    if (length > channel::max_inline_payload) [[unlikely]] {
        return home.refuse_excess("length", length, channel::max_inline_payload);
    }
    const std::lock_guard guard(home.lock());
    ucs_status_t status = UCS_OK;
    packet* item = admit(id, false, status);
    if (item == nullptr) [[unlikely]] {
        return status;
    }
    fill(item->payload());
    home.wire().send(*attached_link(), *item, this, id, length);
    return UCS_OK;
}

// The commonest lengths get a copy of their own, with the tests that they imply folded away.
ucs_status_t ud_ep::am_short(uct_ep_h handle, uint8_t id, uint64_t header, const void* payload,
                             unsigned length) noexcept {
    return engine::is_one_or_two_words(length)
               ? am_short_common(handle, id, header, payload, length)
               : am_short_uncommon(handle, id, header, payload, length);
}

MLX4_NOINLINE ucs_status_t ud_ep::am_short_common(uct_ep_h handle, uint8_t id, uint64_t header,
                                                  const void* payload, unsigned length) noexcept {
    if (!engine::is_one_or_two_words(length)) {
        __builtin_unreachable();
    }
    return am_short_inline(handle, id, header, payload, length);
}

MLX4_NOINLINE ucs_status_t ud_ep::am_short_uncommon(uct_ep_h handle, uint8_t id, uint64_t header,
                                                    const void* payload, unsigned length) noexcept {
    return am_short_inline(handle, id, header, payload, length);
}

MLX4_INLINE ucs_status_t ud_ep::am_short_inline(uct_ep_h handle, uint8_t id, uint64_t header,
                                                const void* payload, unsigned length) noexcept {
    ud_ep& ep = from(handle);
    ud_iface& home = ep.owner();
    if (length <= channel::max_short_rest && id < UCT_AM_ID_MAX) [[likely]] {
        const std::lock_guard guard(home.lock());
        if (ep.is_clear_ && home.wire().try_send_short(*ep.attached_link(), ep, id, header, payload,
                                                       length)) [[likely]] {
            return UCS_OK;
        }
    }
    return am_short_any(handle, id, header, payload, length);
}

MLX4_NOINLINE ucs_status_t ud_ep::am_short_any(uct_ep_h handle, uint8_t id, uint64_t header,
                                               const void* payload, unsigned length) noexcept {
    return from(handle).send_inline(id, sizeof header + length, [&](std::byte* to) {
        std::memcpy(to, &header, sizeof header);
        std::copy_n(static_cast<const std::byte*>(payload), length, to + sizeof header);
    });
}

ucs_status_t ud_ep::am_short_iov(uct_ep_h handle, uint8_t id, const uct_iov_t* iov,
                                 size_t count) noexcept {
    return from(handle).send_inline(id, length_of({iov, count}), [&](std::byte* to) {
        flatten(to, {iov, count});
    });
}

ssize_t ud_ep::am_bcopy(uct_ep_h handle, uint8_t id, uct_pack_callback_t pack, void* arg,
                        unsigned) noexcept {
    ud_ep& ep = from(handle);
    const std::lock_guard guard(ep.owner().lock());
    ucs_status_t status = UCS_OK;
    packet* item = ep.admit(id, true, status);
    if (item == nullptr) [[unlikely]] {
        return status;
    }
    channel& wire = ep.owner().wire();
    link& to = *ep.attached_link();
    item->large = true;
    const size_t length = pack(item->payload(), arg);
    if (length > to.max_payload) [[unlikely]] {
        wire.send_in_fragments(to, &ep, id, {item->payload(), length});
        wire.release(*item);
        return static_cast<ssize_t>(length);
    }
    if (length > channel::max_inline_payload) {
        wire.mark_gathered(*item, true);
    }
    wire.send(to, *item, &ep, id, length);
    return static_cast<ssize_t>(length);
}

ucs_status_t ud_ep::am_zcopy(uct_ep_h handle, uint8_t id, const void* header,
                             unsigned header_length, const uct_iov_t* iov, size_t count, unsigned,
                             uct_completion_t* completion) noexcept {
    ud_ep& ep = from(handle);
    ud_iface& home = ep.owner();
    const iov_list pieces(iov, count);
    const size_t length = header_length + length_of(pieces);
    if (header_length > ud_iface::max_header) {
        return home.refuse_excess("header length", header_length, ud_iface::max_header);
    }
    if (count > packet::max_pieces) {
        return home.refuse_excess("iov count", count, packet::max_pieces);
    }
    if (length > home.max_message()) {
        return home.refuse_excess("length", length, home.max_message());
    }
    const std::lock_guard guard(home.lock());
    ucs_status_t status = UCS_OK;
    packet* item = ep.admit(id, false, status);
    if (item == nullptr) {
        return status;
    }
    channel& wire = home.wire();
    link& to = *ep.attached_link();
    const auto* header_bytes = static_cast<const std::byte*>(header);
    if (length > to.max_payload) [[unlikely]] {
        std::array<std::byte, mtu_bytes(IBV_MTU_4096)> whole;
        flatten(std::copy_n(header_bytes, header_length, whole.data()), pieces);
        wire.release(*item);
        wire.send_in_fragments(to, &ep, id, {whole.data(), length});
        return UCS_OK;
    }
    std::copy_n(header_bytes, header_length, item->payload());
    item->length = header_length;
    for (const uct_iov_t& piece : pieces) {
        if (length_of(piece) > 0) {
            item->user_pieces()[item->pieces++] = {be32(length_of(piece)), local_key_of(piece.memh),
                                                   be64(reinterpret_cast<uintptr_t>(piece.buffer))};
        }
    }
    item->completion = completion;
    wire.mark_gathered(*item, false);
    wire.send(to, *item, &ep, id | (completion != nullptr ? packet_kind::wants_ack : 0),
              header_length);
    return UCS_INPROGRESS;
}

bool ud_ep::can_send() const noexcept {
    return attached_link()->window_open() && owner().wire().has_packets();
}

void ud_ep::wait() noexcept {
    if (link& to = *attached_link(); !to.window_open()) {
        to.busy->waiters.push_back(*this);
    } else {
        owner().retry_later(*this); // packets come back with no event of their own
    }
}

ucs_status_t ud_ep::pending_add(uct_pending_req_t& request, unsigned flags) noexcept {
    const std::lock_guard guard(owner().lock());
    if (pending_.empty()) {
        // On a closed endpoint the retry fails, and tells why.
        if (state_ > state::invalidated || can_send()) {
            return UCS_ERR_BUSY;
        }
        if (state_ == state::open) {
            wait();
        }
    }
    pending_.push_back(request, flags);
    is_clear_ = false;
    return UCS_OK;
}

void ud_ep::pending_purge(uct_pending_purge_callback_t callback, void* arg) noexcept {
    const std::lock_guard guard(owner().lock());
    pending_.purge(callback, arg);
    is_clear_ = state_ == state::open && pending_.empty();
}

bool ud_ep::can_be_served_asynchronously() const noexcept {
    return state_ == state::open && (pending_.empty() || pending_.front_is_async());
}

unsigned ud_ep::serve() noexcept {
    ud_iface& home = owner();
    if (state_ == state::invalidated) {
        fail(link_loss::invalidated);
    }
    unsigned callbacks = 0;
    is_served_ = true;
    if (state_ == state::failing) {
        // Completions come before the report, and those of packets that the adapter holds, too.
        home.wire().cancel(*this, status_of(loss_));
        home.complete_now(*this);
    }
    if (state_ == state::failing) {
        state_ = state::closed;
        home.report_failure(this, status_of(loss_), lost_peer_ ? *lost_peer_ : peer_name{},
                            describe(loss_));
        ++callbacks;
    } else if (state_ == state::open && !pending_.empty()) {
        const ucs_status_t status = can_send() ? pending_.dispatch_one() : UCS_ERR_NO_RESOURCE;
        const bool moved = status == UCS_OK || status == UCS_INPROGRESS;
        callbacks += moved ? 1 : 0;
        if (state_ == state::open && !pending_.empty()) {
            moved ? home.wake(*this) : wait();
        }
        is_clear_ = state_ == state::open && pending_.empty();
    }
    is_served_ = false;
    if (state_ == state::destroyed) {
        delete this;
    }
    return callbacks;
}

ucs_status_t ud_ep::flush(unsigned flags, uct_completion_t* completion) noexcept {
    ud_iface& home = owner();
    const std::lock_guard guard(home.lock());
    if ((flags & UCT_FLUSH_FLAG_CANCEL) != 0) {
        home.wire().cancel(*this, UCS_ERR_CANCELED);
        leave_link();
        state_ = std::max(state_, state::closed);
    } else if (state_ != state::peer_gone) {
        if (const ucs_status_t status = pass_gate()) {
            return status;
        }
    }
    if (home.wire().is_waiting(this, completion == nullptr)) {
        const bool tracked =
            completion == nullptr || (attached_link() != nullptr &&
                                      home.wire().send_flush(*attached_link(), this, completion));
        return tracked ? UCS_INPROGRESS : UCS_ERR_NO_RESOURCE;
    }
    if (!home.has_completions_of(*this)) {
        return UCS_OK;
    }
    if (completion != nullptr) {
        home.on_finished(this, *completion, UCS_OK);
    }
    return UCS_INPROGRESS;
}

ucs_status_t ud_ep::check() noexcept {
    const std::lock_guard guard(owner().lock());
    if (state_ == state::peer_gone) {
        fail(loss_);
    } else if (state_ == state::open) {
        owner().wire().check(*this);
    }
    return UCS_OK; // a failure goes to the error handler
}

ucs_status_t ud_ep::invalidate() noexcept {
    const std::lock_guard guard(owner().lock());
    if (state_ == state::open) {
        state_ = state::invalidated;
        owner().wake(*this);
    }
    return UCS_OK;
}

bool ud_ep::is_connected(const abi::peer_address& peer) noexcept {
    const std::lock_guard guard(owner().lock());
    return attached_link() != nullptr &&
           !why_unreadable(peer.iface, peer.iface_length, sizeof(channel_address)) &&
           read_address<channel_address>(peer.iface, 0).id.host() == attached_link()->peer_id;
}

void ud_ep::remember_peer(const link& peer) noexcept {
    lost_peer_.reset(new (std::nothrow)
                         peer_name{owner().local_port().address(), peer.destination.qpn.host()});
    if (lost_peer_) {
        lost_peer_->port.lid = peer.destination.av.dlid;
        lost_peer_->port.gid = peer.destination.av.dgid;
    }
}

void ud_ep::leave_link() noexcept {
    owner().wire().detach(*this);
    owner().rest(*this);
    is_clear_ = false;
}

void ud_ep::fail(link_loss loss) noexcept {
    if (const link* peer = attached_link()) {
        remember_peer(*peer);
        owner().wire().cancel(*this, status_of(loss));
        leave_link();
    }
    loss_ = loss;
    state_ = state::failing;
    is_clear_ = false;
    owner().wake(*this);
}

void ud_ep::on_link_lost(const link& gone, link_loss loss, bool lost_data) noexcept {
    remember_peer(gone);
    if (lost_data || !pending_.empty() || state_ == state::invalidated ||
        loss == link_loss::device_failed) {
        fail(loss);
        return;
    }
    loss_ = loss;
    state_ = state::peer_gone;
    is_clear_ = false;
    owner().rest(*this);
}

// Messages that were copied still go out, unless they would follow a canceled one.
void ud_ep::destroy() noexcept {
    ud_iface& home = owner();
    const std::lock_guard guard(home.lock());
    if (const unsigned forgotten = pending_.purge(nullptr, nullptr)) {
        ucs_warn("%s: destroying an endpoint with %u pending requests; purge them first",
                 home.name(), forgotten);
    }
    if (home.wire().holds_memory_of(*this)) {
        home.wire().cancel(*this, UCS_ERR_CANCELED);
    }
    leave_link();
    state_ = state::destroyed;
    home.complete_now(*this);
    if (!is_served_) {
        delete this;
    }
}

} // namespace mlx4
