// SPDX-License-Identifier: BSD-3-Clause
// Posts one request at a time, and polls for it.
#include "md/loopback.h"

#include <chrono>
#include <thread>

namespace mlx4 {

loopback::loopback(device& adapter, const port& through, double resend_seconds)
    : buffer_(adapter.place().map<uint64_t>("a loopback QP", buffer_size)),
      memory_(adapter.register_memory(buffer_.get(), buffer_size, every_right)),
      cq_(adapter.create_cq(slots - 1, nullptr)),
      qp_(adapter.create_qp(engine::request_queue::sized(
          {.send_cq = cq_.get(), .receive_cq = cq_.get(), .receive_depth = 1}, slots))),
      reader_(cq_) {
    engine::bind_to_port(qp_.get(), through.number(), through.pkey_index());
    engine::connect(qp_.get(), {.path = through.path_to(through.address_on_path(0)),
                                .mtu = through.connected_mtu(through.address()),
                                .remote_qpn = qp_->qp_num,
                                .timeout = engine::encode_timeout(resend_seconds)});
    requests_ = engine::request_queue(qp_.get(), slots, slots);
    requests_.set_scratch(word(buffer_size / sizeof(uint64_t) - 1));
}

std::optional<uint64_t> loopback::atomic(const engine::atomic_operation& wanted,
                                         engine::remote_buffer target) noexcept {
    post(true, [&](engine::request_writer request, auto&& done) {
        request.atomic(wanted, target, buffer(), memory_.key, done);
    });
    if (!wait()) {
        return std::nullopt;
    }
    const uint64_t previous = *buffer() >> wanted.shift_at(target.address);
    return wanted.bytes == sizeof(uint32_t) ? static_cast<uint32_t>(previous) : previous;
}

bool loopback::gather(iov_list pieces) noexcept {
    post(true, [&](engine::request_writer request, auto&& done) {
        request.set_remote(word(0));
        refer_to<engine::transfer::write>(request, {}, pieces, done);
    });
    return wait();
}

bool loopback::wait() noexcept {
    announce();
    const auto entry = next_completion();
    return entry && !entry->get().is_error();
}

// A request takes microseconds, so this spins before it naps. The limit of two seconds is counted
// in naps rather than by the clock, so that a suspended process does not fail.
std::optional<engine::saved_completion> loopback::next_completion() noexcept {
    constexpr unsigned spins = 20000;
    constexpr unsigned naps = 20000;
    for (unsigned turn = 0; turn < spins + naps; ++turn) {
        if (reader_.ready()) {
            const engine::saved_completion entry(reader_.take());
            reader_.publish();
            requests_.retire_through(entry.get().request_index());
            return entry;
        }
        if (turn >= spins) {
            std::this_thread::sleep_for(std::chrono::microseconds(100));
        }
    }
    return std::nullopt;
}

} // namespace mlx4
