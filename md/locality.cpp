// SPDX-License-Identifier: BSD-3-Clause
// Reads an adapter's place from sysfs, and asks the kernel for memory near it.
//
// It uses neither hwloc nor libnuma: an application may have loaded any version of those, and the
// symbols of hwloc 1 and 2 have the same names.
#include "md/locality.h"

#include "engine/error.h"

#include <linux/mempolicy.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <filesystem>
#include <limits>

namespace mlx4 {
namespace {

// The kernel writes a mask as hexadecimal digits, the highest first, with a comma after every
// eight. If the mask is missing or empty, every CPU counts as near.
cpu_set_t read_cpu_mask(const std::string& path) {
    const std::string text = read_line(path);
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    unsigned cpu = 0;
    for (size_t at = text.size(); at-- > 0;) {
        unsigned digit = 0;
        if (std::from_chars(&text[at], &text[at] + 1, digit, 16).ec != std::errc{}) {
            continue;
        }
        for (unsigned bit = 0; bit < 4 && cpu < CPU_SETSIZE; ++bit, ++cpu) {
            if ((digit >> bit & 1U) != 0) {
                CPU_SET(cpu, &cpus);
            }
        }
    }
    if (CPU_COUNT(&cpus) == 0) {
        for (cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
            CPU_SET(cpu, &cpus);
        }
    }
    return cpus;
}

// Asks for pages on this NUMA node. The kernel takes another node's if this one is full.
void prefer_numa_node(void* pages, size_t bytes, unsigned node) noexcept {
    constexpr unsigned most_nodes = 1024; // Linux's own limit
    constexpr unsigned word_bits = std::numeric_limits<unsigned long>::digits;
    if (node >= most_nodes) {
        return;
    }
    std::array<unsigned long, most_nodes / word_bits> mask{};
    mask[node / word_bits] = 1UL << node % word_bits;
    // The kernel reads one bit fewer than it is told.
    if (syscall(SYS_mbind, pages, bytes, long{MPOL_PREFERRED}, mask.data(), most_nodes + 1UL,
                0UL) != 0) {
        ucs_debug("cannot bind %zu bytes to NUMA node %u: %m", bytes, node);
    }
}

} // namespace

size_t round_to_pages(size_t bytes) noexcept {
    const size_t page = sysconf(_SC_PAGESIZE);
    return (bytes + page - 1) / page * page;
}

bool prefers_huge_pages(std::span<const uct_alloc_method_t> methods) noexcept {
    const auto first = std::ranges::find_if(
        methods, [](uct_alloc_method_t method) { return method != UCT_ALLOC_METHOD_MD; });
    return first != methods.end() &&
           (*first == UCT_ALLOC_METHOD_HUGE || *first == UCT_ALLOC_METHOD_THP);
}

double pcie_link::bandwidth() const noexcept {
    if (gigatransfers <= 0 || lanes == 0) {
        return std::numeric_limits<double>::infinity();
    }
    // Payload travels in packets of 256 bytes, and every fourth costs an acknowledgement.
    constexpr double payload = 256;
    constexpr double acknowledgement = 16.0 / 4;
    const bool before_gen3 = gigatransfers < 8;
    const double encoding = before_gen3 ? 8.0 / 10 : 128.0 / 130;
    const double header = before_gen3 ? 24 : 26;
    return gigatransfers * 1e9 / 8 * lanes * encoding * payload /
           (payload + header + acknowledgement);
}

locality::locality(ibv_device* device) {
    const std::string folder = std::string(device->ibdev_path) + "/device/";
    std::error_code no_link;
    const std::string pci_address = std::filesystem::canonical(folder, no_link).filename();
    if (!pci_address.empty()) {
        system_device_ = abi::find_sys_device(pci_address.c_str(), ibv_get_device_name(device));
    }
    if (const std::string node = read_line(folder + "numa_node"); !node.empty()) {
        numa_node_ = static_cast<int>(std::strtol(node.c_str(), nullptr, 10));
    }
    near_cpus_ = read_cpu_mask(folder + "local_cpus");
    link_.gigatransfers = std::strtod(read_line(folder + "current_link_speed").c_str(), nullptr);
    link_.lanes = std::strtoul(read_line(folder + "current_link_width").c_str(), nullptr, 10);
}

bool locality::is_far() const noexcept {
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) {
        return false;
    }
    CPU_AND(&allowed, &allowed, &near_cpus_);
    return CPU_COUNT(&allowed) == 0;
}

void* locality::map_pages(size_t bytes, int mmap_flags) const noexcept {
    void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | mmap_flags, -1, 0);
    if (pages == MAP_FAILED) {
        return nullptr;
    }
    if (numa_node_ >= 0) {
        prefer_numa_node(pages, bytes, numa_node_);
    }
    return pages;
}

// The kernel gives a huge page only to an aligned range, and mmap() need not return one.
void* locality::map_transparent_huge_pages(size_t bytes) const noexcept {
    auto* const padded = static_cast<std::byte*>(map_pages(bytes + huge_page_size));
    if (padded == nullptr) {
        return nullptr;
    }
    const size_t lead = -reinterpret_cast<uintptr_t>(padded) % huge_page_size;
    if (lead > 0) {
        munmap(padded, lead);
    }
    std::byte* const pages = padded + lead;
    munmap(pages + bytes, huge_page_size - lead);
    madvise(pages, bytes, MADV_HUGEPAGE); // a kernel without them refuses, which does no harm
    return pages;
}

// uct_mem_alloc() will not do here. It takes transparent huge pages from the heap, and rounds them
// up to nearly twice the size, all of which we would pin.
mapped_pages<void> locality::map_or_fail(const char* purpose, size_t bytes,
                                         std::span<const uct_alloc_method_t> methods) const {
    constexpr int huge_shift = std::countr_zero(huge_page_size);
    bool wants_thp = false;
    for (const uct_alloc_method_t method :
         methods.first(bytes >= huge_page_size ? methods.size() : 0)) {
        if (method == UCT_ALLOC_METHOD_HUGE) {
            const size_t rounded = (bytes + huge_page_size - 1) / huge_page_size * huge_page_size;
            if (void* pages = map_pages(rounded, MAP_HUGETLB | huge_shift << MAP_HUGE_SHIFT)) {
                return {pages, page_unmapper{rounded}};
            }
        } else if (method != UCT_ALLOC_METHOD_MD) { // an adapter's memory domain allocates nothing
            wants_thp = method == UCT_ALLOC_METHOD_THP;
            break;
        }
    }
    void* pages = wants_thp ? map_transparent_huge_pages(bytes) : map_pages(bytes);
    if (pages == nullptr) {
        fail(ENOMEM, "cannot allocate %zu bytes for %s: %m", bytes, purpose);
    }
    return {pages, page_unmapper{bytes}};
}

void page_unmapper::operator()(void* pages) const noexcept {
    munmap(pages, bytes);
}

} // namespace mlx4
