// SPDX-License-Identifier: BSD-3-Clause
// Puts an error completion into a status and words.
#include "iface/failure.h"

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

failure::failure(engine::completion entry, const engine::request_queue& queue,
                 ibv_qp_type type) noexcept
    : status_(status_of(entry.cause())) {
    try {
        reason_.reset(strdup(queue.describe_error(entry, type).c_str()));
    } catch (const std::bad_alloc&) {
        reason_.reset();
    }
}

} // namespace mlx4
