// SPDX-License-Identifier: BSD-3-Clause
// A channel's life: set-up, completions, timers and closing.
#include "iface/channel/channel.h"

#include "engine/describe.h"

#include <cmath>

namespace mlx4 {
namespace {

using namespace std::chrono_literals;

constexpr unsigned polls_between_clock_reads = 32;

} // namespace

channel::channel(interface& iface, channel_client& client, engine::blueflame& reg,
                 const receive_layout& layout, const channel_options& options)
    : queue_(iface, reg, layout, options.queue,
             [&client](lock_proof) { client.on_channel_event(); }),
      small_packets_(iface.adapter(), {.name = "small packets",
                                       .element_size = sizeof(packet) + small_packet_room,
                                       .first_count = 15}),
      iface_(iface), client_(client),
      options_(options), address_{iface.local_port().address(), be64(random_number()),
                                  be32(queue_.qpn()), be32(0)},
      max_message_(layout.payload_size), last_sweep_(protocol_now()),
      ticker_(iface, [this](lock_proof) {
          client_.on_channel_event();
          tick();
      }) {
    if (options.max_large_packets > 0) {
        large_packets_.emplace(iface.adapter(),
                               pool_geometry{.name = "send buffers",
                                             .element_size = sizeof(packet) + layout.payload_size,
                                             .first_count = 4,
                                             .max_growth = options.large_growth,
                                             .max_count = options.max_large_packets});
    }
    to_acknowledge_.reserve(options.max_poll);
}

void channel::listen() noexcept {
    arm(false);
}

channel::~channel() {
    active_.take_all_from(spare_);
    active_.for_each([](traffic& flow) { delete &flow; });
}

void channel::release_rare(packet& item) noexcept {
    const bool large = item.large;
    item.large = item.gathered = item.only_flushes = false;
    item.pieces = 0;
    item.completion = nullptr;
    (large ? *large_packets_ : small_packets_).put(item);
}

bool channel::is_with_adapter(const packet& item) const noexcept {
    return item.gathered && !broken_ && !queue_.is_done(item.last_post);
}

// Completions keep their order, so that a flush never passes what it covers.
void channel::finish(packet& item, ucs_status_t status) noexcept {
    item.status = status;
    if (is_with_adapter(item) || (item.completion != nullptr && !draining_.empty())) {
        draining_.push_back(item);
    } else {
        conclude(item);
    }
}

void channel::conclude(packet& item) noexcept {
    if (item.completion != nullptr) {
        client_.on_finished(item.owner, *item.completion, item.status);
    }
    release(item);
}

void channel::release_drained() noexcept {
    while (!draining_.empty() && !is_with_adapter(*draining_.front())) {
        conclude(draining_.pop_front());
    }
}

void channel::handle_other(const engine::cqe& entry) noexcept {
    if (entry.is_error()) {
        handle_error(entry);
    } else if (entry.is_send()) {
        queue_.retire(entry);
    } else {
        queue_.repost(queue_.take_received()); // none of ours carries immediate data
    }
    if (!draining_.empty()) {
        release_drained();
    }
}

// Any error stops a UD QP. Starting it again loses packets, which the protocol repairs.
void channel::handle_error(const engine::cqe& entry) noexcept {
    link* culprit = nullptr;
    if (entry.is_send()) {
        const uint32_t post = queue_.post_of(entry);
        const traffic* flow = active_.find([&](const traffic& candidate) {
            return candidate.unacknowledged.find([&](const packet& item) {
                return item.pieces > 0 && item.last_post == post;
            }) != nullptr;
        });
        culprit = flow != nullptr ? flow->owner : nullptr;
    }
    const ucs_status_t status = abi::at_c_boundary(iface_.name(), [&] {
        ucs_diag("%s: %s", iface_.name(), engine::describe(entry).c_str());
        queue_.restart();
        return UCS_OK;
    });
    if (status != UCS_OK) {
        lose_all(link_loss::device_failed);
    } else if (culprit != nullptr && entry.cause != engine::syndrome::flushed) {
        lose(*culprit, link_loss::bad_buffer);
    }
}

void channel::end_idle_poll() noexcept {
    queue_.publish();
    end_poll(0);
}

void channel::end_poll(unsigned packets) noexcept {
    has_chores_ = false;
    burst_ = packets == options_.max_poll ? burst_ + packets : 0;
    if (burst_ > 0) {
        queue_.expect_burst(burst_);
        queue_.publish();
        has_chores_ = true; // to see the burst end
    }
    if (std::exchange(stalled_, false)) {
        active_.for_each([&](traffic& flow) { transmit_unsent(*flow.owner); });
    }
    for (const link_token& token : to_acknowledge_) {
        if (link* peer = find(token); peer && peer->busy != nullptr && peer->busy->owes_ack) {
            send_bare(*peer, packet_kind::ack);
        }
    }
    to_acknowledge_.clear();
    if (polls_until_clock_ == 0) {
        polls_until_clock_ = polls_between_clock_reads;
        if (!active_.empty()) {
            if (const duration now = protocol_now();
                now - last_sweep_ >= options_.resend_timeout / 3) {
                sweep(now);
            }
        }
    }
}

unsigned channel::poll() noexcept {
    return poll([this](link& from, const message& item) { return accept(from, item, false); });
}

void channel::arm(bool any) noexcept {
    using wake_on = engine::cq_reader::wake_on;
    const wake_on condition = any ? wake_on::any : wake_on::solicited;
    if (!broken_ && !is_polled_) {
        queue_.cq().arm(lock_proof::of_handler(), queue_.reader(), condition);
    }
}

void channel::set_polled(bool is_polled) noexcept {
    if (std::exchange(is_polled_, is_polled) && !is_polled) {
        arm(stalled_ || !draining_.empty());
        if (queue_.reader().ready()) {
            queue_.cq().request_call();
        }
    }
}

bool channel::poll_and_arm(bool any) noexcept {
    // The bound keeps a flood from holding the lock for ever.
    constexpr unsigned max_rounds = 64;
    for (unsigned round = 0; round < max_rounds; ++round) {
        if (poll() < options_.max_poll) {
            arm(any || stalled_ || !draining_.empty());
            if (!queue_.reader().ready()) {
                return true;
            }
        }
    }
    arm(true);
    return false;
}

void channel::tick() noexcept {
    if (iface_.adapter().events().device_failed()) {
        lose_all(link_loss::device_failed);
    }
    sweep(protocol_now());
}

void channel::sweep(duration now) noexcept {
    // A longer pause means that this process was stopped, which is not the peer's fault.
    const duration elapsed = std::min<duration>(now - last_sweep_, 1s);
    last_sweep_ = now;
    if (std::exchange(has_doomed_, false)) {
        for (uint32_t index = 0; index < table_size_; ++index) {
            if (table_[index] != nullptr && table_[index]->status == link::state::doomed) {
                lose(*table_[index], link_loss::no_memory);
            }
        }
    }
    active_.for_each([&](traffic& flow) { sweep_link(flow, now, elapsed); });
}

bool channel::outlasts_silence(traffic& flow) const noexcept {
    constexpr int patience_of_idle_users = 4;
    bool is_awaited = flow.owner->users == nullptr;
    for (link_user* user = flow.owner->users; user != nullptr; user = user->next_user_) {
        if (user->can_probe()) {
            flow.silence = {};
            user->on_link_silent();
            return true;
        }
        is_awaited |= user->awaits_peer();
    }
    return !is_awaited && flow.silence <= patience_of_idle_users * options_.peer_timeout;
}

void channel::sweep_link(traffic& flow, duration now, duration elapsed) noexcept {
    link& peer = *flow.owner;
    const bool heard = std::exchange(flow.heard, false);
    const bool sending = !flow.unacknowledged.empty() || peer.status == link::state::connecting;
    if (flow.owes_ack) {
        send_bare(peer, packet_kind::ack);
    }
    if (!sending && flow.early == nullptr && flow.partial == nullptr) {
        flow.silence = flow.deadline = {};
        if (!heard && !flow.owes_ack && !flow.refused) {
            deactivate(flow);
        }
        return;
    }
    if (flow.deadline == duration{}) {
        flow.deadline = now + options_.resend_timeout;
        return;
    }
    flow.silence = heard ? duration{} : flow.silence + elapsed;
    if (flow.silence > options_.peer_timeout && !outlasts_silence(flow)) {
        give_up(peer);
    } else if (sending && now >= flow.deadline) {
        resend_after_timeout(peer);
        // Even the longest pause leaves many tries before the peer is given up.
        const double longest = to_seconds(std::min<duration>(options_.peer_timeout / 16, 1s));
        const double backed_off =
            to_seconds(options_.resend_timeout) * std::pow(options_.backoff, flow.retries);
        flow.deadline =
            now + std::max(from_seconds(std::min(backed_off, longest)), options_.resend_timeout);
    }
}

void channel::close() noexcept {
    constexpr unsigned naps_between_goodbyes = 5ms / deadline::nap_length;
    ticker_.stop(lock_proof::of_handler());
    closing_ = true;
    if (iface_.adapter().events().device_failed()) {
        lose_all(link_loss::device_failed);
        return;
    }
    // Each link ends when its peer answers the goodbye. One that has data left says it later.
    deadline limit(options_.close_timeout);
    bool last = options_.close_timeout == duration{};
    uint32_t next = 0;
    for (int64_t round = 0; !links_.empty() && !broken_; ++round) {
        while (poll() > 0) {
        }
        if (round % naps_between_goodbyes == 0 && next == table_size_) {
            next = 0;
            sweep(protocol_now());
        }
        for (next = last ? 0 : next; next < table_size_ && queue_.has_room(); ++next) {
            link* peer = table_[next];
            if (peer != nullptr && (last || peer->in_flight() == 0)) {
                introduce(*peer, packet_kind::goodbye);
            }
        }
        if (last) {
            break;
        }
        last = !limit.nap();
    }
    queue_.drain();
    lose_all(link_loss::goodbye);
}

} // namespace mlx4
