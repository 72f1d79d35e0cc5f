// SPDX-License-Identifier: BSD-3-Clause
// A handler on UCX's log, which passes every message on.
#include "uct_mlx4/atomics_warning.h"

#include "abi/ucx.h"

#include <atomic>
#include <string_view>

namespace mlx4 {
namespace {

ucs_log_func_rc_t watch_log(const char*, unsigned, const char*, ucs_log_level_t,
                            const ucs_log_component_config_t*, const char* pattern, va_list) {
    static std::atomic<bool> has_explained{false};
    if (std::string_view(pattern).starts_with("Unsupported: got software atomic request") &&
        !has_explained.exchange(true)) {
        ucs_error("mlx4: some ranks' atomics run in the adapter and others' on the CPU, so updates "
                  "can be lost; set UCX_ATOMIC_MODE=cpu on every rank, or give all ranks the same "
                  "adapters, plug-in and UCX_TLS");
    }
    return UCS_LOG_FUNC_RC_CONTINUE;
}

} // namespace

// Handlers form a stack. On top of one that the application has pushed, ours would be popped in its
// place.
void explain_mixed_atomics() noexcept {
    if (ucs_log_num_handlers() <= 1) {
        ucs_log_push_handler(watch_log);
    }
}

} // namespace mlx4
