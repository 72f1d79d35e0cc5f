// SPDX-License-Identifier: BSD-3-Clause
// Asks the dynamic linker about a library.
#include "abi/library.h"

#include <dlfcn.h>

#include <algorithm>
#include <span>

namespace mlx4::abi {
namespace {

link_map* map_of(const void* code) noexcept {
    Dl_info info;
    link_map* map = nullptr;
    return dladdr1(code, &info, reinterpret_cast<void**>(&map), RTLD_DL_LINKMAP) != 0 ? map
                                                                                      : nullptr;
}

// An address or a size from the library's dynamic section; 0 if it is absent.
uintptr_t dynamic_entry(const link_map& map, int tag) noexcept {
    const ElfW(Dyn)* entry = map.l_ld;
    while (entry->d_tag != DT_NULL && entry->d_tag != tag) {
        ++entry;
    }
    return entry->d_tag == tag ? entry->d_un.d_ptr : 0;
}

} // namespace

library::library(const void* code) noexcept
    : map_(map_of(code)),
      handle_(map_ != nullptr ? dlopen(map_->l_name, RTLD_LAZY | RTLD_NOLOAD) : nullptr) {}

library::~library() {
    if (handle_ != nullptr) {
        dlclose(handle_);
    }
}

void* library::find_symbol(const char* name) const noexcept {
    void* found = handle_ != nullptr ? dlsym(handle_, name) : nullptr;
    dlerror(); // the program must not find our failed lookup there
    return found != nullptr && map_of(found) == map_ ? found : nullptr;
}

bool library::lets_others_replace(std::string_view name) const noexcept {
    if (map_ == nullptr) {
        return false;
    }
    const auto* symbols = reinterpret_cast<const Elf64_Sym*>(dynamic_entry(*map_, DT_SYMTAB));
    const auto* names = reinterpret_cast<const char*>(dynamic_entry(*map_, DT_STRTAB));
    if (symbols == nullptr || names == nullptr) {
        return false;
    }
    const auto is_named_in = [&](int table, int size) {
        const std::span relocations(
            reinterpret_cast<const Elf64_Rela*>(dynamic_entry(*map_, table)),
            dynamic_entry(*map_, size) / sizeof(Elf64_Rela));
        return std::ranges::any_of(relocations, [&](const Elf64_Rela& each) {
            return name == names + symbols[ELF64_R_SYM(each.r_info)].st_name;
        });
    };
    return is_named_in(DT_JMPREL, DT_PLTRELSZ) || is_named_in(DT_RELA, DT_RELASZ); // -fno-plt
}

} // namespace mlx4::abi
