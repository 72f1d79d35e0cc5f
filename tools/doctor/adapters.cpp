// SPDX-License-Identifier: BSD-3-Clause
// The node's adapters: what they are, where they sit, and which of their ports are up.
#include "engine/adapter.h"
#include "engine/native/blueflame.h"
#include "tools/doctor/checks.h"
#include "tools/doctor/verbs_port.h"
#include "tools/uct/objects.h"

namespace doctor {
namespace {

constexpr const char* check_the_cables = "check the cables, and that a subnet manager runs";

// A virtual function's link reads as 0 or "Unknown", and so falls short in nothing.
bool pcie_falls_short(const ibv_device& adapter, const std::string& quantity) {
    const double current = std::atof(attribute_of(adapter, "device/current_" + quantity).c_str());
    return current > 0 &&
           current < std::atof(attribute_of(adapter, "device/max_" + quantity).c_str());
}

void check_slot(report& found, const ibv_device& adapter) {
    const std::string node = attribute_of(adapter, "device/numa_node");
    const bool slow =
        pcie_falls_short(adapter, "link_width") || pcie_falls_short(adapter, "link_speed");
    found.add(slow ? level::warning : level::ok, adapter.name,
              format("%sNUMA node %s, near CPUs %s, %s", slow ? "is in a slow slot: " : "",
                     node.empty() || node == "-1" ? "unknown" : node.c_str(),
                     attribute_of(adapter, "device/local_cpulist").c_str(),
                     pcie_link_of(adapter, "current").c_str()),
              slow ? "reseat it, or move it to an " + pcie_link_of(adapter, "max") + " slot" : "");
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
              format("PCI device 0x%x, board %s, firmware %s, %d QPs, BlueFlame %s",
                     attr.vendor_part_id, attribute_of(adapter, "board_id").c_str(), attr.fw_ver,
                     attr.max_qp, blueflame ? "yes" : "no (doorbells are used)"));
    check_slot(found, adapter);
    if (may_pin) {
        check_registrable_memory(found, context.get());
    }
    const size_t before = ports.size();
    for (uint8_t number = 1; number <= attr.phys_port_cnt; ++number) {
        ibv_port_attr port{};
        const std::string name = format("%s:%d", adapter.name, number);
        if (ibv_query_port(context.get(), number, &port) == 0 && port.state == IBV_PORT_ACTIVE) {
            ports.push_back(name);
        } else {
            found.add(level::note, name, "is not active, and will not be used");
        }
    }
    if (ports.size() == before) {
        found.add(level::warning, adapter.name, "has no port up", check_the_cables);
    }
}

} // namespace

std::vector<std::string> check_adapters(report& found, bool may_pin) {
    int count = 0;
    const tools::owned<ibv_device**, ibv_free_device_list> list(ibv_get_device_list(&count));
    std::vector<std::string> ports;
    bool any = false;
    for (int i = 0; list && i < count; ++i) {
        ibv_device& adapter = *list.get()[i];
        const std::string driver = engine::driver_of(adapter.ibdev_path);
        if (driver == "mlx4_core") {
            any = true;
            found.examine(adapter.name, [&] { check_adapter(found, adapter, may_pin, ports); });
        } else {
            found.add(level::note, adapter.name,
                      driver == "ib_mthca" ? "is an InfiniHost card, which is left to stock UCX "
                                             "unless UCX_MLX4_ENGINE=verbs is set"
                                           : "is not an mlx4 adapter, and is left to stock UCX");
        }
    }
    if (!any) {
        found.add(level::problem, "adapters", "there is no mlx4 adapter",
                  "if lspci shows one, load mlx4_ib and ib_uverbs, and install libmlx4 "
                  "(ibverbs-providers)");
    } else if (ports.empty()) {
        found.add(level::problem, "adapters", "no port is active", check_the_cables);
    }
    return ports;
}

} // namespace doctor
