// SPDX-License-Identifier: BSD-3-Clause
// The node's adapters and ports: what they are, where they sit, and what they allow.
#include "engine/blueflame.h"
#include "engine/verbs.h"
#include "tools/doctor/checks.h"
#include "tools/uct/objects.h"

#include <arpa/inet.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <cstring>
#include <filesystem>
#include <fstream>
#include <stdexcept>

namespace doctor {
namespace {

namespace engine = mlx4::engine;

constexpr size_t mebibyte = 1 << 20;
// OpenSHMEM's default heap. A node that cannot pin this much fails ordinary jobs.
constexpr size_t trial_bytes = 256 * mebibyte;

std::string pci_attribute(const ibv_device& adapter, const char* name) {
    std::string line;
    std::getline(std::ifstream(std::string(adapter.ibdev_path) + "/device/" + name), line);
    return line;
}

std::string driver_of(const ibv_device& adapter) {
    std::error_code no_link;
    return std::filesystem::read_symlink(std::string(adapter.ibdev_path) + "/device/driver",
                                         no_link)
        .filename();
}

void check_locality(report& found, const ibv_device& adapter) {
    constexpr int full_width = 8;
    const std::string node = pci_attribute(adapter, "numa_node");
    const std::string width = pci_attribute(adapter, "current_link_width");
    const int lanes = std::atoi(width.c_str());
    const bool narrow = lanes > 0 && lanes < full_width;
    found.add(narrow ? level::warning : level::ok, adapter.name,
              format("NUMA node %s, near CPUs %s, PCIe %s x%s",
                     node.empty() || node == "-1" ? "unknown" : node.c_str(),
                     pci_attribute(adapter, "local_cpulist").c_str(),
                     pci_attribute(adapter, "current_link_speed").c_str(), width.c_str()),
              narrow ? "the link is narrower than the adapter: move it to an x8 slot" : "");
}

// Returns whether the limit leaves room for the trial registration.
bool check_locked_memory(report& found) {
    rlimit limit{};
    getrlimit(RLIMIT_MEMLOCK, &limit);
    if (limit.rlim_cur == RLIM_INFINITY) {
        found.add(level::ok, "memory", "locked memory is unlimited");
        return true;
    }
    const bool enough = limit.rlim_cur >= 2 * trial_bytes;
    found.add(enough ? level::warning : level::problem, "memory",
              format("locked memory is limited to %ju KiB", uintmax_t{limit.rlim_cur} / 1024),
              "set 'ulimit -l unlimited' for jobs: in limits.conf, or slurmd's LimitMEMLOCK");
    return enough;
}

void check_translation_space(report& found, ibv_context* context) {
    const engine::pd_ptr pd(ibv_alloc_pd(context));
    void* memory =
        mmap(nullptr, trial_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (!pd || memory == MAP_FAILED) {
        throw std::runtime_error(format("cannot try a registration: %m"));
    }
    if (!engine::mr_ptr(ibv_reg_mr(pd.get(), memory, trial_bytes, IBV_ACCESS_LOCAL_WRITE))) {
        found.add(level::problem, context->device->name,
                  format("cannot register %zu MiB: %m", trial_bytes / mebibyte),
                  "it may be out of address translation entries (MTT): raise mlx4_core's "
                  "log_mtts_per_seg");
    }
    munmap(memory, trial_bytes);
}

void check_adapter(report& found, ibv_device& adapter, bool may_pin,
                   std::vector<std::string>& ports) {
    const engine::context_ptr context(ibv_open_device(&adapter));
    ibv_device_attr attr{};
    if (!context || ibv_query_device(context.get(), &attr) != 0) {
        return found.add(level::problem, adapter.name, format("cannot be opened: %m"),
                         format("check the rights on /dev/infiniband/%s", adapter.dev_name));
    }
    const bool blueflame = engine::blueflame_page(context.get()).present();
    found.add(level::ok, adapter.name,
              format("PCI device 0x%x, firmware %s, %d QPs, BlueFlame %s", attr.vendor_part_id,
                     attr.fw_ver, attr.max_qp, blueflame ? "yes" : "no (doorbells are used)"));
    check_locality(found, adapter);
    if (may_pin) {
        check_translation_space(found, context.get());
    }
    for (uint8_t number = 1; number <= attr.phys_port_cnt; ++number) {
        ibv_port_attr port{};
        const std::string name = format("%s:%d", adapter.name, number);
        if (ibv_query_port(context.get(), number, &port) == 0 && port.state == IBV_PORT_ACTIVE) {
            ports.push_back(name);
        } else {
            found.add(level::note, name, "is not active, and will not be used");
        }
    }
}

// An interface's address starts with that of its port.
mlx4::port_address port_of(const tools::rank& opened) {
    mlx4::port_address address{};
    std::memcpy(&address, opened.address().data(), sizeof(address));
    return address;
}

std::string describe_port(const mlx4::port_address& port) {
    char gid[INET6_ADDRSTRLEN];
    inet_ntop(AF_INET6, port.gid.data(), gid, sizeof(gid));
    const std::string link = !port.has(port.ethernet)
                                 ? format("InfiniBand, LID 0x%x", port.lid.host())
                             : port.has(port.roce_v2) ? "RoCE v2"
                                                      : "RoCE v1";
    return format("%s, GID %s, P_Key 0x%04x%s, MTU %u", link.c_str(), gid, port.pkey.host(),
                  (port.pkey.host() & port.full_member) ? "" : " (limited member)",
                  mlx4::mtu_bytes(port.mtu));
}

} // namespace

std::vector<std::string> check_adapters(report& found) {
    const bool may_pin = check_locked_memory(found);
    int count = 0;
    const tools::owned<ibv_device**, ibv_free_device_list> list(ibv_get_device_list(&count));
    std::vector<std::string> ports;
    bool any = false;
    for (int i = 0; list && i < count; ++i) {
        ibv_device& adapter = *list.get()[i];
        const std::string driver = driver_of(adapter);
        if (driver == "mlx4_core") {
            any = true;
            found.examine(adapter.name, [&] { check_adapter(found, adapter, may_pin, ports); });
        } else {
            found.add(level::note, adapter.name,
                      driver == "ib_mthca" ? "is an InfiniHost card, which is not supported"
                                           : "is not an mlx4 adapter, and is left to stock UCX");
        }
    }
    if (!any) {
        found.add(level::problem, "adapters", "there is no mlx4 adapter",
                  "if lspci shows one, load mlx4_ib and ib_uverbs, and install libmlx4 "
                  "(ibverbs-providers)");
    } else if (ports.empty()) {
        found.add(level::problem, "adapters", "no port is active",
                  "check the cables, and that a subnet manager runs");
    }
    return ports;
}

mlx4::port_address address_of_port(const std::string& port) {
    const tools::node home("rc_mlx4", port);
    return port_of(tools::rank(home));
}

bool check_port(report& found, const std::string& port) {
    const tools::node home("rc_mlx4", port);
    if (!home.offers_transport()) {
        found.add(level::note, port,
                  "is not on the subnet of UCX_IB_SUBNET_PREFIX, and will not be used");
        return false;
    }
    const tools::rank opened(home);
    found.add(level::ok, port, describe_port(port_of(opened)));

    const bool masked = (opened.attr.cap.atomic64.fop_flags & UCS_BIT(UCT_ATOMIC_OP_XOR)) != 0;
    found.add(masked ? level::ok : level::warning, port,
              masked ? "masked atomics passed their self-test"
                     : "masked atomics are absent, so UCP runs all atomics on the target's CPU");
    for (const char* transport : {"xrc_mlx4", "ud_mlx4"}) {
        const tools::node other(transport, port);
        if (other.offers_transport()) {
            const tools::rank trial(other);
            found.add(level::ok, port, format("%s is available", transport));
        } else {
            found.add(level::warning, port, format("%s is not available", transport),
                      "jobs above UCX_RC_MLX4_MAX_NUM_EPS lose device atomics; raise it if the "
                      "adapter has the QPs");
        }
    }
    return true;
}

} // namespace doctor
