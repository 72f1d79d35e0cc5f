// SPDX-License-Identifier: BSD-3-Clause
// The reference model of one endpoint: what it has accepted, and so what its peer may see.
#pragma once

#include "tests/uct/cluster.h"

#include <deque>
#include <random>

namespace uct_test {

// The manual's bound: an XRC credit holds a buffer for a message up to this length.
inline constexpr size_t longest_short_message = 256;

// The choices of one run, and a digest of all that happened in it.
class dice {
public:
    explicit dice(uint64_t seed) : random_(seed) {}

    uint64_t next() { return random_(); }
    size_t below(size_t limit) { return random_() % limit; }
    size_t between(size_t least, size_t most) { return least + below(most - least + 1); }
    bool one_in(size_t odds) { return below(odds) == 0; }
    const char* one_of(std::initializer_list<const char*> all) {
        return all.begin()[below(all.size())];
    }

    // Prints it too, if MODEL_TRACE is set.
    void note(const char* what, int64_t subject, int64_t value = 0);
    uint64_t digest() const { return digest_; }

private:
    std::mt19937_64 random_;
    uint64_t digest_ = 0;
};

// Each route has memory of its own at both ends. A put or a get never uses the same bytes twice, so
// a stray or late access shows. The exception is one word, which every kind of operation writes or
// observes, and so shows their order. The rule is that of one RC QP: each operation sees all that
// came before it, and only a get that no fence follows may see later ones.
class route {
public:
    route(uint32_t number, dice& choices, rank& from, rank& to, uct_ep_h handle);

    void start_any_operation();
    void start_message();
    void start_long_message();
    void start_flush();
    void start_get_of_word();
    void start_put_of_word();
    void fence();
    void use_bad_key();
    void cancel();
    void destroy();

    // The message's number in the high half, and its route's in the low.
    static uint64_t header_of(const bytes& message);
    void on_message(const bytes& message);
    void on_failure(ucs_status_t status);
    void on_fence() { fences_.push_back(now()); }
    // Call these while the rank's memory is still there.
    void lose_source();
    void lose_target();

    bool is_open() const { return ep != nullptr && !has_failed_ && !is_canceled_; }
    bool has_failed() const { return has_failed_; }
    bool is_idle() const { return outstanding_ == 0 && pending_.empty(); }
    // Accepted messages of more than `length` bytes that its peer's handler has not seen.
    size_t unread_longer_than(size_t length) const;
    // What it still waits for, or nothing.
    std::string unfinished() const;

    const uint32_t id;
    rank* source;
    rank* target;
    const int target_node;
    uct_ep_h ep;
    route* twin = nullptr; // the other end of an RC connection
    bool may_fail = false;

private:
    static constexpr size_t region_size = 1 << 17;
    // The target's region: the word, the number of messages that its handler has seen, a part that
    // is only read, and room for puts.
    static constexpr size_t constant_start = 16;
    static constexpr size_t constant_size = 8192;
    static constexpr size_t longest_transfer = 6000;

    struct extent {
        size_t offset;
        bytes content;
    };

    // How much had been accepted at some time.
    struct mark {
        size_t messages = 0;
        size_t puts = 0;
        size_t version = 0; // of the word
    };

    struct message_record {
        size_t length;
        mark earlier;
    };

    // route.cpp
    mark now() const;
    void submit(const operation& attempt, bool may_give_up = true);
    bool try_once(const operation& attempt);
    ucs_status_t with_completion(const std::function<ucs_status_t(uct_completion_t*)>& start,
                                 const std::function<void(ucs_status_t)>& then);
    void note_error(ucs_status_t status);
    void purge();
    void on_flushed(const mark& covered);
    void expect_applied(const mark& earlier, const char* observer);
    size_t version_of(uint64_t value, size_t first, size_t last, const char* observer) const;
    bytes message_number(size_t sequence, size_t length) const;

    // operations.cpp
    size_t any_length(size_t least, size_t most);
    bool has_room() const;
    std::vector<uct_iov_t> take_local(size_t length, size_t most_pieces);
    void give_back(size_t offset, size_t length);
    ucs_status_t send_zero_copy(const bytes& content, size_t most_pieces, const auto& start);
    ucs_status_t try_message(size_t style, size_t length);
    void submit_message(size_t style, size_t length);
    ucs_status_t try_put(size_t style, size_t offset, bytes content);
    void start_put();
    ucs_status_t try_get(bool zero_copy, size_t offset, size_t length,
                         const std::function<void(const bytes&)>& verify);
    void start_get();
    template <typename Word>
    void start_atomic();

    dice& dice_;
    memory* local_;
    memory* remote_;
    const uint64_t remote_base_;
    const uct_rkey_t key_;
    const bool is_connection_; // RC or XRC
    size_t local_used_ = 0;
    size_t remote_used_ = constant_start + constant_size;

    std::vector<message_record> messages_;
    size_t received_ = 0;
    size_t messages_flushed_ = 0;
    std::vector<extent> puts_;
    size_t puts_checked_ = 0;
    std::vector<extent> given_back_;
    std::vector<uint64_t> history_{0}; // every version of the word
    size_t last_read_ = 0;             // the version that the last get saw
    std::vector<mark> fences_;

    std::list<continuation> completions_;
    std::deque<uint64_t> results_;
    std::list<request> requests_;
    std::deque<request*> pending_;
    size_t outstanding_ = 0;
    bool is_doomed_ = false;
    bool has_seen_error_ = false;
    bool has_failed_ = false;
    bool is_canceled_ = false;
};

} // namespace uct_test
