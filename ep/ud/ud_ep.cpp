// SPDX-License-Identifier: BSD-3-Clause
// Sends active messages on a link, and ends with it.
#include "ep/ud/ud_ep.h"

#include "base/common_case.h"

namespace mlx4 {

ud_ep::ud_ep(lock_proof held, ud_iface& home, const uct_ep_params_t& params) {
    iface = home.handle();
    const abi::peer_address peer = abi::address_of(params);
    home.links(held).attach(*this, read_address<channel_address>(peer.iface, peer.iface_length));
    home.set_idle(held, *this);
}

void ud_ep::fail_if_peer_gone(lock_proof held) noexcept {
    if (state_.has(gate::peer_gone) && !state_.has_ended()) {
        fail(held, state_.cause());
    }
}

MLX4_NOINLINE ucs_status_t ud_ep::admit_slowly(lock_proof held, uint8_t id) noexcept {
    if (id >= UCT_AM_ID_MAX) {
        return owner().refuse_excess("active message id", id, UCT_AM_ID_MAX - 1);
    }
    fail_if_peer_gone(held);
    return state_.admit();
}

MLX4_INLINE packet* ud_ep::admit(lock_proof held, uint8_t id, uint8_t pool,
                                 ucs_status_t& status) noexcept {
    if (!state_.is_open() || id >= UCT_AM_ID_MAX) [[unlikely]] {
        status = admit_slowly(held, id);
        if (status != UCS_OK) {
            return nullptr;
        }
    }
    status = UCS_ERR_NO_RESOURCE;
    link& to = *attached_link();
    return to.window_open() ? owner().links(held).new_packet(to, pool) : nullptr;
}

MLX4_INLINE ucs_status_t ud_ep::send_inline(uint8_t id, size_t length, auto&& fill) noexcept {
    ud_iface& home = owner();
    if (length > channel::max_inline_payload) [[unlikely]] {
        return home.refuse_excess("length", length, channel::max_inline_payload);
    }
    const async_guard held(home.lock());
    ucs_status_t status = UCS_OK;
    packet* item = admit(held, id, 0, status);
    if (item == nullptr) [[unlikely]] {
        return status;
    }
    fill(item->payload());
    home.links(held).send(*attached_link(), *item, this, id, length);
    return UCS_OK;
}

struct ud_ep::short_send {
    static bool is_common(uct_ep_h, uint8_t, uint64_t, const void*, unsigned length) noexcept {
        return engine::is_one_or_two_words(length);
    }

    MLX4_INLINE static ucs_status_t run(uct_ep_h handle, uint8_t id, uint64_t header,
                                        const void* payload, unsigned length) noexcept {
        ud_ep& ep = from(handle);
        if (length <= channel::max_short_rest && id < UCT_AM_ID_MAX) [[likely]] {
            ud_iface& home = ep.owner();
            const async_guard held(home.lock());
            if (ep.state_.is_open() && home.links(held).try_send_short(*ep.attached_link(), &ep, id,
                                                                       header, payload, length))
                [[likely]] {
                return UCS_OK;
            }
        }
        return run_slowly(handle, id, header, payload, length);
    }

    MLX4_NOINLINE static ucs_status_t run_slowly(uct_ep_h handle, uint8_t id, uint64_t header,
                                                 const void* payload, unsigned length) noexcept {
        return from(handle).send_inline(id, sizeof header + length, [&](std::byte* to) {
            std::memcpy(to, &header, sizeof header);
            std::copy_n(static_cast<const std::byte*>(payload), length, to + sizeof header);
        });
    }
};

ucs_status_t ud_ep::am_short(uct_ep_h handle, uint8_t id, uint64_t header, const void* payload,
                             unsigned length) noexcept {
    return run_by_case<short_send>(handle, id, header, payload, length);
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
    const async_guard held(ep.owner().lock());
    ucs_status_t status = UCS_OK;
    packet* item = ep.admit(held, id, packet::large, status);
    if (item == nullptr) [[unlikely]] {
        return ep.state_.lose_software_atomic(ep.owner(), id).value_or(status);
    }
    channel& links = ep.owner().links(held);
    link& to = *ep.attached_link();
    const size_t length = pack(item->payload(), arg);
    if (length > to.max_payload()) [[unlikely]] {
        links.send_in_fragments(to, &ep, id, {item->payload(), length});
        links.release(*item);
        return static_cast<ssize_t>(length);
    }
    if (length > channel::max_inline_payload) {
        links.mark_gathered(*item);
    }
    links.send(to, *item, &ep, id, length);
    return static_cast<ssize_t>(length);
}

namespace {

// Like flatten(), but where the pieces may be a GPU's memory the adapter reads them.
bool copy_registered(lock_proof held, interface& iface, std::byte* to, iov_list pieces) noexcept {
    if (!iface.domain().has_gpudirect()) {
        flatten(to, pieces);
        return true;
    }
    return iface.with_loopback(held, [&](loopback& own) {
        const bool has_copied = own.gather(pieces);
        std::memcpy(to, own.buffer(), length_of(pieces));
        return has_copied;
    });
}

} // namespace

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
    const async_guard held(home.lock());
    ucs_status_t status = UCS_OK;
    packet* item = ep.admit(held, id, packet::zero_copy, status);
    if (item == nullptr) {
        return status;
    }
    channel& links = home.links(held);
    link& to = *ep.attached_link();
    const auto* header_bytes = static_cast<const std::byte*>(header);
    if (length > to.max_payload()) [[unlikely]] {
        links.release(*item);
        std::array<std::byte, mtu_bytes(IBV_MTU_4096)> whole;
        if (!copy_registered(held, home, std::copy_n(header_bytes, header_length, whole.data()),
                             pieces)) {
            return UCS_ERR_IO_ERROR;
        }
        links.send_in_fragments(to, &ep, id, {whole.data(), length});
        return UCS_OK;
    }
    std::copy_n(header_bytes, header_length, item->payload());
    item->length = header_length;
    for (const uct_iov_t& piece : pieces) {
        if (length_of(piece) > 0) {
            item->user_pieces()[item->pieces++] = buffer_of(piece);
        }
    }
    item->completion = completion;
    item->flags |= packet::completes;
    links.mark_gathered(*item);
    links.send(to, *item, &ep, id | (completion != nullptr ? packet_kind::wants_ack : 0),
               header_length);
    return UCS_INPROGRESS;
}

std::optional<wait_reason> ud_ep::what_is_lacking(lock_proof held) const noexcept {
    if (const link& to = *attached_link(); !to.window_open()) {
        return to.is_connected() ? wait_reason::credits : wait_reason::connection;
    }
    return owner().links(held).has_packets() ? std::nullopt : std::optional(wait_reason::buffers);
}

void ud_ep::wait_for(lock_proof held, wait_reason lacking) noexcept {
    if (lacking == wait_reason::buffers) {
        owner().wait_for_packets(held, *this);
    } else {
        attached_link()->busy()->waiters.push_back(*this);
    }
}

ucs_status_t ud_ep::pending_add(uct_pending_req_t& request, unsigned flags) noexcept {
    const async_guard held(owner().lock());
    fail_if_peer_gone(held);
    // On a closed endpoint the retry fails, and tells why.
    if (state_.current() >= phase::closed && state_.pending().empty()) {
        return UCS_ERR_BUSY;
    }
    if (state_.current() == phase::open) {
        const std::optional<wait_reason> lacking = what_is_lacking(held);
        if (state_.pending().empty()) {
            if (!lacking) {
                return UCS_ERR_BUSY;
            }
            wait_for(held, *lacking);
        }
        owner().counters().waits_for(lacking.value_or(wait_reason::order)).add();
    }
    state_.add_pending(request, flags);
    return UCS_OK;
}

void ud_ep::pending_purge(uct_pending_purge_callback_t callback, void* arg) noexcept {
    const async_guard held(owner().lock());
    state_.purge_pending(callback, arg);
}

bool ud_ep::may_be_served_asynchronously() const noexcept {
    return state_.current() == phase::open &&
           (state_.pending().empty() || state_.pending().front_is_async());
}

unsigned ud_ep::dispatch_pending(lock_proof held) noexcept {
    const bool has_moved = !what_is_lacking(held) && state_.dispatch_pending();
    if (state_.current() == phase::open && !state_.pending().empty()) {
        if (const std::optional<wait_reason> lacking = what_is_lacking(held)) {
            wait_for(held, *lacking);
        } else if (has_moved) {
            owner().turns(held).wake(*this);
        } else {
            owner().turns(held).retry_later(*this); // the request waits for something of its own
        }
    }
    return has_moved ? 1 : 0;
}

// Each callback may close or destroy the endpoint.
unsigned ud_ep::serve() noexcept {
    ud_iface& home = owner();
    const async_guard held(home.lock());
    home.set_idle(held, *this);
    if (state_.current() == phase::invalidated) {
        fail(held, failure(link_loss::invalidated));
    }
    unsigned callbacks = 0;
    is_served_ = true;
    const failure& cause = state_.cause();
    if (state_.current() == phase::failing) {
        // Completions come before the report, and those of packets that the adapter holds, too.
        home.links(held).cancel(*this, cause.status());
        home.complete_now(held, *this);
        state_.lose_pending_atomics(home);
    }
    if (state_.current() == phase::failing) {
        state_.advance(*this, phase::closed);
        home.report_failure(this, cause.status(), lost_peer_ ? *lost_peer_ : peer_name{},
                            cause.reason());
        ++callbacks;
    } else if (state_.current() == phase::open && !state_.pending().empty()) {
        callbacks += dispatch_pending(held);
    }
    is_served_ = false;
    if (state_.current() == phase::destroyed) {
        delete this;
    }
    return callbacks;
}

// A peer that has left may well have got everything first, so that is no failure here.
ucs_status_t ud_ep::flush(unsigned flags, uct_completion_t* completion) noexcept {
    ud_iface& home = owner();
    const async_guard held(home.lock());
    channel& links = home.links(held);
    if ((flags & UCT_FLUSH_FLAG_CANCEL) != 0) {
        links.cancel(*this, UCS_ERR_CANCELED);
        leave_link(held);
        state_.advance(*this, phase::closed, failure(UCS_ERR_CANCELED));
    } else if (const ucs_status_t status = state_.admit()) {
        return status;
    }
    if (links.is_waiting(this, completion == nullptr)) {
        const bool is_tracked =
            completion == nullptr ||
            (attached_link() != nullptr && links.send_flush(*attached_link(), this, completion));
        return is_tracked ? UCS_INPROGRESS : UCS_ERR_NO_RESOURCE;
    }
    if (!home.has_completions_of(held, *this)) {
        return UCS_OK;
    }
    if (completion != nullptr) {
        home.complete_later(held, this, *completion, UCS_OK);
    }
    return UCS_INPROGRESS;
}

// A failure goes to the error handler, and to the completion if there is one.
ucs_status_t ud_ep::check(uct_completion_t* completion) noexcept {
    ud_iface& home = owner();
    const async_guard held(home.lock());
    fail_if_peer_gone(held);
    if (completion == nullptr) {
        if (state_.current() == phase::open) {
            home.links(held).check(*this);
        }
        return UCS_OK;
    }
    if (state_.current() == phase::failing) {
        home.complete_later(held, this, *completion, state_.cause().status());
        return UCS_INPROGRESS;
    }
    if (state_.has_ended()) {
        return state_.cause().status();
    }
    return home.links(held).send_check(*attached_link(), this, completion) ? UCS_INPROGRESS
                                                                           : UCS_ERR_NO_RESOURCE;
}

ucs_status_t ud_ep::invalidate() noexcept {
    const async_guard held(owner().lock());
    if (state_.current() == phase::open) {
        state_.advance(*this, phase::invalidated);
        owner().turns(held).wake(*this);
    }
    return UCS_OK;
}

bool ud_ep::is_connected(const abi::peer_address& peer) noexcept {
    const async_guard held(owner().lock());
    return attached_link() != nullptr &&
           !why_unreadable(peer.iface, peer.iface_length, sizeof(channel_address)) &&
           read_address<channel_address>(peer.iface, 0).id.host() == attached_link()->peer_id;
}

void ud_ep::remember_peer(lock_proof held, const link& peer) noexcept {
    lost_peer_.reset(new (std::nothrow) peer_name(owner().links(held).name_of(peer)));
}

void ud_ep::leave_link(lock_proof held) noexcept {
    owner().links(held).detach(*this);
    owner().set_idle(held, *this);
}

void ud_ep::fail(lock_proof held, const failure& cause) noexcept {
    if (const link* peer = attached_link()) {
        remember_peer(held, *peer);
        owner().links(held).cancel(*this, cause.status());
        leave_link(held);
    }
    state_.advance(*this, phase::failing, cause);
    owner().turns(held).wake(*this);
}

void ud_ep::on_link_lost(const link& gone, link_loss loss, bool lost_data) noexcept {
    MLX4_ASSERT(!state_.has_ended());
    const async_guard held(owner().lock());
    remember_peer(held, gone);
    if (lost_data || !state_.pending().empty() || state_.current() == phase::invalidated ||
        loss == link_loss::device_failed) {
        fail(held, failure(loss));
    } else {
        state_.lose_peer(*this, failure(loss));
        owner().set_idle(held, *this);
    }
}

// Messages that were copied still go out, unless they would follow a canceled one.
void ud_ep::destroy() noexcept {
    ud_iface& home = owner();
    const async_guard held(home.lock());
    state_.discard_pending(home.name());
    if (home.links(held).holds_memory_of(*this)) {
        home.links(held).cancel(*this, UCS_ERR_CANCELED);
    }
    leave_link(held);
    state_.advance(*this, phase::destroyed, failure(UCS_ERR_CANCELED));
    home.complete_now(held, *this);
    if (!is_served_) {
        delete this;
    }
}

} // namespace mlx4
