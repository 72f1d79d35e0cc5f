// SPDX-License-Identifier: BSD-3-Clause
// Wraps the interface's table of operations, and its table of handlers for active messages.
#include "uct_mlx4/report/observer.h"

#include "abi/raw_ucp.h"
#include "uct_mlx4/report/process_report.h"

#include <algorithm>
#include <span>

namespace mlx4::report {
namespace {

using iov_list = std::span<const uct_iov_t>;
using eager_header = abi::raw::ucp_eager_first_hdr;

size_t length_of(iov_list iovs) noexcept {
    size_t length = 0;
    for (const uct_iov_t& iov : iovs) {
        length += iov.length * iov.count;
    }
    return length;
}

bool is_tracing() noexcept {
    return ucs_log_is_enabled(UCS_LOG_LEVEL_TRACE_DATA);
}

class observer final : public figure_source {
public:
    observer(interface& iface, const char* transport, void (*update_counters)(interface&))
        : figure_source({transport, iface.local_port().name()}), iface_(iface), inner_(iface.ops()),
          update_counters_(update_counters) {}

    // From here on the interface owns the observer.
    void attach() noexcept {
        iface_.observer() = this;
        iface_.counters().on_trouble = [](bool is_first_failure) noexcept {
            is_first_failure ? save_now() : note_activity();
        };
        wrap_life_cycle(iface_.ops());
        wrap_messages(iface_.ops());
        wrap_transfers(iface_.ops());
    }

    figures read() const noexcept override {
        figures all;
        std::ranges::transform(counts_, all.values.begin(), &counter::get);
        iface_counters& kept = iface_.counters();
        all[figure::ring_messages] = kept.ring_messages.get();
        all[figure::waits_for_connection] = kept.waits_for(wait_reason::connection).get();
        all[figure::waits_for_credits] = kept.waits_for(wait_reason::credits).get();
        all[figure::waits_for_send_queue] = kept.waits_for(wait_reason::send_queue).get();
        all[figure::waits_for_completion_queue] =
            kept.waits_for(wait_reason::completion_queue).get();
        all[figure::waits_for_buffers] = kept.waits_for(wait_reason::buffers).get();
        all[figure::waits_for_order] = kept.waits_for(wait_reason::order).get();
        all[figure::packets_resent] = kept.packets_resent.get();
        all[figure::packets_lost] = kept.packets_lost.get();
        all[figure::duplicate_packets] = kept.duplicate_packets.get();
        all[figure::receive_overflows] = kept.receive_overflows.get();
        all[figure::requests_replayed] = kept.requests_replayed.get();
        all[figure::refused_srq_growths] = kept.refused_srq_growths.get();
        all[figure::port_events] = kept.port_events.get();
        all[figure::endpoint_failures] = kept.endpoint_failures.get();
        all[figure::refused_registrations] = kept.refused_registrations.get();
        all[figure::qps] = kept.qps_created.get();
        return all;
    }

private:
    // The user's handler for one id of active messages. UCX's table has deliver() in its place.
    struct displaced_handler {
        observer* owner;
        uct_am_callback_t callback;
        void* arg;
    };

    // Keeps a copy of what a bcopy message's callback packs, or of its first `most` bytes.
    struct packer {
        uct_pack_callback_t callback;
        void* arg;
        size_t most;
        std::string copy;

        static size_t pack(void* to, void* self) noexcept {
            auto& user = *static_cast<packer*>(self);
            const size_t length = user.callback(to, user.arg);
            abi::at_c_boundary("mlx4: observe a message", [&] {
                user.copy.assign(static_cast<char*>(to), std::min(length, user.most));
                return UCS_OK;
            });
            return length;
        }
    };

    static observer& of(uct_iface_h handle) noexcept {
        return *static_cast<observer*>(abi::base_iface::from<interface>(handle).observer());
    }

    void add(figure which, uint64_t amount = 1) noexcept {
        counts_[static_cast<size_t>(which)].add(amount);
        note_activity();
    }

    // Counts an operation unless it was refused, and passes on its status or length.
    template <class Result>
    Result count(Result result, figure operations, figure bytes, size_t length) noexcept {
        if (result >= 0) {
            add(operations);
            add(bytes, length);
        }
        return result;
    }

    // UCP sends a long eager message in fragments, and the first tells the length of the whole.
    void count_if_long(const std::string& first_fragment) noexcept {
        eager_header header{};
        first_fragment.copy(reinterpret_cast<char*>(&header), sizeof header);
        if (header.total_len >= long_message) {
            add(figure::long_copied_messages);
            add(figure::long_copied_bytes, header.total_len);
        }
    }

    void trace(uct_am_trace_type_t type, uint8_t id, const void* data, size_t length) noexcept {
        char text[256] = "";
        iface_.describe_am(type, id, data, length, text, sizeof text - 1);
        // A release build of UCX drops whatever is logged at a level above debug.
        ucs_debug("%s: %s am_id %d len %zu %s", iface_.name(),
                  type == UCT_AM_TRACE_TYPE_SEND ? "TX" : "RX", id, length, text);
    }

    // Counts a sent message and traces it. UCX's tracer needs it in one piece, as its receiver sees
    // it.
    ucs_status_t sent(ucs_status_t status, uint8_t id, const void* header, size_t header_length,
                      iov_list payload, bool can_read_payload = true) noexcept {
        if (status >= 0 && is_tracing()) {
            abi::at_c_boundary("mlx4: trace a message", [&] {
                std::string whole;
                whole.append(static_cast<const char*>(header), header_length);
                for (const uct_iov_t& iov : can_read_payload ? payload : iov_list()) {
                    whole.append(static_cast<const char*>(iov.buffer), iov.length * iov.count);
                }
                trace(UCT_AM_TRACE_TYPE_SEND, id, whole.data(), whole.size());
                return UCS_OK;
            });
        }
        return count(status, figure::messages_sent, figure::bytes_sent,
                     header_length + length_of(payload));
    }

    static ucs_status_t deliver(void* arg, void* data, size_t length, unsigned flags) noexcept {
        const auto& user = *static_cast<displaced_handler*>(arg);
        observer& self = *user.owner;
        self.count(UCS_OK, figure::messages_received, figure::bytes_received, length);
        if (is_tracing()) {
            self.trace(UCT_AM_TRACE_TYPE_RECV, &user - self.handlers_.data(), data, length);
        }
        const ucs_status_t status = user.callback(user.arg, data, length, flags);
        self.displace_new_handlers();
        return status;
    }

    // Puts deliver() in front of each handler that the user has set since the last call.
    // uct_iface_set_am_handler() does not tell the transport, so this runs in each operation after
    // which a message could arrive.
    void displace_new_handlers() noexcept {
        const auto table = iface_.am_handlers();
        for (size_t id = 0; id < table.size(); ++id) {
            if (std::atomic_ref(table[id].cb).load(std::memory_order_acquire) == deliver) {
                continue;
            }
            const std::lock_guard guard(iface_.lock());
            if (table[id].cb != deliver) {
                handlers_[id] = {this, table[id].cb, table[id].arg};
                table[id].arg = &handlers_[id];
                std::atomic_ref(table[id].cb).store(deliver, std::memory_order_release);
            }
        }
    }

    // Wraps an operation whose first argument is the interface.
    template <auto slot, class... Args>
    static auto after_displacing(uct_iface_h handle, Args... args) noexcept {
        of(handle).displace_new_handlers();
        return (of(handle).inner_.*slot)(handle, args...);
    }

    static void wrap_life_cycle(uct_iface_ops_t& ops) noexcept {
        ops.iface_get_address = after_displacing<&uct_iface_ops_t::iface_get_address>;
        ops.iface_progress_enable = after_displacing<&uct_iface_ops_t::iface_progress_enable>;
        ops.iface_event_arm = after_displacing<&uct_iface_ops_t::iface_event_arm>;
        ops.iface_progress = [](uct_iface_h handle) {
            const unsigned events = after_displacing<&uct_iface_ops_t::iface_progress>(handle);
            if (events > 0) { // so that they are current if the process exits without closing
                of(handle).update_counters_(of(handle).iface_);
            }
            return events;
        };
        ops.ep_create = [](const uct_ep_params_t* params, uct_ep_h* created) {
            of(params->iface).displace_new_handlers();
            note_activity();
            return of(params->iface).inner_.ep_create(params, created);
        };
        ops.iface_close = [](uct_iface_h handle) {
            const std::unique_ptr<observer> self(&of(handle));
            self->update_counters_(self->iface_);
            retire(*self);
            self->inner_.iface_close(handle);
        };
    }

    static void wrap_messages(uct_iface_ops_t& ops) noexcept {
        ops.ep_am_short = [](uct_ep_h ep, uint8_t id, uint64_t header, const void* payload,
                             unsigned length) {
            observer& self = of(ep->iface);
            const uct_iov_t iov{const_cast<void*>(payload), length, nullptr, 0, 1};
            return self.sent(self.inner_.ep_am_short(ep, id, header, payload, length), id, &header,
                             sizeof header, {&iov, 1});
        };
        ops.ep_am_short_iov = [](uct_ep_h ep, uint8_t id, const uct_iov_t* iov, size_t iovs) {
            observer& self = of(ep->iface);
            return self.sent(self.inner_.ep_am_short_iov(ep, id, iov, iovs), id, "", 0,
                             {iov, iovs});
        };
        ops.ep_am_zcopy = [](uct_ep_h ep, uint8_t id, const void* header, unsigned header_length,
                             const uct_iov_t* iov, size_t iovs, unsigned flags,
                             uct_completion_t* done) {
            observer& self = of(ep->iface);
            return self.sent(
                self.inner_.ep_am_zcopy(ep, id, header, header_length, iov, iovs, flags, done), id,
                header, header_length, {iov, iovs}, !self.iface_.domain().has_gpudirect());
        };
        ops.ep_am_bcopy = [](uct_ep_h ep, uint8_t id, uct_pack_callback_t pack, void* arg,
                             unsigned flags) {
            observer& self = of(ep->iface);
            const bool is_first_fragment =
                id == abi::raw::ucp_am_id_eager_first && self.iface_.ucp();
            packer packed{pack, arg, is_tracing() ? SIZE_MAX : sizeof(eager_header), {}};
            const ssize_t length =
                is_tracing() || is_first_fragment
                    ? self.inner_.ep_am_bcopy(ep, id, packer::pack, &packed, flags)
                    : self.inner_.ep_am_bcopy(ep, id, pack, arg, flags);
            if (is_tracing() && std::ssize(packed.copy) == length) {
                self.trace(UCT_AM_TRACE_TYPE_SEND, id, packed.copy.data(), length);
            }
            if (is_first_fragment && length >= 0) {
                self.count_if_long(packed.copy);
            }
            return self.count(length, figure::messages_sent, figure::bytes_sent, length);
        };
    }

    template <auto slot, figure operations, figure bytes>
    static ucs_status_t zero_copy(uct_ep_h ep, const uct_iov_t* iov, size_t iovs, uint64_t address,
                                  uct_rkey_t key, uct_completion_t* done) noexcept {
        observer& self = of(ep->iface);
        const ucs_status_t status = (self.inner_.*slot)(ep, iov, iovs, address, key, done);
        return self.count(status, operations, bytes, status >= 0 ? length_of({iov, iovs}) : 0);
    }

    template <auto slot, class... Args>
    static ucs_status_t atomic(uct_ep_h ep, Args... args) noexcept {
        observer& self = of(ep->iface);
        const ucs_status_t status = (self.inner_.*slot)(ep, args...);
        self.add(figure::atomics, status >= 0 ? 1 : 0);
        return status;
    }

    static void wrap_transfers(uct_iface_ops_t& ops) noexcept {
        using table = uct_iface_ops_t;
        ops.ep_put_short = [](uct_ep_h ep, const void* data, unsigned length, uint64_t address,
                              uct_rkey_t key) {
            observer& self = of(ep->iface);
            return self.count(self.inner_.ep_put_short(ep, data, length, address, key),
                              figure::puts, figure::put_bytes, length);
        };
        ops.ep_put_bcopy = [](uct_ep_h ep, uct_pack_callback_t pack, void* arg, uint64_t address,
                              uct_rkey_t key) {
            observer& self = of(ep->iface);
            const ssize_t length = self.inner_.ep_put_bcopy(ep, pack, arg, address, key);
            return self.count(length, figure::puts, figure::put_bytes, length);
        };
        ops.ep_get_bcopy = [](uct_ep_h ep, uct_unpack_callback_t unpack, void* arg, size_t length,
                              uint64_t address, uct_rkey_t key, uct_completion_t* done) {
            observer& self = of(ep->iface);
            return self.count(self.inner_.ep_get_bcopy(ep, unpack, arg, length, address, key, done),
                              figure::gets, figure::get_bytes, length);
        };
        ops.ep_put_zcopy = zero_copy<&table::ep_put_zcopy, figure::puts, figure::put_bytes>;
        ops.ep_get_zcopy = zero_copy<&table::ep_get_zcopy, figure::gets, figure::get_bytes>;
        ops.ep_atomic32_post = atomic<&table::ep_atomic32_post>;
        ops.ep_atomic64_post = atomic<&table::ep_atomic64_post>;
        ops.ep_atomic32_fetch = atomic<&table::ep_atomic32_fetch>;
        ops.ep_atomic64_fetch = atomic<&table::ep_atomic64_fetch>;
        ops.ep_atomic_cswap32 = atomic<&table::ep_atomic_cswap32>;
        ops.ep_atomic_cswap64 = atomic<&table::ep_atomic_cswap64>;
    }

    interface& iface_;
    const uct_iface_ops_t inner_;
    void (*const update_counters_)(interface&);
    std::array<counter, figure_count> counts_;
    std::array<displaced_handler, UCT_AM_ID_MAX> handlers_{};
};

} // namespace

void observe_if_wanted(interface& iface, const char* transport,
                       void (*update_counters)(interface&)) {
    const char* const setting = iface.domain().settings().report;
    if (is_wanted(setting) || is_tracing()) {
        auto watcher = std::make_unique<observer>(iface, transport, update_counters);
        if (is_wanted(setting)) {
            enlist(*watcher, setting);
        }
        watcher.release()->attach();
    }
}

} // namespace mlx4::report
