// SPDX-License-Identifier: BSD-3-Clause
// How XRC sends a long message without a large credit, both ends.
//
// An empty send that is marked as an announcement holds the message's place in the endpoint's
// order, and the bytes go over the UD channel in pieces. Both asynchronous threads serve that, so
// the message leaves while its sender computes, and it takes no pinned memory at either end.
#pragma once

#include "protocol/control.h"

#include <list>
#include <utility>
#include <vector>

namespace mlx4 {

class announcement_sender {
public:
    static constexpr size_t piece_size = 144;

    // Calls `send` with each piece, header and all.
    void split(uint64_t endpoint, std::span<const std::byte> message, auto&& send) noexcept {
        ++unstored_;
        for (size_t offset = 0; offset < message.size(); offset += piece_size) {
            const auto part =
                message.subspan(offset, std::min(piece_size, message.size() - offset));
            const control::piece header{be64(endpoint), be32(message.size()), be32(offset)};
            std::array<std::byte, sizeof header + piece_size> bytes;
            std::memcpy(bytes.data(), &header, sizeof header);
            std::memcpy(bytes.data() + sizeof header, part.data(), part.size());
            send(std::span(bytes).first(sizeof header + part.size()));
        }
    }

    void on_stored(unsigned messages) noexcept { unstored_ -= std::min(messages, unstored_); }
    // Whether the peer has every byte, as a flush must make sure.
    bool is_idle() const noexcept { return unstored_ == 0; }

private:
    unsigned unstored_ = 0;
};

class announcement_receiver {
public:
    enum class outcome { partial, whole, refused };

    // A sender cannot have more messages under way than it has credits. Throws std::bad_alloc.
    outcome store(std::span<const std::byte> bytes, size_t longest, size_t most_messages) {
        const auto header = read_wire<control::piece>(bytes);
        if (!header) {
            return outcome::refused;
        }
        const auto part = bytes.subspan(sizeof *header);
        const size_t total = header->total.host();
        if (header->offset.host() != partial_.size() || total > longest ||
            partial_.size() + part.size() > total || whole_.size() >= most_messages) {
            return outcome::refused;
        }
        partial_.reserve(total);
        partial_.insert(partial_.end(), part.begin(), part.end());
        if (partial_.size() < total) {
            return outcome::partial;
        }
        whole_.push_back(std::exchange(partial_, {}));
        return outcome::whole;
    }

    bool has_message() const noexcept { return !whole_.empty(); }
    std::vector<std::byte> take_message() noexcept {
        std::vector<std::byte> oldest = std::move(whole_.front());
        whole_.pop_front();
        return oldest;
    }

private:
    std::vector<std::byte> partial_;
    std::list<std::vector<std::byte>> whole_;
};

} // namespace mlx4
