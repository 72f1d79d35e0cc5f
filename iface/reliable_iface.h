// SPDX-License-Identifier: BSD-3-Clause
// What the interfaces of rc_mlx4 and xrc_mlx4 share: one CQ for everything, one SRQ, and progress.
//
// The data path belongs to the worker's thread and takes no lock. UCX's asynchronous thread creates
// and connects endpoints and serves the UD channel, under the lock; it leaves word for progress
// through notify().
#pragma once

#include "iface/channel/channel.h"
#include "iface/send_resources.h"
#include "iface/srq_feeder.h"

namespace mlx4 {

// The settings, checked.
struct reliable_options {
    reliable_options(const interface& iface, const reliable_settings& settings);

    send_sizes send;
    receive_sizes receive;
    unsigned cq_entries;
    unsigned max_poll;
    unsigned credit_window; // 0 turns RC's flow control off
    engine::connection timers;
    duration give_up_after; // how long the adapter tries a silent peer
    duration channel_timeout;
    duration close_timeout;
};

class reliable_iface : public interface, channel_client {
public:
    static constexpr unsigned max_short_message =
        engine::inline_capacity(sizeof(engine::ctrl_seg), wqe_stride);
    static constexpr unsigned max_short_put =
        engine::inline_capacity(sizeof(engine::ctrl_seg) + sizeof(engine::remote_seg), wqe_stride);
    static constexpr unsigned max_iov = 6;

    const reliable_options& options() const noexcept { return options_; }
    size_t max_message() const noexcept { return local_port().max_message(); }
    scheduler& turns() noexcept { return turns_; }
    connection_terms terms() const noexcept;
    unsigned fence_epoch() const noexcept { return fence_epoch_; } // counts calls of fence()

    // Has the endpoint watched until it is settled again.
    void unsettle(endpoint& ep) noexcept {
        if (!turns_.unsettled.holds(ep)) {
            turns_.unsettled.push_back(ep);
            has_unsettled_.store(true, std::memory_order_relaxed);
        }
    }

    // These exist once the interface is active, as it is if there is an endpoint.
    MLX4_INLINE send_resources& tx() noexcept { return *tx_; }
    MLX4_INLINE engine::blueflame& blueflame() noexcept { return blueflame_; }
    srq_feeder& rx() noexcept { return *rx_; }
    channel* control() noexcept { return channel_ ? &*channel_ : nullptr; }
    // For looking ahead; only progress reads from it.
    const engine::cq_reader& reader() const noexcept { return reader_; }

    // All from here to the operations needs the lock.

    // Creates the queues, at the first use. Throws.
    void activate();
    // The receive buffers that it posted. Any thread may rely on them until a message comes.
    unsigned first_stock() const noexcept { return first_stock_; }
    // Throws if the peer's terms do not go with ours.
    engine::connection connection_to(const port_address& peer, const connection_terms& terms,
                                     unsigned path) const;

    uint64_t enlist(endpoint& ep);
    void delist(uint64_t id) noexcept { endpoints_.erase(id); }
    // Gives the endpoint a turn in the next progress.
    void notify(endpoint& ep) noexcept;
    // While replies are expected, progress polls the channel, so they need wake nobody.
    void expect_replies(int change) noexcept;

    template <wire_format Message>
    void send_control(link& to, control::kind kind, const Message& body, bool urgent) noexcept {
        channel_->send_control(to, static_cast<uint8_t>(kind), bytes_of(body), urgent);
    }

    // The operations.

    template <typename Iface>
    MLX4_INLINE unsigned progress() noexcept {
        if (reader_.ready()) {
            return drain<Iface>();
        }
        if (attention_.wanted()) [[unlikely]] {
            return attend(false);
        }
        return 0;
    }

    ucs_status_t flush(unsigned flags, uct_completion_t* completion) noexcept;
    ucs_status_t fence() noexcept;
    ucs_status_t arm(unsigned events) noexcept;

protected:
    reliable_iface(const iface_request& request, const reliable_settings& settings,
                   const transport_costs& costs);
    ~reliable_iface() = default;

    // A derived destructor must begin with this.
    void shut_down() noexcept;
    void query_reliable(uct_iface_attr_t& attr) const noexcept;
    void open_channel();

    // For XRC: the domain, opened by now.
    virtual ibv_xrcd* prepare_domain() { return nullptr; }
    // A receive that is not a plain active message.
    virtual void receive_special(const engine::cqe& entry) noexcept = 0;
    // From progress, with the lock.
    virtual void attend_to_transport() noexcept {}
    // A request on the channel. With the lock, in any thread.
    virtual void on_request(link& /*from*/, control::kind /*kind*/,
                            std::span<const std::byte> /*bytes*/) noexcept {}
    // Ten times a second, with the lock. True asks for a call of attend_to_transport().
    virtual bool on_transport_tick() noexcept { return false; }
    // Whether each received message may let attend_to_transport() do more.
    virtual bool awaits_messages() const noexcept { return false; }
    // Whether the stock of receive buffers follows the bursts that are seen.
    virtual bool grows_with_bursts() const noexcept { return true; }

    void publish() noexcept;

private:
    template <typename Iface>
    MLX4_NOINLINE unsigned drain() noexcept {
        const unsigned most = options_.max_poll;
        unsigned count = 0;
        do {
            const engine::cqe& entry = reader_.take();
            if (entry.is(engine::receive_opcode::send_immediate) &&
                static_cast<Iface*>(this)->admits_plainly(entry)) [[likely]] {
                rx_->deliver(*this, entry, immediate::kind_of(entry.immediate));
            } else if (entry.is_good_send()) {
                tx_->on_completion(entry);
            } else {
                handle_rare(entry);
            }
        } while (++count < most && reader_.ready());

        if ((until_publish_ -= count) <= 0) {
            publish_after(count);
        }
        if (attention_.wanted()) [[unlikely]] {
            return count + attend(true);
        }
        return count;
    }

    void handle_rare(const engine::cqe& entry) noexcept;
    void publish_after(unsigned count) noexcept;
    unsigned attend(bool has_completions) noexcept;
    bool attend_under_lock() noexcept;
    void adopt_queues() noexcept;
    void start_timer();
    void on_tick() noexcept;

    disposition on_message(link& from, const message& item, bool must_accept) noexcept override;
    void on_channel_event() noexcept override;

    engine::cq_reader reader_;
    int until_publish_ = 1;
    reliable_options options_;
    receive_layout layout_;
    scheduler turns_;
    bool adopted_ = false; // progress has seen the queues that activate() made
    bool has_failed_ = false;
    bool has_datagrams_;
    unsigned burst_ = 0;
    unsigned fence_epoch_ = 0;
    unsigned first_stock_ = 0;

    std::optional<watched_cq> cq_;
    std::optional<srq_feeder> rx_;
    std::optional<send_resources> tx_;

    engine::blueflame no_blueflame_; // control messages are too rare to need a register
    std::optional<channel> channel_;
    int expected_replies_ = 0;
    uint64_t last_id_ = 0;
    std::unordered_map<uint64_t, endpoint*> endpoints_;
    list<endpoint, notified_tag> notified_;
    std::atomic<bool> has_unsettled_{false};
    bool watch_due_ = false;
    bool reap_due_ = false;
    unsigned ticks_ = 0;
    duration last_tick_{};
    ticker timer_{*this, [this](lock_proof) { on_tick(); }};
};

} // namespace mlx4
