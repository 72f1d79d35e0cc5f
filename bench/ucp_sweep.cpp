// SPDX-License-Identifier: BSD-3-Clause
// ucp_sweep ROW...: what a long message, put or get costs both of its ranks together, through UCP.
// A row is such as "put_65536". Both workers are in this process, and the adapter is stepped.
#include "bench/adapter.h"
#include "bench/async_pause.h"
#include "bench/meter.h"
#include "bench/stopped_clock.h"

#include <ucp/api/ucp.h>

#include <algorithm>
#include <cstring>
#include <span>
#include <stdexcept>
#include <thread>
#include <utility>
#include <vector>

namespace {

constexpr size_t longest = 4 << 20;
constexpr ucp_request_param_t plain{};

thread_local bool is_measuring = false;
size_t copied_bytes = 0;

void check(bool holds, const char* what) {
    if (!holds) {
        throw std::runtime_error(std::string("cannot ") + what);
    }
}

// A worker on its own node, with a buffer that is open to its peer. It lasts until the exit.
struct side {
    explicit side(int node) {
        mlx4sim_set_node(node);
        ucp_params_t wanted{};
        wanted.field_mask = UCP_PARAM_FIELD_FEATURES;
        wanted.features = UCP_FEATURE_TAG | UCP_FEATURE_RMA;
        const ucp_worker_params_t single_thread{};
        ucp_mem_map_params_t range{};
        range.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH;
        range.address = window.data();
        range.length = window.size();
        ucp_mem_h mapped = nullptr;
        size_t length = 0;
        check(ucp_init(&wanted, nullptr, &context) == UCS_OK &&
                  ucp_worker_create(context, &single_thread, &worker) == UCS_OK &&
                  ucp_worker_get_address(worker, &address, &length) == UCS_OK &&
                  ucp_mem_map(context, &range, &mapped) == UCS_OK &&
                  ucp_rkey_pack(context, mapped, &packed_key, &length) == UCS_OK,
              "start UCP");
    }

    void connect(const side& peer) {
        ucp_ep_params_t to{};
        to.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
        to.address = peer.address;
        check(ucp_ep_create(worker, &to, &ep) == UCS_OK &&
                  ucp_ep_rkey_unpack(ep, peer.packed_key, &peer_key) == UCS_OK,
              "connect");
    }

    std::vector<char> buffer = std::vector<char>(longest), window = std::vector<char>(longest);
    ucp_context_h context = nullptr;
    ucp_worker_h worker = nullptr;
    ucp_address_t* address = nullptr;
    void* packed_key = nullptr;
    ucp_ep_h ep = nullptr;
    ucp_rkey_h peer_key = nullptr;
};

class sweep {
public:
    sweep() {
        near_.connect(far_);
        far_.connect(near_);
        // Wire-up, while the adapter runs by itself. XRC connects only for an operation.
        for (const auto& [from, to] : {std::pair{&near_, &far_}, {&far_, &near_}}) {
            void* get =
                ucp_get_nbx(from->ep, from->buffer.data(), 1,
                            reinterpret_cast<uintptr_t>(to->window.data()), from->peer_key, &plain);
            while (!is_done(get)) {
                ucp_worker_progress(near_.worker);
                ucp_worker_progress(far_.worker);
                std::this_thread::sleep_for(std::chrono::milliseconds(1));
            }
        }
        // UCX's thread is about to be paused, and a row would pay for the handshakes' last packets.
        std::this_thread::sleep_for(std::chrono::milliseconds(500));
    }

    // The transfer, until both ends know that it is complete. A put ends with a flush.
    void transfer(const std::string& kind, size_t size, bench::meter& m) {
        std::vector<char>& from = kind == "get" ? far_.window : near_.buffer;
        std::vector<char>& to = kind == "get"   ? near_.buffer
                                : kind == "put" ? far_.window
                                                : far_.buffer;
        from[size - 1] = ++stamp_;
        const auto remote = reinterpret_cast<uintptr_t>(far_.window.data());
        void* first = nullptr;
        void* second = nullptr;
        if (kind == "get") {
            measure(m, [&] {
                first = ucp_get_nbx(near_.ep, to.data(), size, remote, near_.peer_key, &plain);
            });
        } else if (kind == "put") {
            measure(m, [&] {
                first = ucp_put_nbx(near_.ep, from.data(), size, remote, near_.peer_key, &plain);
                second = ucp_ep_flush_nbx(near_.ep, &plain);
            });
        } else {
            measure(m, [&] {
                first = ucp_tag_recv_nbx(far_.worker, to.data(), size, 0, 0, &plain);
                second = ucp_tag_send_nbx(near_.ep, from.data(), size, 0, &plain);
            });
        }
        // Until all is quiet, so that late completions and credits count too.
        while (bench::step_adapter() != 0 || !is_done(first) || !is_done(second)) {
            measure(m, [&] {
                for (const side* each : {&near_, &far_}) {
                    while (ucp_worker_progress(each->worker) > 0) {
                    }
                }
            });
        }
        check(to[size - 1] == stamp_, "find the data at its target");
        ++m.operations;
    }

private:
    static void measure(bench::meter& m, const auto& call) {
        is_measuring = true;
        m.measure(call);
        is_measuring = false;
    }

    static bool is_done(void*& request) {
        check(!UCS_PTR_IS_ERR(request), "start a transfer");
        if (request != nullptr && ucp_request_check_status(request) != UCS_INPROGRESS) {
            ucp_request_free(std::exchange(request, nullptr));
        }
        return request == nullptr;
    }

    side near_{0}, far_{1};
    char stamp_ = 0;
};

} // namespace

// Comes before the C library's. Copies of payload are counted in bytes and not in instructions,
// since callgrind counts `rep movsb` by the byte.
extern "C" void* memcpy(void* to, const void* from, size_t length) noexcept {
    constexpr size_t longest_header = 128;
    static void* (*volatile const copy)(void*, const void*, size_t) = std::memmove;
    if (!is_measuring || length <= longest_header) {
        return copy(to, from, length);
    }
    copied_bytes += length;
    CALLGRIND_TOGGLE_COLLECT;
    copy(to, from, length);
    CALLGRIND_TOGGLE_COLLECT;
    return to;
}

int main(int argc, char** argv) try {
    sweep both;
    bench::count_instructions("nothing", 1024, bench::measure_nothing);
    const bench::async_pause pause;
    const bench::stopped_clock stopped;
    for (const std::string row : std::span(argv + 1, argc - 1)) {
        const std::string kind = row.substr(0, row.find('_'));
        const size_t size = std::stoul(row.substr(kind.size() + 1));
        // Short transfers are repeated until the rare completions and credits have their share.
        const int iterations = static_cast<int>(std::clamp<size_t>(longest / size, 8, 256));
        int runs = 0;
        bench::count_instructions(row, iterations, [&](bench::meter& m) {
            copied_bytes = runs++ == iterations ? 0 : copied_bytes; // the warm-up is over
            both.transfer(kind, size, m);
        });
        bench::print_result(row, "copied_bytes", static_cast<double>(copied_bytes) / iterations);
    }
    std::fflush(stdout);
    std::_Exit(EXIT_SUCCESS);
} catch (const std::exception& error) {
    std::fprintf(stderr, "ucp_sweep: %s\n", error.what());
    return 1;
}
