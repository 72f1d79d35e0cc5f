// SPDX-License-Identifier: BSD-3-Clause
// A channel's links: by the token in a packet, at the cost of one load, and by the peer's id.
#pragma once

#include "base/invariant.h"
#include "engine/compiler.h"
#include "protocol/channel/wire.h"

#include <stdexcept>
#include <unordered_map>
#include <vector>

namespace mlx4 {

// A Link has the member `peer_id` and the method own_token(). It never moves.
template <typename Link>
class link_table {
public:
    size_t size() const noexcept { return by_id_.size(); }

    MLX4_INLINE Link* find(const link_token& token) const noexcept {
        Link* found = at(token.index());
        return found != nullptr && token.names(found->own_token()) ? found : nullptr;
    }
    Link* find(uint64_t peer_id) noexcept {
        const auto found = by_id_.find(peer_id);
        return found != by_id_.end() ? &found->second : nullptr;
    }

    // For visiting all links, in an order that a seed repeats, while they come and go.
    uint32_t end_index() const noexcept { return end_index_; }
    MLX4_INLINE Link* at(uint32_t index) const noexcept {
        return index < end_index_ ? by_index_[index] : nullptr;
    }

    // Constructs Link(token, arguments...), whose token's tag comes from `random`. Throws.
    template <typename... Arguments>
    Link& add(uint64_t peer_id, uint64_t random, Arguments&&... arguments) {
        MLX4_ASSERT(find(peer_id) == nullptr);
        if (free_indexes_.empty()) {
            add_index();
        }
        const uint32_t index = free_indexes_.back();
        const link_token token{wire_version, 0, be16(random >> 32),
                               be32((random & ~link_token::index_mask) | index)};
        Link& added =
            by_id_.try_emplace(peer_id, token, std::forward<Arguments>(arguments)...).first->second;
        free_indexes_.pop_back();
        by_index_[index] = &added;
        return added;
    }

    // The link lives as long as the result, but can no longer be found.
    auto remove(Link& leaving) noexcept {
        const uint32_t index = leaving.own_token().index();
        MLX4_ASSERT(at(index) == &leaving);
        by_index_[index] = nullptr;
        free_indexes_.push_back(index);
        return by_id_.extract(leaving.peer_id);
    }

private:
    void add_index() {
        if (end_index_ > link_token::index_mask) {
            throw std::length_error("an interface can have at most 2^24 peers");
        }
        by_index_.resize(end_index_ + 1);
        free_indexes_.reserve(by_index_.capacity()); // so that remove() cannot fail
        free_indexes_.push_back(end_index_++);
    }

    std::vector<Link*> by_index_;
    uint32_t end_index_ = 0; // its size, which the vector would have to compute
    std::vector<uint32_t> free_indexes_;
    std::unordered_map<uint64_t, Link> by_id_;
};

} // namespace mlx4
