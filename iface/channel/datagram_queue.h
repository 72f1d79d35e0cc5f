// SPDX-License-Identifier: BSD-3-Clause
// A UD QP with its own CQ and receive buffers. It sends and receives, and promises nothing.
#pragma once

#include "engine/engine.h"
#include "iface/channel/packet.h"
#include "iface/receive_pool.h"

namespace mlx4 {

class datagram_queue {
public:
    static constexpr unsigned max_inline = engine::max_inline_datagram;
    static constexpr unsigned idle_buffers = 16; // posted before there is any peer
    // What a receive buffer holds before a packet's payload.
    static constexpr unsigned prefix = engine::grh_bytes + sizeof(packet_header);

    struct sizes {
        uint32_t qkey;
        unsigned send_slots;
        unsigned max_posted;
        unsigned max_buffers;
    };

    datagram_queue(interface& iface, engine::blueflame& reg, const receive_layout& layout,
                   const sizes& wanted, std::function<void(lock_proof)> on_event);

    uint32_t qpn() const noexcept { return qp_->qp_num; }
    uint32_t qkey() const noexcept { return qkey_; }
    watched_cq& cq() noexcept { return cq_; }
    engine::cq_reader& reader() noexcept { return reader_; }
    receive_pool& buffers() noexcept { return buffers_; }

    // Sending. There must be room.
    MLX4_INLINE bool has_room() noexcept { return sends_.is_in_run() || sends_.room() > reserve; }

    // Inline. `bytes` must be followed by engine::padding.
    MLX4_INLINE void send_padded(const engine::datagram_address& to, const void* bytes,
                                 unsigned length, engine::request_flags flags) noexcept {
        sends_.post_now(flags, blueflame_, [&](engine::request_writer request) MLX4_INLINE_LAMBDA {
            request.set_destination(to);
            return request.inline_datagram(static_cast<const std::byte*>(bytes), length);
        });
    }
    // The same from a buffer of any size.
    void send_copy(const engine::datagram_address& to, std::span<const std::byte> bytes,
                   engine::request_flags flags) noexcept;

    // The fast path, after try_claim(): `write_head` writes the first `Head` bytes in place.
    MLX4_INLINE bool try_claim() noexcept { return sends_.try_claim(); }
    template <unsigned Head>
    MLX4_INLINE void send_claimed(const engine::datagram_address& to, auto&& write_head,
                                  const void* rest, unsigned length, bool is_urgent) noexcept {
        const engine::request_writer request = sends_.next();
        request.set_destination(to);
        sends_.post_claimed(request, request.short_datagram<Head>(write_head, rest, length), {},
                            {.solicited = is_urgent}, blueflame_);
    }

    // For a packet that the adapter is to fetch.
    MLX4_INLINE void mark_gathered(packet& item) const noexcept {
        item.flags |= packet::gathered;
        item.last_post = retired_ - 1; // a post that is done, until it is sent
    }
    // Sets the packet's last_post. A first post asks for no completion, since the packet's
    // acknowledgement shows that the adapter has read it.
    void send_gathered(const engine::datagram_address& to, packet& item, bool is_urgent) noexcept;

    bool is_done(uint32_t post) const noexcept { return precedes(post, retired_); }
    // Makes sure that a completion will cover all posts so far. `to` may be any peer.
    void request_signal(const engine::datagram_address& to) noexcept;
    bool await(uint32_t post) const noexcept;
    // Waits until the adapter has sent the last copy that was signalled, and so all before it.
    void drain() const noexcept;
    uint32_t post_of(engine::completion entry) const noexcept {
        return retired_ + static_cast<uint16_t>(entry.request_index() - sends_.tail());
    }
    void retire(engine::completion entry) noexcept {
        retired_ += sends_.retire_through(entry.request_index());
    }
    // Takes the completions of sends out of the CQ, and leaves the rest for the next poll.
    void retire_ahead() noexcept;

    // Receiving. The buffer of the next receive completion, which goes back by repost() unless
    // somebody keeps it.
    using buffer = engine::receive_wq::buffer;
    MLX4_INLINE buffer take_received() noexcept { return receives_.take(); }
    MLX4_INLINE static std::byte* payload_in(const buffer& received) noexcept {
        return received.address() + prefix;
    }
    MLX4_INLINE void repost(const buffer& received) noexcept { receives_.post(received); }

    unsigned posted() const noexcept { return receives_.posted(); }
    // Whether a received buffer can be kept, and enough be left to hear acknowledgements.
    bool can_spare_a_buffer() noexcept { return is_well_stocked() || buffers_.ensure_free(); }
    MLX4_INLINE bool is_well_stocked() const noexcept {
        constexpr unsigned least = 2;
        return receives_.posted() > least;
    }

    // Posts buffers in place of those that were kept, and tells the adapter of all that changed.
    MLX4_INLINE void publish() noexcept {
        if (receives_.posted() < wanted_posted_) [[unlikely]] {
            top_up(wanted_posted_);
        }
        receives_.publish();
        reader_.publish();
    }

    // Posts those buffers at once, so that the pool knows whether the next handler may keep its
    // own. It leaves room for the buffer that the running poll has yet to repost.
    void replace_kept() noexcept { top_up(wanted_posted_ - 1); }

    // Keeps enough buffers posted for bursts of several times this size.
    void expect_burst(unsigned packets) noexcept;
    // Keeps a buffer posted for each, besides those of an idle queue.
    void expect_peers(unsigned peers) noexcept;

    // After an error CQE: resets the QP, losing what was in it. Throws if the adapter refuses.
    void restart();

private:
    static constexpr unsigned reserve = 1; // slots, for request_signal()

    void start_qp();
    void top_up(unsigned wanted) noexcept;

    engine::request_queue sends_;
    uint32_t retired_ = 0; // posts are numbered from 0, and those before this are done
    std::optional<uint32_t> last_signalled_copy_;
    engine::blueflame& blueflame_;
    engine::receive_wq receives_;
    unsigned send_slots_;
    unsigned wanted_posted_;
    unsigned max_posted_;
    uint32_t buffer_bytes_;
    uint32_t qkey_;
    interface& iface_;
    receive_pool buffers_;
    watched_cq cq_;
    engine::cq_reader reader_;
    engine::qp_ptr qp_;
};

} // namespace mlx4
