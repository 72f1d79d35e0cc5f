// SPDX-License-Identifier: BSD-3-Clause
// Looks into one of UCX's loaded libraries that we are not linked with. A process may hold several
// copies of UCX, so a library is found by the address of one of its functions, never by its name.
#pragma once

#include <link.h>

#include <string_view>

namespace mlx4::abi {

class library {
public:
    // The library that holds `code`.
    explicit library(const void* code) noexcept;
    library(const library&) = delete;
    library& operator=(const library&) = delete;
    ~library();

    // Null unless this very library defines and exports it.
    template <class T>
    T* find(const char* name) const noexcept {
        return reinterpret_cast<T*>(find_symbol(name));
    }

    // Whether the library calls its own function `name` through the dynamic linker, so that a
    // preloaded library can take its place. Linking with -Bsymbolic-functions prevents that.
    bool lets_others_replace(std::string_view name) const noexcept;

private:
    void* find_symbol(const char* name) const noexcept;

    link_map* map_;
    void* handle_;
};

} // namespace mlx4::abi
