// SPDX-License-Identifier: BSD-3-Clause
// Holds an endpoint to its promises: order, flushes, completions and failures.
#include "tests/model/route.h"

#include <cinttypes>
#include <cstring>

namespace uct_test {

void dice::note(const char* what, int64_t subject, int64_t value) {
    static const bool tracing = getenv("MODEL_TRACE") != nullptr;
    if (tracing) {
        std::printf("%s %" PRId64 " %" PRId64 "\n", what, subject, value);
    }
    constexpr uint64_t prime = 0x100000001b3;
    for (const uint64_t part :
         {std::hash<std::string_view>()(what), uint64_t(subject), uint64_t(value)}) {
        digest_ = (digest_ ^ part) * prime;
    }
}

route::route(uint32_t number, dice& choices, rank& from, rank& to, uct_ep_h handle)
    : id(number), source(&from), target(&to), target_node(to.node), ep(handle), dice_(choices),
      local_(&from.allocate(region_size)), remote_(&to.allocate(region_size)),
      remote_base_(remote_->address()), key_(remote_->key()),
      is_connection_((from.attr.cap.flags & UCT_IFACE_FLAG_PUT_SHORT) != 0) {
    remote_->write(constant_start, pattern(id, constant_size));
}

route::mark route::now() const {
    return {messages_.size(), puts_.size(), history_.size() - 1};
}

// False if it lacked resources.
bool route::try_once(const operation& attempt) {
    const ucs_status_t status = attempt();
    dice_.note("status", id, status);
    if (status != UCS_ERR_NO_RESOURCE && UCS_STATUS_IS_ERR(status)) {
        EXPECT_TRUE(has_failed_ || is_canceled_)
            << "route " << id << ": an operation returned an error before the handler had run";
        note_error(status);
    }
    return status != UCS_ERR_NO_RESOURCE;
}

void route::submit(const operation& attempt, bool may_give_up) {
    if (try_once(attempt)) {
        EXPECT_TRUE(pending_.empty() || has_seen_error_ || !has_room())
            << "route " << id << ": an operation overtook the pending requests";
        return;
    }
    if (may_give_up && dice_.one_in(2)) {
        return;
    }
    request& waiting = requests_.emplace_back(nullptr);
    waiting.send = [this, attempt, &waiting] {
        EXPECT_TRUE(!pending_.empty() && pending_.front() == &waiting)
            << "route " << id << ": a pending request ran out of turn";
        if (!try_once(attempt)) {
            return UCS_ERR_NO_RESOURCE;
        }
        std::erase(pending_, &waiting);
        return UCS_OK;
    };
    if (uct_ep_pending_add(ep, &waiting, 0) == UCS_OK) {
        pending_.push_back(&waiting);
    } else {
        EXPECT_THAT(pending_, IsEmpty()) << "route " << id;
        EXPECT_TRUE(try_once(attempt)) << "route " << id << " neither sends nor lets one wait";
    }
}

// `then` is called once if the operation is accepted, and otherwise never.
ucs_status_t route::with_completion(const std::function<ucs_status_t(uct_completion_t*)>& start,
                                    const std::function<void(ucs_status_t)>& then) {
    continuation& done = completions_.emplace_back(nullptr);
    done.then = [this, then, &done](ucs_status_t status) {
        dice_.note("completion", id, status);
        ASSERT_EQ(done.calls, 1) << "route " << id << ": a completion was called again";
        EXPECT_FALSE(has_failed_ && !is_canceled_)
            << "route " << id << ": a completion came after the failure's report";
        --outstanding_;
        if (status != UCS_OK) {
            note_error(status);
        }
        then(status);
    };
    ++outstanding_;
    const ucs_status_t status = start(&done);
    if (status != UCS_INPROGRESS) {
        EXPECT_EQ(done.calls++, 0) << "route " << id << ": a completion that was not due";
        --outstanding_;
    }
    if (status == UCS_OK) {
        then(status);
    }
    return status;
}

void route::note_error(ucs_status_t status) {
    has_seen_error_ = true;
    EXPECT_TRUE(may_fail || is_canceled_)
        << "route " << id << ": \"" << ucs_status_string(status) << "\" without a cause";
}

void route::start_flush() {
    submit(
        [this] {
            const mark covered = now();
            const size_t earlier = completions_.size();
            return with_completion(
                [&](uct_completion_t* done) { return uct_ep_flush(ep, 0, done); },
                [this, covered, earlier](ucs_status_t status) {
                    if (status != UCS_OK) {
                        return;
                    }
                    on_flushed(covered);
                    EXPECT_TRUE(std::all_of(
                        completions_.begin(), std::next(completions_.begin(), ptrdiff_t(earlier)),
                        [](const continuation& done) { return done.calls > 0; }))
                        << "route " << id << ": a flush overtook a completion";
                });
        },
        false);
}

void route::on_flushed(const mark& covered) {
    if (target != nullptr) {
        messages_flushed_ = std::max(messages_flushed_, covered.messages);
    }
    expect_applied(covered, "a flush");
}

// The target's memory shows every put and atomic up to that mark.
void route::expect_applied(const mark& earlier, const char* observer) {
    if (target == nullptr) {
        return;
    }
    for (; puts_checked_ < earlier.puts; ++puts_checked_) {
        const extent& put = puts_[puts_checked_];
        EXPECT_TRUE(remote_->read(put.offset, put.content.size()) == put.content)
            << "route " << id << ": " << observer << " overtook put " << puts_checked_;
    }
    version_of(remote_->word<uint64_t>(0), earlier.version, now().version, observer);
}

// The first of the versions `first` to `last` in which the word had that value.
size_t route::version_of(uint64_t value, size_t first, size_t last, const char* observer) const {
    for (size_t version = first; version <= last; ++version) {
        if (history_[version] == value) {
            return version;
        }
    }
    const auto known = std::ranges::find(history_, value);
    ADD_FAILURE() << "route " << id << ": " << observer << " saw "
                  << (known == history_.end()
                          ? "a value that the word never had"
                          : "version " + std::to_string(known - history_.begin()) + " of the word")
                  << ", and may see " << first << " to " << last;
    return first;
}

bytes route::message_number(size_t sequence, size_t length) const {
    return pattern(uint64_t{sequence} << 32U | id, length);
}

uint64_t route::header_of(const bytes& message) {
    uint64_t header = UINT64_MAX;
    std::memcpy(&header, message.data(), std::min(message.size(), sizeof header));
    return header;
}

void route::on_message(const bytes& message) {
    dice_.note("message", id, int64_t(received_));
    // UD empties the canceled packets that it resends, when later ones may have got there already.
    if (is_canceled_ && !is_connection_ && received_ >= messages_flushed_) {
        received_ = std::max<size_t>(received_, header_of(message) >> 32U);
    }
    ASSERT_LT(received_, messages_.size()) << "route " << id << ": a message too many";
    EXPECT_TRUE(message == message_number(received_, messages_[received_].length))
        << "route " << id << ": this is not message " << received_ << ": "
        << testing::PrintToString(message.substr(0, 8)) << ", " << message.size() << " bytes";
    expect_applied(messages_[received_].earlier, "a message");
    remote_->word<uint64_t>(1) = ++received_;
}

void route::on_failure(ucs_status_t status) {
    dice_.note("failure", id, status);
    EXPECT_FALSE(has_failed_) << "route " << id << " failed twice";
    EXPECT_TRUE(may_fail) << "route " << id << " failed without a cause";
    EXPECT_EQ(outstanding_, 0U) << "route " << id << " failed before all its completions";
    has_failed_ = true;
    purge();
}

void route::purge() {
    const auto forget = [](uct_pending_req_t* purged, void* self) {
        EXPECT_EQ(std::erase(static_cast<route*>(self)->pending_, purged), 1U);
    };
    uct_ep_pending_purge(ep, forget, this);
    EXPECT_THAT(pending_, IsEmpty()) << "route " << id << " lost a pending request";
}

void route::cancel() {
    dice_.note("cancel", id);
    is_canceled_ = true;
    purge();
    const ucs_status_t status = with_completion(
        [&](uct_completion_t* done) { return uct_ep_flush(ep, UCT_FLUSH_FLAG_CANCEL, done); },
        [this](ucs_status_t) { EXPECT_EQ(outstanding_, 0U) << "route " << id; });
    EXPECT_FALSE(UCS_STATUS_IS_ERR(status)) << "route " << id << ": " << ucs_status_string(status);
}

void route::destroy() {
    dice_.note("destroy", id);
    is_canceled_ = true;
    purge();
    source->destroy(std::exchange(ep, nullptr));
    EXPECT_EQ(outstanding_, 0U) << "route " << id << " was destroyed with completions to come";
}

void route::lose_source() {
    if (ep != nullptr) {
        destroy();
    }
    for (const extent& buffer : given_back_) {
        EXPECT_TRUE(local_->read(buffer.offset, buffer.content.size()) == buffer.content)
            << "route " << id << ": a buffer was written after its completion";
    }
    source = nullptr;
}

void route::lose_target() {
    bytes expected(remote_used_ + 1, '\0');
    const bytes found = remote_->read(0, expected.size());
    expected.replace(0, constant_start, found, 0, constant_start);
    expected.replace(constant_start, constant_size, pattern(id, constant_size));
    for (const extent& put : puts_) {
        // A connection that fails during a write leaves its first bytes in place.
        const std::string_view there = std::string_view(found).substr(put.offset);
        const auto landed = std::ranges::mismatch(put.content, there).in1;
        std::copy(put.content.begin(), landed, expected.begin() + ptrdiff_t(put.offset));
    }
    EXPECT_TRUE(found == expected)
        << "route " << id << ": no put explains byte "
        << std::ranges::mismatch(found, expected).in1 - found.begin() << " of the target";
    expect_applied({}, "the target");
    target = nullptr;
    may_fail = true;
}

size_t route::unread_longer_than(size_t length) const {
    return std::count_if(messages_.begin() + ptrdiff_t(received_), messages_.end(),
                         [&](const message_record& each) { return each.length > length; });
}

std::string route::unfinished() const {
    const char* what = outstanding_ > 0                                     ? "a completion"
                       : !pending_.empty()                                  ? "a pending request"
                       : (has_seen_error_ || is_doomed_) && is_open()       ? "its failure's report"
                       : target != nullptr && received_ < messages_flushed_ ? "a flushed message"
                                                                            : nullptr;
    return what == nullptr ? "" : "route " + std::to_string(id) + " waits for " + what + "\n";
}

} // namespace uct_test
