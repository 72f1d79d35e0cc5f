// SPDX-License-Identifier: BSD-3-Clause
// Fills every slot of one of UCX's operation tables, since UCX calls a slot without testing it for
// null.
#pragma once

#include "abi/ucx.h"

#include <type_traits>
#include <utility>

namespace mlx4::abi {
namespace detail {

template <class Result, class... Args>
Result refuse(Args...) {
    if constexpr (std::is_pointer_v<Result>) {
        return UCS_STATUS_PTR(UCS_ERR_UNSUPPORTED);
    } else if constexpr (std::is_same_v<Result, ucs_status_t> || std::is_same_v<Result, ssize_t>) {
        return UCS_ERR_UNSUPPORTED;
    } else {
        return Result(); // nothing done, or "no"
    }
}

struct any_slot {
    template <class Result, class... Args>
    using pointer = Result (*)(Args...);

    template <class Result, class... Args>
    constexpr operator pointer<Result, Args...>() const {
        return refuse<Result, Args...>;
    }
};

} // namespace detail

// A table of function pointers in which every operation is unsupported.
template <class Table>
constexpr Table unsupported_ops() {
    return []<size_t... slot>(std::index_sequence<slot...>) {
        return Table{(static_cast<void>(slot), detail::any_slot{})...};
    }
    (std::make_index_sequence<sizeof(Table) / sizeof(void (*)())>{});
}

} // namespace mlx4::abi
