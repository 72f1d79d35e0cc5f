// SPDX-License-Identifier: BSD-3-Clause
// Maps and registers a pool's chunks.
#include "iface/buffer_pool.h"

#include <algorithm>

namespace mlx4 {
namespace {

constexpr size_t round_up(size_t value, size_t step) noexcept {
    return (value + step - 1) / step * step;
}

} // namespace

pool_memory::pool_memory(const device& adapter, const pool_geometry& geometry) noexcept
    : device_(adapter), geometry_(geometry) {}

pool_memory::fresh_elements pool_memory::add_chunk(unsigned wanted, need why, unsigned most) {
    const std::lock_guard guard(growing_);
    const size_t stride = round_up(geometry_.element_size, geometry_.alignment);
    const unsigned allowed = geometry_.max_count - count_;
    const size_t slack = geometry_.alignment - 1;
    wanted = wanted > 0 ? wanted : std::min(count_.load(), geometry_.max_growth);
    // Stock's pools grow by many megabytes, and so are wholly in huge pages. Our steps are too
    // small for that, so a pool that has reached the size of a huge page takes at least a whole
    // one.
    const unsigned per_huge_page = (huge_page_size - slack) / stride;
    const bool is_huge = count_ * stride >= huge_page_size && per_huge_page <= most &&
                         prefers_huge_pages(geometry_.methods);
    wanted = std::min(is_huge ? std::max(wanted, per_huge_page) : wanted, allowed);
    if (why == need::speed && geometry_.is_registered) {
        wanted = std::min<size_t>(wanted, spare_lockable_bytes() / stride);
    }
    if (wanted == 0) {
        return {};
    }
    chunks_.reserve(chunks_.size() + 1);
    const size_t least_bytes =
        is_huge && wanted == per_huge_page ? huge_page_size : wanted * stride + slack;
    chunk fresh{device_.place().map<std::byte>(geometry_.name, least_bytes, geometry_.methods), {}};
    const size_t bytes = fresh.pages.get_deleter().bytes;
    if (geometry_.is_registered) {
        fresh.memory = device_.register_memory(fresh.pages.get(), bytes, IBV_ACCESS_LOCAL_WRITE);
    }

    const auto start = reinterpret_cast<uintptr_t>(fresh.pages.get());
    const size_t lead = round_up(start + geometry_.align_offset, geometry_.alignment) -
                        geometry_.align_offset - start;
    const fresh_elements elements{
        .first = fresh.pages.get() + lead,
        .stride = stride,
        .count = static_cast<unsigned>(std::min<size_t>((bytes - lead) / stride, allowed)),
        .lkey = fresh.memory.key};
    count_ += elements.count;
    chunks_.push_back(std::move(fresh));
    return elements;
}

pool_memory::fresh_elements pool_memory::add_first_chunk() {
    const size_t stride = round_up(geometry_.element_size, geometry_.alignment);
    const bool may_wish = geometry_.first_wish > geometry_.first_count &&
                          geometry_.first_wish * stride <= spare_lockable_bytes();
    const fresh_elements fresh = may_wish ? try_add_chunk(geometry_.first_wish) : fresh_elements{};
    return fresh.count > 0 ? fresh : add_chunk(geometry_.first_count, need::liveness);
}

pool_memory::fresh_elements pool_memory::try_add_chunk(unsigned wanted, unsigned most) noexcept {
    // A refused registration is a system call, too dear to repeat for each message.
    constexpr std::chrono::milliseconds pause(10);
    if (is_at_limit() || protocol_now() < next_attempt_.load()) {
        return {};
    }
    try {
        if (const fresh_elements fresh = add_chunk(wanted, need::speed, most); fresh.count > 0) {
            return fresh;
        }
    } catch (const std::exception& refused) {
        ucs_diag("%s: going on with %u %s for now: %s", device_.name(), count_.load(),
                 geometry_.name, refused.what());
    }
    if (geometry_.refusals != nullptr) {
        geometry_.refusals->add();
    }
    next_attempt_ = protocol_now() + pause;
    return {};
}

} // namespace mlx4
