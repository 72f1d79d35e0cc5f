// SPDX-License-Identifier: BSD-3-Clause
// One UCT interface on an emulated node, with its worker and memory domain, as a rank would have.
#pragma once

#include "abi/ucx.h"
#include "tools/uct/objects.h"

#include <functional>
#include <list>
#include <map>
#include <memory>
#include <string>
#include <vector>

namespace uct_test {

using bytes = std::string;
// UCX settings without the "UCX_".
using settings = std::map<std::string, std::string>;

using tools::owned;
using tools::refused;

// Sets environment variables while it lives.
class scoped_settings {
public:
    explicit scoped_settings(settings chosen);
    ~scoped_settings();
    scoped_settings(const scoped_settings&) = delete;
    scoped_settings& operator=(const scoped_settings&) = delete;

private:
    settings chosen_;
    settings earlier_;
};

struct completion : uct_completion_t {
    explicit completion(int operations = 1)
        : uct_completion_t{[](uct_completion_t* self) { ++static_cast<completion*>(self)->calls; },
                           operations, UCS_OK} {}

    bool succeeded() const { return calls == 1 && status == UCS_OK; }
    bool failed() const { return calls == 1 && status != UCS_OK; }

    int calls = 0;
};

// Calls a function when the operation completes.
struct continuation : uct_completion_t {
    explicit continuation(std::function<void(ucs_status_t)> what)
        : uct_completion_t{[](uct_completion_t* base) {
                               auto& self = *static_cast<continuation*>(base);
                               ++self.calls;
                               self.then(self.status);
                           },
                           1, UCS_OK},
          then(std::move(what)) {}

    std::function<void(ucs_status_t)> then;
    int calls = 0;
};

// A pending request that calls a function.
struct request : uct_pending_req_t {
    explicit request(std::function<ucs_status_t()> what)
        : uct_pending_req_t{[](uct_pending_req_t* self) {
                                return static_cast<request*>(self)->send();
                            },
                            {}},
          send(std::move(what)) {}

    std::function<ucs_status_t()> send;
};

// Registered memory, and the key by which a peer reaches it.
class memory {
public:
    memory(const tools::node& home, size_t size);

    char* data() const { return pages_.get(); }
    uint64_t address(size_t offset = 0) const {
        return reinterpret_cast<uintptr_t>(data() + offset);
    }
    uct_rkey_t key() const { return registration_.rkey(); }
    uct_iov_t piece(size_t offset, size_t length) const {
        return {data() + offset, length, registration_.handle(), 0, 1};
    }
    bytes read(size_t offset, size_t length) const { return {data() + offset, length}; }
    void write(size_t offset, const bytes& content) {
        content.copy(data() + offset, content.size());
    }

    template <typename Word>
    Word& word(size_t index) const {
        return reinterpret_cast<Word*>(data())[index];
    }

    // Revokes the key, and leaves the memory in place.
    void deregister() { registration_.revoke(); }

private:
    std::shared_ptr<char> pages_;
    tools::registration registration_;
};

class rank : public tools::worker_iface {
public:
    static constexpr uint8_t am_id = 7;
    static constexpr size_t headroom = 24;

    enum class activity {
        running,
        computing, // only UCX's asynchronous thread runs
        stopped,
    };

    struct failure {
        uct_ep_h ep;
        ucs_status_t status;
    };

    // `params` are added to those that every interface gets.
    rank(const std::string& transport, int node, const settings& chosen, ucs_async_mode_t mode,
         const uct_iface_params_t& params = {});
    // Another worker and interface on the memory domain of `host`.
    rank(const std::string& transport, const rank& host, ucs_async_mode_t mode);
    ~rank();

    uct_ep_h last_endpoint() const { return endpoints().back(); }
    uct_md_h md() const { return home().md.get(); }
    uct_component_h component() const { return home().component; }
    memory& allocate(size_t size) { return memory_.emplace_back(home(), size); }
    void release_kept();

    const int node;
    activity doing = activity::running;
    size_t deliveries = 0;
    std::vector<bytes> received;
    std::function<void(const bytes&)> on_message; // takes the place of `received`
    bool keeps_messages = false;
    std::vector<char*> kept;
    std::vector<failure> failures;
    std::function<void(uct_ep_h, ucs_status_t)> on_failure; // before the pending queue is purged

private:
    rank(const std::string& transport, int node, ucs_async_mode_t mode,
         const uct_iface_params_t& params, const scoped_settings& while_opening);
    void open_iface(uct_iface_params_t params);

    std::list<memory> memory_;
};

uct_component_h our_component();

// UCT's callbacks for copied data: `from` points to `bytes`, and `to` to enough memory.
size_t pack_bytes(void* to, void* from);
void unpack_bytes(void* to, const void* from, size_t length);

// For a new XRC endpoint, which joins at its first operation: one that it refuses.
void start_joining(uct_ep_h ep);

// Sends at least 8 bytes.
ucs_status_t send_short(uct_ep_h ep, const bytes& message, uint8_t id = rank::am_id);
ucs_status_t send_packed(uct_ep_h ep, const bytes& message);

// With no `result` it fetches nothing.
template <typename Word>
ucs_status_t send_atomic(uct_ep_h ep, uct_atomic_op_t op, Word value, Word compare,
                         uint64_t address, uct_rkey_t key, Word* result, uct_completion_t* done) {
    if constexpr (sizeof(Word) == sizeof(uint32_t)) {
        return result == nullptr ? uct_ep_atomic32_post(ep, op, value, address, key)
               : op == UCT_ATOMIC_OP_CSWAP
                   ? uct_ep_atomic_cswap32(ep, compare, value, address, key, result, done)
                   : uct_ep_atomic32_fetch(ep, op, value, result, address, key, done);
    } else {
        return result == nullptr ? uct_ep_atomic64_post(ep, op, value, address, key)
               : op == UCT_ATOMIC_OP_CSWAP
                   ? uct_ep_atomic_cswap64(ep, compare, value, address, key, result, done)
                   : uct_ep_atomic64_fetch(ep, op, value, result, address, key, done);
    }
}

// What `word` must be after that atomic.
template <typename Word>
Word after_atomic(unsigned op, Word word, Word value, Word compare) {
    switch (op) {
    case UCT_ATOMIC_OP_ADD:
        return word + value;
    case UCT_ATOMIC_OP_AND:
        return word & value;
    case UCT_ATOMIC_OP_OR:
        return word | value;
    case UCT_ATOMIC_OP_XOR:
        return word ^ value;
    case UCT_ATOMIC_OP_SWAP:
        return value;
    default:
        return word == compare ? value : word;
    }
}

// `length` bytes that differ with `seed`.
bytes pattern(uint64_t seed, size_t length = 8);

} // namespace uct_test
