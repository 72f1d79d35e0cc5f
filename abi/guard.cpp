// SPDX-License-Identifier: BSD-3-Clause
// Turns exceptions into UCX's status codes.
#include "abi/guard.h"

#include <new>

namespace mlx4::abi {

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
    } catch (const std::exception& error) {
        ucs_error("%s: %s", what, error.what());
    } catch (...) {
        ucs_error("%s: unknown exception", what);
    }
    return UCS_ERR_IO_ERROR;
}

} // namespace mlx4::abi
