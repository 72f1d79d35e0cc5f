// SPDX-License-Identifier: BSD-3-Clause
// Sends active messages on a link, and ends with it.
#include "ep/ud/ud_ep.h"

#include "base/common_case.h"

namespace mlx4 {

ud_ep::ud_ep(ud_iface& home, const uct_ep_params_t& params) {
    iface = home.handle();
    const abi::peer_address peer = abi::address_of(params);
    home.attach(async_guard(home.lock()), *this,
                read_address<channel_address>(peer.iface, peer.iface_length));
}

void ud_ep::set_state(state next) noexcept {
    constexpr std::array names{"open",    "invalidated", "peer gone",
                               "failing", "closed",      "destroyed"};
    ucs_debug("%s: endpoint %p: %s -> %s", owner().name(), static_cast<void*>(this),
              names[static_cast<size_t>(state_)], names[static_cast<size_t>(next)]);
    MLX4_ASSERT(next >= state_ && next != state::open);
    state_ = next;
    is_clear_ = false;
}

ucs_status_t ud_ep::final_status() const noexcept {
    return loss_ == link_loss::none ? UCS_ERR_CANCELED : status_of(loss_);
}

// UCP would retry at once an operation that returns the error before the handler has run.
ucs_status_t ud_ep::check_state(lock_proof held) noexcept {
    if (state_ == state::peer_gone) {
        fail(held, loss_);
    }
    if (state_ >= state::closed) {
        return final_status();
    }
    const bool must_wait = state_ == state::failing || (!pending_.empty() && !is_served_);
    return must_wait ? UCS_ERR_NO_RESOURCE : UCS_OK;
}

MLX4_NOINLINE ucs_status_t ud_ep::admit_slowly(lock_proof held, uint8_t id) noexcept {
    if (id >= UCT_AM_ID_MAX) {
        return owner().refuse_excess("active message id", id, UCT_AM_ID_MAX - 1);
    }
    return check_state(held);
}

MLX4_INLINE packet* ud_ep::admit(lock_proof held, uint8_t id, uint8_t pool,
                                 ucs_status_t& status) noexcept {
    if (!is_clear_ || id >= UCT_AM_ID_MAX) [[unlikely]] {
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
            if (ep.is_clear_ && home.links(held).try_send_short(*ep.attached_link(), ep, id, header,
                                                                payload, length)) [[likely]] {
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
        return status;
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
    static_assert(packet::max_pieces <= loopback::max_pieces);
    std::array<ibv_sge, packet::max_pieces> list{};
    size_t count = 0;
    for (const uct_iov_t& piece : pieces) {
        if (const uint32_t length = length_of(piece); length > 0) {
            list[count++] = {reinterpret_cast<uintptr_t>(piece.buffer), length,
                             local_key_of(piece.memh).host()};
        }
    }
    return iface.with_loopback(held, [&](loopback& own) {
        const bool has_copied = own.gather({list.data(), count});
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
            item->user_pieces()[item->pieces++] = {be32(length_of(piece)), local_key_of(piece.memh),
                                                   be64(reinterpret_cast<uintptr_t>(piece.buffer))};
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
    if (state_ == state::peer_gone) {
        fail(held, loss_);
    }
    // On a closed endpoint the retry fails, and tells why.
    if (state_ >= state::closed && pending_.empty()) {
        return UCS_ERR_BUSY;
    }
    if (state_ == state::open) {
        const std::optional<wait_reason> lacking = what_is_lacking(held);
        if (pending_.empty()) {
            if (!lacking) {
                return UCS_ERR_BUSY;
            }
            wait_for(held, *lacking);
        }
        owner().counters().waits_for(lacking.value_or(wait_reason::order)).add();
    }
    pending_.push_back(request, flags);
    is_clear_ = false;
    return UCS_OK;
}

void ud_ep::pending_purge(uct_pending_purge_callback_t callback, void* arg) noexcept {
    const async_guard held(owner().lock());
    pending_.purge(callback, arg);
    update_is_clear();
}

bool ud_ep::can_be_served_asynchronously() const noexcept {
    return state_ == state::open && (pending_.empty() || pending_.front_is_async());
}

unsigned ud_ep::dispatch_pending(lock_proof held) noexcept {
    const ucs_status_t status =
        what_is_lacking(held) ? UCS_ERR_NO_RESOURCE : pending_.dispatch_one();
    const bool has_moved = status == UCS_OK || status == UCS_INPROGRESS;
    if (state_ == state::open && !pending_.empty()) {
        if (const std::optional<wait_reason> lacking = what_is_lacking(held)) {
            wait_for(held, *lacking);
        } else if (has_moved) {
            owner().set_ready(held, *this);
        } else {
            owner().leave_to_progress(held, *this); // the request waits for something of its own
        }
    }
    update_is_clear();
    return has_moved ? 1 : 0;
}

// Each callback may close or destroy the endpoint.
unsigned ud_ep::serve(lock_proof held) noexcept {
    ud_iface& home = owner();
    if (state_ == state::invalidated) {
        fail(held, link_loss::invalidated);
    }
    unsigned callbacks = 0;
    is_served_ = true;
    if (state_ == state::failing) {
        // Completions come before the report, and those of packets that the adapter holds, too.
        home.links(held).cancel(*this, status_of(loss_));
        home.complete_now(held, *this);
    }
    if (state_ == state::failing) {
        set_state(state::closed);
        home.report_failure(this, status_of(loss_), lost_peer_ ? *lost_peer_ : peer_name{},
                            describe(loss_));
        ++callbacks;
    } else if (state_ == state::open && !pending_.empty()) {
        callbacks += dispatch_pending(held);
    }
    is_served_ = false;
    if (state_ == state::destroyed) {
        delete this;
    }
    return callbacks;
}

ucs_status_t ud_ep::flush(unsigned flags, uct_completion_t* completion) noexcept {
    ud_iface& home = owner();
    const async_guard held(home.lock());
    channel& links = home.links(held);
    if ((flags & UCT_FLUSH_FLAG_CANCEL) != 0) {
        links.cancel(*this, UCS_ERR_CANCELED);
        leave_link(held);
        set_state(std::max(state_, state::closed));
    } else if (state_ != state::peer_gone) {
        if (const ucs_status_t status = check_state(held)) {
            return status;
        }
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
    if (state_ == state::peer_gone) {
        fail(held, loss_);
    }
    if (completion == nullptr) {
        if (state_ == state::open) {
            home.links(held).check(*this);
        }
        return UCS_OK;
    }
    if (state_ >= state::closed) {
        return final_status();
    }
    if (state_ == state::failing) {
        home.complete_later(held, this, *completion, final_status());
        return UCS_INPROGRESS;
    }
    return home.links(held).send_check(*attached_link(), this, completion) ? UCS_INPROGRESS
                                                                           : UCS_ERR_NO_RESOURCE;
}

ucs_status_t ud_ep::invalidate() noexcept {
    const async_guard held(owner().lock());
    if (state_ == state::open) {
        set_state(state::invalidated);
        owner().set_ready(held, *this);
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

void ud_ep::fail(lock_proof held, link_loss loss) noexcept {
    if (const link* peer = attached_link()) {
        remember_peer(held, *peer);
        owner().links(held).cancel(*this, status_of(loss));
        leave_link(held);
    }
    loss_ = loss;
    set_state(state::failing);
    owner().set_ready(held, *this);
}

void ud_ep::on_link_lost(const link& gone, link_loss loss, bool lost_data) noexcept {
    const auto held = lock_proof::of_handler();
    remember_peer(held, gone);
    if (lost_data || !pending_.empty() || state_ == state::invalidated ||
        loss == link_loss::device_failed) {
        fail(held, loss);
        return;
    }
    loss_ = loss;
    set_state(state::peer_gone);
    owner().set_idle(held, *this);
}

// Messages that were copied still go out, unless they would follow a canceled one.
void ud_ep::destroy() noexcept {
    ud_iface& home = owner();
    const async_guard held(home.lock());
    if (const unsigned forgotten = pending_.purge(nullptr, nullptr)) {
        ucs_warn("%s: destroying an endpoint with %u pending requests; purge them first",
                 home.name(), forgotten);
    }
    if (home.links(held).holds_memory_of(*this)) {
        home.links(held).cancel(*this, UCS_ERR_CANCELED);
    }
    leave_link(held);
    set_state(state::destroyed);
    home.complete_now(held, *this);
    if (!is_served_) {
        delete this;
    }
}

} // namespace mlx4
