// SPDX-License-Identifier: BSD-3-Clause
// Gathers the figures of a process's interfaces, and prints or writes them when it exits.
#pragma once

#include "uct_mlx4/report/figures.h"

#include <string_view>

namespace mlx4::report {

// What UCX_MLX4_REPORT asks for.
class destination {
public:
    destination() = default;
    explicit destination(std::string_view setting);

    bool is_off() const noexcept { return !on_; }
    const std::string& directory() const noexcept { return directory_; } // empty for stderr

private:
    bool on_ = false;
    std::string directory_;
};

class figure_source {
public:
    virtual const lane& where() const noexcept = 0;
    virtual figures read() const noexcept = 0; // in any thread

protected:
    ~figure_source() = default;
};

// The report will include `source`, unless `to` is off.
void enlist(const figure_source& source, const destination& to);
// Keeps the last figures of a source that is about to go.
void retire(const figure_source& source) noexcept;

} // namespace mlx4::report
