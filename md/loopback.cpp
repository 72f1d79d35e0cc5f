// SPDX-License-Identifier: BSD-3-Clause
// Posts one request at a time, and polls for it.
#include "md/loopback.h"

#include <chrono>
#include <thread>

namespace mlx4 {

loopback::loopback(device& adapter, const port& through, double resend_seconds)
    : device_(adapter), buffer_(adapter.place().map<uint64_t>("a loopback QP", buffer_size)),
      memory_(adapter.register_memory(buffer_.get(), buffer_size, every_right)),
      cq_(adapter.create_cq(depth, nullptr)), reader_(cq_),
      qp_(adapter.create_qp({.send_cq = cq_.get(),
                             .receive_cq = cq_.get(),
                             .send_depth = depth,
                             .send_segments = max_pieces,
                             .receive_depth = 1})) {
    engine::bind_to_port(qp_.get(), through.number(), through.pkey_index());
    engine::connect(qp_.get(), {.path = through.path_to(through.address_on_path(0)),
                                .mtu = through.connected_mtu(through.address()),
                                .remote_qpn = qp_->qp_num,
                                .timeout = engine::encode_timeout(resend_seconds)});
    poster_.emplace(qp_.get(), false, &blueflame_);
}

std::optional<uint64_t> loopback::atomic(const atomic_wqe& wqe, uint64_t address,
                                         be32 key) noexcept {
    const ibv_sge result{reinterpret_cast<uintptr_t>(buffer()), sizeof(uint64_t),
                         memory_.key.host()};
    const bool has_run = run({.op = wqe.op,
                              .data = {&result, 1},
                              .remote_address = address,
                              .rkey = key.host(),
                              .swap_add = wqe.swap_add,
                              .compare = wqe.compare,
                              .swap_mask = wqe.swap_mask,
                              .compare_mask = wqe.compare_mask});
    return has_run ? std::optional(*buffer()) : std::nullopt;
}

bool loopback::gather(std::span<const ibv_sge> pieces) noexcept {
    return run({.op = engine::opcode::write,
                .data = pieces,
                .remote_address = reinterpret_cast<uintptr_t>(buffer()),
                .rkey = memory_.key.host()});
}

bool loopback::run(engine::send_request request) noexcept {
    request.signal = true;
    const std::optional<engine::cqe> entry = post({request}) ? next_completion() : std::nullopt;
    return entry && !entry->is_error();
}

bool loopback::post(std::initializer_list<engine::send_request> chain) noexcept {
    return poster_->post({chain.begin(), chain.size()}).posted == chain.size();
}

// A request takes microseconds, so this spins before it naps. The limit of two seconds is counted
// in naps rather than by the clock, so that a suspended process does not fail.
std::optional<engine::cqe> loopback::next_completion() noexcept {
    constexpr unsigned spins = 20000;
    constexpr unsigned naps = 20000;
    for (unsigned turn = 0; turn < spins + naps; ++turn) {
        if (reader_.ready()) {
            const engine::cqe entry = reader_.take();
            reader_.publish();
            poster_->complete(entry);
            return entry;
        }
        if (turn >= spins) {
            std::this_thread::sleep_for(std::chrono::microseconds(100));
        }
    }
    return std::nullopt;
}

} // namespace mlx4
