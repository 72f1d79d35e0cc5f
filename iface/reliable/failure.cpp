// SPDX-License-Identifier: BSD-3-Clause
// Puts an error CQE into a status and words.
#include "iface/reliable/failure.h"

#include "engine/describe.h"

#include <system_error>

namespace mlx4 {
namespace {

ucs_status_t status_of(engine::syndrome cause) noexcept {
    using enum engine::syndrome;
    switch (cause) {
    case retries_exhausted:
    case rnr_retries_exhausted:
        return UCS_ERR_ENDPOINT_TIMEOUT;
    case flushed:
    case remote_invalid_request:
    case remote_access:
    case remote_operation:
    case remote_abort:
        return UCS_ERR_CONNECTION_RESET;
    default:
        return UCS_ERR_IO_ERROR;
    }
}

} // namespace

bool is_lack_of_memory(const std::exception& problem) noexcept {
    const auto* refusal = dynamic_cast<const std::system_error*>(&problem);
    return refusal != nullptr ? refusal->code().value() == ENOMEM
                              : dynamic_cast<const std::bad_alloc*>(&problem) != nullptr;
}

failure::failure(ucs_status_t status, const char* reason) noexcept : status_(status) {
    try {
        reason_ = reason;
    } catch (const std::bad_alloc&) {
        reason_.clear();
    }
}

failure::failure(const engine::cqe& entry, send_queue& queue) noexcept
    : status_(status_of(entry.cause)) {
    try {
        reason_ = engine::describe(entry);
        if (entry.is_send()) {
            reason_ += ", in " + engine::describe_wqe(queue.ring().slot(entry.wqe_index.host()),
                                                      queue.qp()->qp_type);
        }
        if (const std::string advice = engine::advice_for(entry.cause); !advice.empty()) {
            reason_ += "; " + advice;
        }
    } catch (const std::bad_alloc&) {
        reason_.clear();
    }
}

} // namespace mlx4
