// SPDX-License-Identifier: BSD-3-Clause
// Finds the BlueFlame page of a context and lends out its registers.
#include "engine/native/blueflame.h"

#include "engine/native/hidden.h"

#include <sys/mman.h>
#include <unistd.h>

namespace mlx4::engine {
namespace {

constexpr unsigned register_bytes = 2 * blueflame_half;

} // namespace

blueflame_page::blueflame_page(ibv_context* context)
    : blueflame_page(completion_queue(context, 1)) {}

blueflame_page::blueflame_page(const completion_queue& any) {
    const ibv_context* context = any.get()->context;
    const auto libmlx4 = find_libmlx4_blueflame(any);
    if (libmlx4 && (libmlx4->page == nullptr || libmlx4->half_bytes != blueflame_half)) {
        return;
    }
    const long page_size = sysconf(_SC_PAGESIZE);
    void* mapping = mmap(nullptr, page_size, PROT_WRITE, MAP_SHARED, context->cmd_fd, page_size);
    if (mapping != MAP_FAILED) {
        page_ = static_cast<std::byte*>(mapping);
        mapped_here_ = true;
    } else if (libmlx4) {
        page_ = libmlx4->page; // Linux 4.3 to 4.19 refuse a second mapping
    } else {
        return;
    }
    for (unsigned i = 1; i < registers; ++i) {
        idle_[i] = reinterpret_cast<uintptr_t>(page_ + i * register_bytes);
    }
}

blueflame_page::~blueflame_page() {
    if (mapped_here_) {
        munmap(page_, sysconf(_SC_PAGESIZE));
    }
}

blueflame blueflame_page::borrow() noexcept {
    for (auto& half : idle_) {
        if (const uintptr_t address = half.exchange(0)) {
            return blueflame(reinterpret_cast<std::byte*>(address));
        }
    }
    return {};
}

void blueflame_page::give_back(blueflame& reg) noexcept {
    if (reg) {
        idle_[(reg.half_ - reinterpret_cast<uintptr_t>(page_)) / register_bytes] = reg.half_;
        reg = {};
    }
}

} // namespace mlx4::engine
