// SPDX-License-Identifier: BSD-3-Clause
// Why an endpoint failed, as its user is told.
#pragma once

#include "engine/engine.h"
#include "iface/channel/link.h"

namespace mlx4 {

// Whether trying again later may help.
bool is_lack_of_memory(const std::exception& problem) noexcept;

class failure {
public:
    failure() = default;
    // Without a reason, or without memory for it, the status has to do.
    explicit failure(ucs_status_t status, const char* reason = nullptr) noexcept
        : status_(status), reason_(reason != nullptr ? strdup(reason) : nullptr) {}
    explicit failure(link_loss loss) noexcept : failure(status_of(loss), describe(loss)) {}
    // Of an error completion of the QP that has this send queue.
    failure(engine::completion entry, const engine::request_queue& queue,
            ibv_qp_type type) noexcept;

    failure copy() const noexcept { return failure(status_, reason_.get()); }
    ucs_status_t status() const noexcept { return status_; }
    const char* reason() const noexcept {
        return reason_ ? reason_.get() : ucs_status_string(status_);
    }

private:
    struct freer {
        void operator()(char* text) const noexcept { std::free(text); }
    };

    ucs_status_t status_ = UCS_OK;
    std::unique_ptr<char, freer> reason_;
};

} // namespace mlx4
