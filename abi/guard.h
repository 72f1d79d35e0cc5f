// SPDX-License-Identifier: BSD-3-Clause
// Keeps exceptions from crossing into UCX.
#pragma once

#include "abi/ucx.h"

#include <stdexcept>
#include <string>

namespace mlx4::abi {

// An exception that reaches UCX as `status`. An empty message means that UCX has logged the cause.
class status_error : public std::runtime_error {
public:
    explicit status_error(ucs_status_t status, const std::string& message = {})
        : std::runtime_error(message), status_(status) {}

    ucs_status_t status() const noexcept { return status_; }

private:
    ucs_status_t status_;
};

// Logs the exception being handled, and returns the status that stands for it.
ucs_status_t report_current_exception(const char* what) noexcept;

// Returns the status of `body`. If that throws, logs the exception after `what`, and returns an
// error.
template <class Body>
ucs_status_t at_c_boundary(const char* what, Body&& body) noexcept {
    try {
        return body();
    } catch (...) {
        return report_current_exception(what);
    }
}

} // namespace mlx4::abi
