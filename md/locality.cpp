// SPDX-License-Identifier: BSD-3-Clause
// Reads an adapter's place from sysfs, and binds memory with hwloc.
//
// hwloc's own discovery of I/O devices would walk every PCI device in every rank, so only its
// CPU and memory topology is loaded, and only on a machine with several NUMA nodes.
#include "md/locality.h"

#include "engine/error.h"

#include <hwloc.h>
#include <hwloc/linux.h>
#include <sys/mman.h>
#include <unistd.h>

#include <filesystem>
#include <limits>
#include <memory>

namespace mlx4 {
namespace {

using bitmap_ptr = std::unique_ptr<hwloc_bitmap_s, decltype(&hwloc_bitmap_free)>;

bitmap_ptr make_bitmap() noexcept {
    return {hwloc_bitmap_alloc(), hwloc_bitmap_free};
}

// Null where there is nothing to choose from. It lives as long as the process.
hwloc_topology_t numa_topology() noexcept {
    static hwloc_topology* const topology = []() -> hwloc_topology_t {
        hwloc_topology_t loaded = nullptr;
        if (access("/sys/devices/system/node/node1", F_OK) != 0 ||
            hwloc_topology_init(&loaded) != 0) {
            return nullptr;
        }
        hwloc_topology_set_all_types_filter(loaded, HWLOC_TYPE_FILTER_KEEP_NONE);
        if (hwloc_topology_load(loaded) != 0) {
            hwloc_topology_destroy(loaded);
            return nullptr;
        }
        return loaded;
    }();
    return topology;
}

cpu_set_t read_cpu_mask(const std::string& path) {
    const bitmap_ptr mask = make_bitmap();
    const bool known = mask && hwloc_linux_read_path_as_cpumask(path.c_str(), mask.get()) == 0 &&
                       hwloc_bitmap_iszero(mask.get()) == 0;
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    for (unsigned cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
        if (!known || hwloc_bitmap_isset(mask.get(), cpu) != 0) {
            CPU_SET(cpu, &cpus);
        }
    }
    return cpus;
}

} // namespace

size_t round_to_pages(size_t bytes) noexcept {
    const size_t page = sysconf(_SC_PAGESIZE);
    return (bytes + page - 1) / page * page;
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
    pci_address_ = std::filesystem::canonical(folder, no_link).filename();
    if (!pci_address_.empty()) {
        system_device_ = abi::find_sys_device(pci_address_.c_str(), ibv_get_device_name(device));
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

void* locality::map_pages(size_t bytes) const noexcept {
    void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED) {
        return nullptr;
    }
    if (hwloc_topology_t topology = numa_node_ >= 0 ? numa_topology() : nullptr) {
        // Not strict, so a full node gives way to another.
        const bitmap_ptr node = make_bitmap();
        if (!node || hwloc_bitmap_only(node.get(), numa_node_) != 0 ||
            hwloc_set_area_membind(topology, pages, bytes, node.get(), HWLOC_MEMBIND_BIND,
                                   HWLOC_MEMBIND_BYNODESET) != 0) {
            ucs_debug("cannot bind %zu bytes to NUMA node %d: %m", bytes, numa_node_);
        }
    }
    return pages;
}

void* locality::map_pages_or_fail(size_t bytes, const char* purpose) const {
    void* pages = map_pages(round_to_pages(bytes));
    if (pages == nullptr) {
        fail(ENOMEM, "cannot allocate %zu bytes for %s: %m", bytes, purpose);
    }
    return pages;
}

void page_unmapper::operator()(void* pages) const noexcept {
    munmap(pages, bytes);
}

} // namespace mlx4
