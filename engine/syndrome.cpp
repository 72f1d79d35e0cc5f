// SPDX-License-Identifier: BSD-3-Clause
// The words for syndromes.
#include "engine/syndrome.h"

#include <algorithm>
#include <iterator>

namespace mlx4::engine {
namespace {

struct syndrome_text {
    syndrome cause;
    const char* name;
    const char* advice;
};

constexpr syndrome_text syndromes[] = {
    {syndrome::local_length, "local length error",
     "a message was longer than its buffer or limit; check that both sides use the same SEG_SIZE"},
    {syndrome::local_operation, "the adapter refused the work request", ""},
    {syndrome::local_protection, "local protection error",
     "check that the local buffer lies inside a region that is still registered"},
    {syndrome::flushed, "flushed, because the QP had failed", ""},
    {syndrome::window_bind, "memory window bind error",
     "check the window's range and rights against its region"},
    {syndrome::bad_response, "bad response from the peer", ""},
    {syndrome::local_access, "local access error", ""},
    {syndrome::remote_invalid_request, "the peer found the request invalid",
     "check that the peer is alive, that an atomic's address is aligned, and that both sides "
     "use the same SEG_SIZE"},
    {syndrome::remote_access, "remote access error",
     "check the remote key and address, and that the peer still has the region registered"},
    {syndrome::remote_operation, "the peer could not complete the request", ""},
    {syndrome::retries_exhausted, "no answer from the peer",
     "check that its process is alive and that both ports are up"},
    {syndrome::rnr_retries_exhausted, "the peer had no receive buffer",
     "set RNR_RETRY_COUNT to 7 to wait for a slow receiver"},
    {syndrome::remote_abort, "the peer aborted the operation", ""},
};

const syndrome_text& text_of(syndrome cause) noexcept {
    static constexpr syndrome_text unknown{{}, "unknown error", ""};
    const auto* found = std::ranges::find(syndromes, cause, &syndrome_text::cause);
    return found != std::end(syndromes) ? *found : unknown;
}

} // namespace

const char* name_of(syndrome cause) noexcept {
    return text_of(cause).name;
}

std::string with_advice(const std::string& description, syndrome cause) {
    const std::string advice = text_of(cause).advice;
    return advice.empty() ? description : description + "; " + advice;
}

} // namespace mlx4::engine
