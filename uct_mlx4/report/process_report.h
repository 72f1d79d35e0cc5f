// SPDX-License-Identifier: BSD-3-Clause
// Gathers the figures of a process's interfaces, and prints them when it exits, or keeps them
// current in a file.
#pragma once

#include "uct_mlx4/report/figures.h"
#include "uct_mlx4/report/refresher.h"

#include <string_view>

namespace mlx4::report {

// An open interface, as the report sees it.
class figure_source {
public:
    explicit figure_source(lane its_lane) : where(std::move(its_lane)) {}

    virtual figures read() const noexcept = 0; // in any thread

    const lane where;

protected:
    ~figure_source() = default;
};

// Whether this value of UCX_MLX4_REPORT asks for a report: it is "y", or names a directory.
bool is_wanted(std::string_view setting) noexcept;

// Has the report include `source`. The first call's setting says where the report goes.
void enlist(const figure_source& source, std::string_view setting);
// Keeps the last figures of a source that is about to go.
void retire(const figure_source& source) noexcept;

inline constinit refresher file_refresher;

// Says that a figure has changed, so that the file follows within `refresh_period`.
inline void note_activity() noexcept {
    file_refresher.wake();
}
// Updates the file before it returns, for a process that may be about to die.
void save_now() noexcept;

} // namespace mlx4::report
