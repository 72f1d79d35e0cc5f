// SPDX-License-Identifier: BSD-3-Clause
// Where an adapter sits in the machine, and memory that is near it.
#pragma once

#include "abi/topo.h"
#include "abi/ucx.h"
#include "base/files.h"

#include <infiniband/verbs.h>
#include <sched.h>

#include <memory>
#include <span>
#include <string>

namespace mlx4 {

struct pcie_link {
    double gigatransfers = 0; // 0 if unknown
    unsigned lanes = 0;

    // The bytes a second that the link's headers leave for payload. Infinite if the link is
    // unknown.
    double bandwidth() const noexcept;
};

struct page_unmapper {
    size_t bytes;
    void operator()(void* pages) const noexcept;
};
template <typename T>
using mapped_pages = std::unique_ptr<T, page_unmapper>;

size_t round_to_pages(size_t bytes) noexcept;

inline constexpr size_t huge_page_size = size_t{2} << 20;

// Whether these values of the setting ALLOC try huge pages before plain ones.
bool prefers_huge_pages(std::span<const uct_alloc_method_t> methods) noexcept;

class locality {
public:
    explicit locality(ibv_device* device);

    abi::sys_device system_device() const noexcept { return system_device_; }
    const cpu_set_t& near_cpus() const noexcept { return near_cpus_; }
    const pcie_link& link() const noexcept { return link_; }

    // Whether every CPU that the calling thread may run on is far from the adapter.
    bool is_far() const noexcept;

    // Zeroed whole pages, on the adapter's NUMA node if that has room. Null on failure.
    void* map_pages(size_t bytes, int mmap_flags = 0) const noexcept;
    // The same pages with an owner; throws on failure. Memory that we register must come from here
    // and not from malloc(). A child of fork() lacks registered pages, and its heap must have no
    // holes.
    //
    // `methods` is the setting ALLOC, by which a request of 2 MiB or more may get huge pages. The
    // owner's deleter has the length that was mapped.
    template <typename T>
    mapped_pages<T> map(const char* purpose, size_t bytes = sizeof(T),
                        std::span<const uct_alloc_method_t> methods = {}) const {
        mapped_pages<void> pages = map_or_fail(purpose, round_to_pages(bytes), methods);
        return {static_cast<T*>(pages.release()), pages.get_deleter()};
    }

private:
    void* map_transparent_huge_pages(size_t bytes) const noexcept;
    mapped_pages<void> map_or_fail(const char* purpose, size_t bytes,
                                   std::span<const uct_alloc_method_t> methods) const;

    abi::sys_device system_device_ = abi::unknown_sys_device;
    int numa_node_ = -1; // if it is unknown
    cpu_set_t near_cpus_{};
    pcie_link link_;
};

} // namespace mlx4
