// SPDX-License-Identifier: BSD-3-Clause
// Puts completions and work requests into words, for error messages.
#pragma once

#include "engine/native/completion.h"

#include <infiniband/verbs.h>

#include <string>

namespace mlx4::engine {

const char* name_of(opcode op) noexcept;

std::string describe(const cqe& entry);
inline std::string describe(completion entry) {
    return describe(entry.entry());
}
std::string describe_wqe(const std::byte* wqe, ibv_qp_type type);

} // namespace mlx4::engine
