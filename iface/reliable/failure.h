// SPDX-License-Identifier: BSD-3-Clause
// Why an endpoint failed, as its user is told.
#pragma once

#include "iface/reliable/send_queue.h"

#include <string>

namespace mlx4 {

// Whether trying again later may help.
bool is_lack_of_memory(const std::exception& problem) noexcept;

class failure {
public:
    failure() = default;
    // Without memory for the reason, the status has to do.
    failure(ucs_status_t status, const char* reason) noexcept;
    explicit failure(link_loss loss) noexcept : failure(status_of(loss), describe(loss)) {}
    // Of the WQE that an error CQE of this queue names.
    failure(const engine::cqe& entry, send_queue& queue) noexcept;

    ucs_status_t status() const noexcept { return status_; }
    const char* reason() const noexcept {
        return reason_.empty() ? ucs_status_string(status_) : reason_.c_str();
    }

private:
    ucs_status_t status_ = UCS_OK;
    std::string reason_;
};

} // namespace mlx4
