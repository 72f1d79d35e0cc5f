// SPDX-License-Identifier: BSD-3-Clause
// Starts random operations on a route, and records those that the endpoint accepts.
#include "tests/model/route.h"

#include <cstring>

namespace uct_test {
namespace {

bool is_accepted(ucs_status_t status) {
    return status == UCS_OK || status == UCS_INPROGRESS;
}

// The word after `change` was applied to its part of type `Part` at `offset`.
template <typename Part>
uint64_t with_part_changed(uint64_t word, size_t offset, const auto& change) {
    auto* at = reinterpret_cast<std::byte*>(&word) + offset;
    Part part = 0;
    std::memcpy(&part, at, sizeof part);
    part = change(part);
    std::memcpy(at, &part, sizeof part);
    return word;
}

} // namespace

void route::start_any_operation() {
    const bool is_one_sided = is_connection_ && dice_.below(5) < 3;
    const size_t choice = dice_.below(16);
    if (choice == 0) {
        dice_.note("flush", id);
        start_flush();
    } else if (choice == 1 && dice_.one_in(4)) {
        dice_.note("check", id);
        EXPECT_EQ(uct_ep_check(ep, 0, nullptr), UCS_OK);
    } else if (!is_one_sided) {
        start_message();
    } else if (choice < 4) {
        start_put();
    } else if (choice < 7) {
        start_put_of_word();
    } else if (choice < 8) {
        start_get();
    } else if (choice < 11) {
        start_get_of_word();
    } else if (choice < 12) {
        start_atomic<uint64_t>();
    } else if (choice < 14) {
        start_atomic<uint32_t>();
    } else {
        fence();
    }
}

// Mostly short, and now and then at the limit.
size_t route::any_length(size_t least, size_t most) {
    constexpr size_t usual = 200;
    return dice_.one_in(16)  ? most
           : dice_.one_in(8) ? dice_.between(least, most)
                             : dice_.between(least, std::min(most, usual));
}

bool route::has_room() const {
    return std::max(local_used_, remote_used_) + 2 * longest_transfer < region_size;
}

std::vector<uct_iov_t> route::take_local(size_t length, size_t most_pieces) {
    std::vector<uct_iov_t> pieces;
    size_t offset = local_used_;
    for (size_t left = dice_.between(1, most_pieces); left > 0; --left) {
        const size_t rest = local_used_ + length - offset;
        pieces.push_back(local_->piece(offset, left == 1 ? rest : dice_.between(0, rest)));
        offset += pieces.back().length;
    }
    return pieces;
}

// The buffer is its owner's again, who overwrites it.
void route::give_back(size_t offset, size_t length) {
    local_->write(offset, given_back_.emplace_back(extent{offset, bytes(length, '#')}).content);
}

ucs_status_t route::send_zero_copy(const bytes& content, size_t most_pieces, const auto& start) {
    const size_t offset = local_used_;
    const size_t length = content.size();
    const std::vector<uct_iov_t> pieces = take_local(length, most_pieces);
    local_->write(offset, content);
    const ucs_status_t status =
        dice_.one_in(4)
            ? start(pieces, nullptr)
            : with_completion([&](uct_completion_t* done) { return start(pieces, done); },
                              [this, offset, length](ucs_status_t) { give_back(offset, length); });
    local_used_ += is_accepted(status) ? length : 0;
    return status;
}

ucs_status_t route::try_message(size_t style, size_t length) {
    const bytes message = message_number(messages_.size(), length);
    if (style == 0) {
        return send_short(ep, message);
    }
    if (style == 1 || !has_room()) {
        return send_packed(ep, message);
    }
    const size_t header = dice_.between(0, std::min(length, source->attr.cap.am.max_hdr));
    return send_zero_copy(message.substr(header), source->attr.cap.am.max_iov,
                          [&](const std::vector<uct_iov_t>& pieces, uct_completion_t* done) {
                              return uct_ep_am_zcopy(ep, rank::am_id, message.data(), header,
                                                     pieces.data(), pieces.size(), 0, done);
                          });
}

void route::start_message() {
    const auto& limits = source->attr.cap.am;
    const std::array most{limits.max_short, limits.max_bcopy,
                          std::min(limits.max_zcopy, longest_transfer)};
    const size_t style = dice_.below(most.size());
    submit_message(style, any_length(sizeof(uint64_t), most[style]));
}

void route::start_long_message() {
    const size_t style = dice_.between(1, 2);
    const size_t most = std::min(source->attr.cap.am.max_bcopy, longest_transfer);
    submit_message(style, dice_.between(longest_short_message + 1, most));
}

void route::submit_message(size_t style, size_t length) {
    dice_.note("send", id, int64_t(style));
    submit([this, style, length] {
        const ucs_status_t status = try_message(style, length);
        if (is_accepted(status)) {
            messages_.push_back({length, now()});
        }
        return status;
    });
}

ucs_status_t route::try_put(size_t style, size_t offset, bytes content) {
    const uint64_t address = remote_base_ + offset;
    if (style == 0) {
        return uct_ep_put_short(ep, content.data(), content.size(), address, key_);
    }
    if (style == 1) {
        return static_cast<ucs_status_t>(
            std::min<ssize_t>(uct_ep_put_bcopy(ep, pack_bytes, &content, address, key_), 0));
    }
    return send_zero_copy(
        content, source->attr.cap.put.max_iov, [&](const auto& pieces, auto done) {
            return uct_ep_put_zcopy(ep, pieces.data(), pieces.size(), address, key_, done);
        });
}

void route::start_put() {
    const auto& limits = source->attr.cap.put;
    const std::array most{std::min(limits.max_short, longest_transfer),
                          std::min(limits.max_bcopy, longest_transfer), longest_transfer};
    const size_t style = dice_.below(most.size());
    dice_.note("put", id, int64_t(style));
    submit([this, style, whole = pattern(dice_.next(), any_length(0, most[style]))] {
        const bytes content = has_room() ? whole : bytes();
        const ucs_status_t status = try_put(style, remote_used_, content);
        if (is_accepted(status) && !content.empty()) {
            puts_.push_back({remote_used_, content});
            remote_used_ += content.size() + 1; // with a guard byte
        }
        return status;
    });
}

void route::start_put_of_word() {
    const size_t style = dice_.below(3);
    dice_.note("put word", id, int64_t(style));
    submit([this, style, value = dice_.next()] {
        const ucs_status_t status = try_put(has_room() ? style : 0, 0,
                                            {reinterpret_cast<const char*>(&value), sizeof value});
        if (is_accepted(status)) {
            history_.push_back(value);
        }
        return status;
    });
}

ucs_status_t route::try_get(bool zero_copy, size_t offset, size_t length,
                            const std::function<void(const bytes&)>& verify) {
    if (!has_room()) {
        return UCS_OK;
    }
    const size_t into = local_used_;
    const std::vector<uct_iov_t> pieces = take_local(length, source->attr.cap.get.max_iov);
    const mark earlier = now();
    const ucs_status_t status = with_completion(
        [&](uct_completion_t* done) {
            return zero_copy ? uct_ep_get_zcopy(ep, pieces.data(), pieces.size(),
                                                remote_base_ + offset, key_, done)
                             : uct_ep_get_bcopy(ep, unpack_bytes, local_->data() + into, length,
                                                remote_base_ + offset, key_, done);
        },
        [this, into, length, verify, earlier](ucs_status_t outcome) {
            if (outcome == UCS_OK) {
                expect_applied(earlier, "a get's completion");
                verify(local_->read(into, length));
            }
            give_back(into, length);
        });
    local_used_ += is_accepted(status) ? length : 0;
    return status;
}

void route::start_get() {
    const bool zero_copy = dice_.one_in(2);
    const size_t length = any_length(1, std::min(source->attr.cap.get.max_bcopy, longest_transfer));
    const size_t offset = dice_.between(0, constant_size - length);
    dice_.note("get", id, int64_t(zero_copy));
    submit([=, this] {
        return try_get(zero_copy, constant_start + offset, length, [=, this](const bytes& got) {
            EXPECT_TRUE(got == pattern(id, offset + length).substr(offset))
                << "route " << id << ": a get brought the wrong bytes";
        });
    });
}

// It must see all that came before it, and no put, atomic or message behind the next fence.
void route::start_get_of_word() {
    const bool zero_copy = dice_.one_in(2);
    dice_.note("get word", id, int64_t(zero_copy));
    submit([this, zero_copy] {
        const size_t earlier = now().version;
        const size_t next_fence = fences_.size();
        return try_get(zero_copy, 0, constant_start, [=, this](const bytes& got) {
            std::array<uint64_t, 2> words{};
            std::memcpy(words.data(), got.data(), sizeof words);
            const auto [value, messages_handled] = words;
            const mark last = next_fence < fences_.size() ? fences_[next_fence] : now();
            last_read_ = version_of(value, std::max(earlier, last_read_), last.version, "a get");
            EXPECT_LE(messages_handled, last.messages)
                << "route " << id << ": a message overtook a fenced get";
        });
    });
}

template <typename Word>
void route::start_atomic() {
    const size_t offset = dice_.below(2) * sizeof(Word) % sizeof(uint64_t);
    const auto op = static_cast<uct_atomic_op_t>(
        offered_atomic(dice_.below(UCT_ATOMIC_OP_CSWAP + 1), sizeof(Word)));
    const bool fetches = op >= UCT_ATOMIC_OP_SWAP || dice_.one_in(2);
    dice_.note(sizeof(Word) == sizeof(uint64_t) ? "atomic64" : "atomic32", id, op);
    submit([this, offset, op, fetches] {
        const auto value = static_cast<Word>(dice_.next());
        Word before = 0;
        Word compare = 0;
        const uint64_t after = with_part_changed<Word>(history_.back(), offset, [&](Word part) {
            before = part;
            compare = part + dice_.below(2);
            return after_atomic(op, part, value, compare);
        });
        auto* result = reinterpret_cast<Word*>(&results_.emplace_back());
        const auto start = [&](uct_completion_t* done) {
            return send_atomic(ep, op, value, compare, remote_base_ + offset, key_,
                               fetches ? result : nullptr, done);
        };
        const auto verify = [this, result, before, earlier = now()](ucs_status_t outcome) {
            if (outcome == UCS_OK) {
                EXPECT_EQ(*result, before) << "route " << id << ": an atomic ran out of turn";
                expect_applied(earlier, "an atomic");
            }
        };
        const ucs_status_t status = fetches ? with_completion(start, verify) : start(nullptr);
        if (is_accepted(status)) {
            history_.push_back(after);
        }
        return status;
    });
}

void route::fence() {
    dice_.note("fence", id);
    EXPECT_EQ(uct_ep_fence(ep, 0), UCS_OK);
    on_fence();
}

// A put or a get. Later requests may overtake the get before it is refused.
void route::use_bad_key() {
    const bool reads = dice_.one_in(2) && has_room();
    dice_.note("bad key", id, reads ? 1 : 0);
    memory& revoked = target->allocate(1);
    revoked.deregister();
    const uct_iov_t piece = local_->piece(reads ? local_used_++ : 0, 1);
    submit([this, reads, piece, address = revoked.address(), key = revoked.key()] {
        const ucs_status_t status = reads ? uct_ep_get_zcopy(ep, &piece, 1, address, key, nullptr)
                                          : uct_ep_put_short(ep, "!", 1, address, key);
        is_doomed_ |= is_accepted(status);
        return status;
    });
}

} // namespace uct_test
