// SPDX-License-Identifier: BSD-3-Clause
// Turns exceptions into UCX's status codes.
#include "abi/guard.h"

#include <new>
#include <system_error>

namespace mlx4::abi {
namespace {

ucs_status_t status_for(int error_number) noexcept {
    switch (error_number) {
    case EINVAL:
        return UCS_ERR_INVALID_PARAM;
    case ENOMEM:
        return UCS_ERR_NO_MEMORY;
    case ENODEV:
        return UCS_ERR_NO_DEVICE;
    case ENOTSUP:
        return UCS_ERR_UNSUPPORTED;
    case EHOSTUNREACH:
        return UCS_ERR_UNREACHABLE;
    case EPROTO:
        return UCS_ERR_INVALID_ADDR;
    default:
        return UCS_ERR_IO_ERROR;
    }
}

} // namespace

ucs_status_t report_current_exception(const char* what) noexcept {
    try {
        throw;
    } catch (const status_error& error) {
        if (*error.what() != '\0') {
            ucs_error("%s: %s", what, error.what());
        }
        return error.status();
    } catch (const std::bad_alloc&) {
        ucs_error("%s: out of memory", what);
        return UCS_ERR_NO_MEMORY;
    } catch (const std::system_error& error) {
        ucs_error("%s: %s", what, error.what());
        return status_for(error.code().value());
    } catch (const std::exception& error) {
        ucs_error("%s: %s", what, error.what());
    } catch (...) {
        ucs_error("%s: unknown exception", what);
    }
    return UCS_ERR_IO_ERROR;
}

} // namespace mlx4::abi
