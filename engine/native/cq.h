// SPDX-License-Identifier: BSD-3-Clause
// Completion queues: the verbs object, and the reader that polls, arms and cleans its entries.
#pragma once

#include "engine/barrier.h"
#include "engine/native/cqe.h"
#include "engine/objects.h"

#include <infiniband/mlx4dv.h>

#include <optional>

namespace mlx4::engine {

// It is never resized, since libmlx4 would do that with a consumer index of its own.
class completion_queue {
public:
    completion_queue(ibv_context* context, unsigned entries, ibv_comp_channel* channel = nullptr);

    ibv_cq* get() const noexcept { return cq_.get(); }
    const mlx4dv_cq& layout() const noexcept { return layout_; }
    unsigned capacity() const noexcept { return layout_.cqe_cnt - 1; }

    // How many receives its reader has not published yet: all, or those of the XRC SRQ `srqn`. Any
    // thread may ask, and gets an estimate if the reader is at work meanwhile.
    unsigned unread_receives(std::optional<uint32_t> srqn) const noexcept;
    // Likewise, whether there is any entry that the reader has not published.
    MLX4_INLINE bool has_unread() const noexcept { return written_entry(published()) != nullptr; }

private:
    MLX4_INLINE uint32_t published() const noexcept {
        return load_shared(*reinterpret_cast<const be32*>(layout_.set_ci_db)).host();
    }
    // Null if the adapter has not written it yet.
    MLX4_INLINE const cqe* written_entry(uint32_t index) const noexcept {
        const size_t offset = size_t{index & (layout_.cqe_cnt - 1)} * layout_.cqe_size;
        const auto* entry = reinterpret_cast<const cqe*>(first_ + offset);
        const bool owner =
            (__atomic_load_n(&entry->owner_opcode, __ATOMIC_RELAXED) & cqe::owner) != 0;
        return owner == ((index & layout_.cqe_cnt) != 0) ? entry : nullptr;
    }

    const std::byte* first_ = nullptr;
    cq_ptr cq_;
    mlx4dv_cq layout_{};
};

// The adapter owns every entry whose owner bit differs from the parity of the reader's lap, and
// may reuse the ones before the published consumer index.
class cq_reader {
public:
    enum class wake_on : uint32_t { solicited = 1U << 24, any = 2U << 24 }; // errors always wake

    cq_reader() = default; // of a queue that stays empty
    explicit cq_reader(const completion_queue& queue) noexcept : cq_reader(queue.layout()) {}
    explicit cq_reader(const mlx4dv_cq& layout) noexcept;

    MLX4_INLINE bool ready() const noexcept { return is_ours(*next_, lap_); }

    // Takes the entry that ready() saw. It stays intact until publish().
    MLX4_INLINE const cqe& take() noexcept {
        order_dma_reads();
        const cqe* entry = next_;
        next_ = reinterpret_cast<const cqe*>(reinterpret_cast<const std::byte*>(entry) + stride_);
        if (next_ == end_) [[unlikely]] {
            turn_lap();
        }
        return *entry;
    }

    uint32_t index() const noexcept {
        const auto offset = reinterpret_cast<const std::byte*>(next_) - first_;
        return lap_start_ + static_cast<uint32_t>(offset >> stride_shift_);
    }

    // Lets the adapter reuse the entries taken so far.
    void publish() noexcept {
        order_dma_reads();
        store_shared(*consumer_record_, be32(index() & number_mask));
    }

    // The unread entry that lies `distance` ahead, if the adapter has written it.
    const cqe* look_ahead(unsigned distance) const noexcept;

    // Asks for one event. An entry that came earlier may raise none, so look at ready() afterwards.
    // `events_taken` counts all that this CQ has raised: the adapter ignores a count that lags.
    void arm(wake_on condition, unsigned events_taken) noexcept;

    // Call it before a QP is destroyed, so that its unread entries stay. Here they do anyway.
    void keep_unread() noexcept {}

    // Removes the unread entries for which `unwanted` holds, keeping the order of the rest. Needed
    // whenever a QP or an XRC SRQ is reset or destroyed: libmlx4 no longer does it for this queue.
    template <typename Predicate>
    void clean(Predicate&& unwanted) noexcept {
        unsigned unread = 0;
        while (look_ahead(unread) != nullptr) {
            ++unread;
        }
        unsigned removed = 0;
        while (unread-- > 0) {
            if (unwanted(entry_at(unread))) {
                ++removed;
            } else if (removed > 0) {
                move_entry(unread, unread + removed);
            }
        }
        skip(removed);
    }

private:
    static constexpr cqe never_ours = [] {
        cqe entry{};
        entry.owner_opcode = cqe::owner;
        return entry;
    }();

    MLX4_INLINE static bool is_ours(const cqe& entry, uint8_t lap) noexcept {
        return ((load_once(entry.owner_opcode) ^ lap) & cqe::owner) == 0;
    }

    void turn_lap() noexcept {
        next_ = reinterpret_cast<const cqe*>(first_);
        lap_ ^= cqe::owner;
        lap_start_ += entries_;
    }

    cqe& entry_at(unsigned distance) const noexcept;
    void move_entry(unsigned from, unsigned to) noexcept;
    void skip(unsigned count) noexcept;

    const cqe* next_ = &never_ours;
    const cqe* end_ = nullptr;
    size_t stride_ = 0;
    uint8_t lap_ = 0;
    uint8_t stride_shift_ = 0;
    uint32_t lap_start_ = 0;
    uint32_t entries_ = 0;
    uint32_t cqn_ = 0;
    std::byte* first_ = nullptr;
    be32* consumer_record_ = nullptr;
    be32* arm_record_ = nullptr;
    be64* doorbell_ = nullptr;
};

} // namespace mlx4::engine
