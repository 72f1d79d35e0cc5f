// SPDX-License-Identifier: BSD-3-Clause
// What the interfaces of rc_mlx4 and xrc_mlx4 share: one CQ, and progress.
//
// The data path belongs to the worker's thread and takes no lock. UCX's asynchronous thread creates
// and connects endpoints and serves the control channel, under the lock; it leaves news for
// progress through the endpoint table and the attention flag.
#pragma once

#include "iface/reliable/options.h"
#include "iface/reliable/worker_group.h"

namespace mlx4 {

class reliable_iface : public interface {
public:
    static constexpr unsigned max_iov = 6;
    static constexpr duration tick_period = std::chrono::milliseconds(100);

    const reliable_options& options() const noexcept { return options_; }
    size_t max_message() const noexcept { return local_port().max_message(); }
    connection_terms terms() const noexcept;
    void on_new_peer(const connection_terms& theirs) noexcept {
        if (theirs.has_other_ports != 0) {
            member_.on_peer_with_several_ports();
        }
    }
    // Whether UCP may reach this peer through shared memory too. Throws.
    bool is_local(const channel_address& peer) const;
    // Throws if the peer cannot be reached.
    engine::connection connection_to(const port_address& peer, const connection_terms& terms,
                                     unsigned path) const;

    scheduler& turns() noexcept { return turns_; }
    endpoint_table& endpoints() noexcept { return endpoints_; }
    control_channel& control() noexcept { return control_; }
    // How often the user has fenced it, modulo 2^32.
    unsigned fences() const noexcept { return fences_; }
    ring_set& rings() noexcept { return rings_; }
    void update_counters() noexcept { rings_.update_counters(); }

    // These exist once the interface is active, as it is if there is an endpoint.
    MLX4_INLINE send_resources& tx() noexcept { return queues_->tx; }
    MLX4_INLINE engine::blueflame& blueflame() noexcept { return blueflame_; }
    const engine::completion_queue& cq() noexcept { return queues_->cq.queue(); }
    // For looking ahead; only progress takes from it.
    const engine::cq_reader& reader() const noexcept { return reader_; }
    // For buffers that take any message.
    const receive_layout& layout() const noexcept { return layout_; }
    // Has publish_receives() called at the end of the CQ's present batch.
    void publish_soon() noexcept { until_publish_ = 0; }

    // `Iface` is the transport, whose receive() takes each message that the CQ reports.
    template <typename Iface>
    MLX4_INLINE unsigned progress() noexcept {
        if (reader_.ready()) {
            return drain<Iface>();
        }
        const uint8_t wanted = attention_.state();
        if (wanted == 0) {
            return 0;
        }
        return wanted == attention::has_rings ? rings_.poll() : attend();
    }

    ucs_status_t flush(unsigned flags, uct_completion_t* completion) noexcept;
    ucs_status_t fence() noexcept;
    ucs_status_t arm(unsigned events) noexcept;

protected:
    // Receive buffers and read CQEs go back to the adapter in batches of at most so many.
    static constexpr unsigned publish_batch = 32;

    // `connect_flag` is UCT_IFACE_FLAG_CONNECT_TO_EP or _TO_IFACE.
    reliable_iface(const iface_request& request, const reliable_settings& settings,
                   const transport_costs& costs, uint64_t connect_flag);
    ~reliable_iface() = default;

    // Builds the queues at the first use, all or none. The CQ has room for `receives`, and
    // `add_receive_queue` builds what the transport adds. Throws.
    void activate(lock_proof held, unsigned receives,
                  const std::function<void()>& add_receive_queue);
    // A transport's destructor must begin with this.
    void shut_down(lock_proof held) noexcept;
    void query_reliable(uct_iface_attr_t& attr) const noexcept;

    // The transport's receiving side. The first three are called from progress, without the lock.
    virtual void on_receive_error(engine::completion entry) noexcept = 0;
    // Gives recycled buffers back to the adapter. Returns after how many CQEs that is due again.
    virtual unsigned publish_receives() noexcept = 0;
    // Does any other work of the receiving side, and returns the number of callbacks made.
    virtual unsigned attend_to_receivers(bool is_raised) noexcept = 0;
    // Called ten times a second, in any thread. Returns whether attend_to_receivers() is due.
    virtual bool on_receivers_tick(lock_proof held) noexcept = 0;
    // Returns whether the user may sleep.
    virtual bool arm_receivers(lock_proof) noexcept { return true; }

private:
    struct queues {
        queues(reliable_iface& iface, unsigned other_cqes);

        watched_cq cq;
        send_resources tx;
    };

    template <typename Iface>
    MLX4_NOINLINE unsigned drain() noexcept {
        const unsigned most = options_.max_poll;
        unsigned count = 0;
        do {
            const engine::completion entry = reader_.take();
            if (entry.is_message()) [[likely]] {
                static_cast<Iface*>(this)->receive(entry);
            } else if (entry.is_good_send()) {
                tx().on_completion(entry);
            } else {
                on_error(entry);
            }
        } while (++count < most && reader_.ready());

        if ((until_publish_ -= static_cast<int>(count)) <= 0) {
            publish();
        }
        if (const uint8_t wanted = attention_.state(); wanted != 0) [[unlikely]] {
            return count + (wanted == attention::has_rings ? rings_.poll() : attend());
        }
        return count;
    }

    void on_error(engine::completion entry) noexcept;
    void publish() noexcept;
    void fence_endpoints() noexcept;
    unsigned attend() noexcept;
    unsigned attend_to_the_rest() noexcept;
    unsigned run_turns() noexcept;
    unsigned serve_endpoints() noexcept;
    bool adopt_queues(lock_proof) noexcept;
    void on_tick(lock_proof held) noexcept;

    engine::cq_reader reader_;
    int until_publish_ = 1;
    reliable_options options_;
    receive_layout layout_;
    scheduler turns_;
    endpoint_table endpoints_;
    std::optional<queues> queues_;
    bool has_adopted_queues_ = false; // the worker's thread has seen them, and reads the CQ
    bool has_seen_device_fail_ = false;
    unsigned fences_ = 0;
    control_channel control_;
    ring_set rings_;

    // Ticks, as the asynchronous thread counts them and as progress has last seen them.
    unsigned ticks_ = 0;
    unsigned ticks_seen_ = 0;
    duration last_tick_{};
    ticker ticker_;

    uint64_t connect_flag_;
    worker_group::member member_;
};

} // namespace mlx4
