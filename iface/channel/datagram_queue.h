// SPDX-License-Identifier: BSD-3-Clause
// A UD QP with its own CQ and receive buffers. It sends and receives, and promises nothing.
#pragma once

#include "engine/receive_ring.h"
#include "engine/send_ring.h"
#include "iface/channel/packet.h"
#include "iface/receive_pool.h"

namespace mlx4 {

class datagram_queue {
public:
    static constexpr unsigned stride = 256;
    static constexpr unsigned payload_offset =
        sizeof(engine::ctrl_seg) + sizeof(engine::datagram_seg);
    static constexpr unsigned max_inline = engine::inline_capacity(payload_offset, stride);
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

    // Sending. `flags` are those of the control segment.
    MLX4_INLINE bool has_room() noexcept { return run_ > 0 || sends_.room() > 0; }

    // Reads whole chunks from `bytes`, so max_inline of them must be readable.
    void send_inline(const engine::datagram_seg& to, const void* bytes, unsigned length,
                     uint32_t flags) noexcept;

    // The fast path, for what fits into one chunk, in the middle of a run. `write` gets the WQE,
    // writes an inline segment at payload_offset, and returns the WQE's length in units.
    MLX4_INLINE bool is_within_run() const noexcept { return run_ > 0; }
    MLX4_INLINE void send_within_run(const engine::datagram_seg& to, auto&& write) noexcept {
        --run_;
        std::byte* const wqe = sends_.next_slot();
        engine::segment_at<engine::datagram_seg>(wqe, sizeof(engine::ctrl_seg)) = to;
        engine::segment_at<engine::ctrl_seg>(wqe, 0).srqn_flags = be32(0);
        sends_.write_size(wqe, write(wqe));
        sends_.note_long_wqe(2);
        sends_.hand_over_within_lap<stride>(wqe, engine::opcode::send);
        sends_.announce(blueflame_, wqe, 2);
    }

    // The same from a buffer of any size.
    void send_copy(const engine::datagram_seg& to, std::span<const std::byte> bytes,
                   uint32_t flags) noexcept;

    // For a packet that the adapter is to fetch.
    MLX4_INLINE void mark_gathered(packet& item) const noexcept {
        item.flags |= packet::gathered;
        item.last_post = retired_ - 1; // which is done
    }
    // Always signalled. Returns the number of the post.
    uint32_t send_gathered(const engine::datagram_seg& to, packet& item, uint32_t flags) noexcept;

    bool is_done(uint32_t post) const noexcept { return precedes(post, retired_); }
    bool await(uint32_t post) const noexcept;
    // Waits until the adapter has sent the last copy that was signalled, and so all before it.
    void drain() const noexcept;
    uint32_t post_of(const engine::cqe& entry) const noexcept {
        return retired_ + static_cast<uint16_t>(entry.wqe_index.host() - sends_.tail());
    }
    void retire(const engine::cqe& entry) noexcept {
        retired_ += sends_.retire_through(entry.wqe_index.host());
    }
    // Takes the completions of sends out of the CQ, and leaves the rest for the next poll.
    void retire_ahead() noexcept;

    // Receiving. The buffer of the next receive CQE, which goes back by repost() or replace().
    MLX4_INLINE engine::data_seg take_received() noexcept {
        return receives_.single(receives_.complete());
    }
    MLX4_INLINE static std::byte* payload_in(const engine::data_seg& buffer) noexcept {
        return reinterpret_cast<std::byte*>(buffer.address.host()) + prefix;
    }
    MLX4_INLINE void repost(const engine::data_seg& buffer) noexcept {
        receives_.post_single(buffer);
    }

    // Whether a received buffer can be kept, and enough be left to hear acknowledgements.
    bool can_spare_a_buffer() noexcept { return is_well_stocked() || buffers_.ensure_free(); }
    MLX4_INLINE bool is_well_stocked() const noexcept {
        constexpr unsigned reserve = 2;
        return receives_.posted() > reserve;
    }

    // Posts buffers in place of those that were kept, and tells the adapter of all that changed.
    MLX4_INLINE void publish() noexcept {
        if (receives_.posted() < wanted_posted_) [[unlikely]] {
            top_up(wanted_posted_);
        }
        receives_.publish();
        reader_.publish();
    }

    // Does part of that at once, so that the pool knows whether the next handler may keep its
    // buffer. It leaves room for a buffer that the running poll has yet to repost.
    void replace_kept() noexcept { top_up(wanted_posted_ - 1); }

    // Keeps enough buffers posted for bursts of several times this size.
    void expect_burst(unsigned packets) noexcept;
    // Keeps a buffer posted for each, besides those of an idle queue.
    void expect_peers(unsigned peers) noexcept;

    // After an error CQE: resets the QP, losing what was in it. Throws if the adapter refuses.
    void restart();

private:
    std::byte* begin(const engine::datagram_seg& to, uint32_t& flags) noexcept;
    void finish(std::byte* wqe, unsigned units, uint32_t flags) noexcept;
    // Prepares a run of posts, or the one that turns the lap. Returns the first's flags.
    uint32_t start_run() noexcept;
    void start_qp();
    void top_up(unsigned wanted) noexcept;

    engine::send_ring sends_;
    unsigned run_ = 0;     // posts left for which the ring is prepared
    uint32_t retired_ = 0; // posts are numbered from 0, and those before this are done
    std::optional<uint32_t> last_signalled_copy_;
    uint16_t last_signalled_ = 0;
    engine::blueflame& blueflame_;
    engine::receive_ring receives_;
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
