// SPDX-License-Identifier: BSD-3-Clause
// Each node's /sys and /dev, as a tree of plain files in the fabric's directory.
#include "sim/kernel/sysfs.h"

#include "sim/card/bytes.h"
#include "sim/fabric/network.h"
#include "sim/fabric/os.h"
#include "sim/fabric/report.h"
#include "sim/kernel/limits.h"

#include <cerrno>
#include <cstring>
#include <rdma/ib_user_verbs.h>

namespace mlx4sim {
namespace {

class directory {
public:
    explicit directory(const text& path) : path_(path) {}

    // Creates a directory below this one, and those on the way.
    directory below(const text& relative) const {
        text path = path_;
        for (std::string_view rest = relative.c_str(); !rest.empty();) {
            const size_t end = std::min(rest.find('/'), rest.size());
            mkdir(path.add("/").add_view(rest.substr(0, end)).c_str(), 0755);
            rest.remove_prefix(std::min(end + 1, rest.size()));
        }
        return directory(path);
    }
    directory below(const char* relative) const { return below(text("%s", relative)); }

    // Replaces the file in one step, since other processes may be reading it.
    void file(const char* name, const text& content) const {
        const text fresh = path_to(".new");
        const text line("%s\n", content.c_str());
        const int fd = os::open(fresh.c_str(), O_WRONLY | O_CREAT | O_TRUNC);
        if (fd < 0 || os::write(fd, line.c_str(), line.size()) < 0 ||
            rename(fresh.c_str(), path_to(name).c_str()) != 0) {
            os::complain(text("cannot write %s: %s", path_to(name).c_str(), strerror(errno)));
        }
        os::close(fd);
    }

    void link(const char* name, const text& target) const {
        if (symlink(target.c_str(), path_to(name).c_str()) != 0) {
            os::complain(text("cannot link %s: %s", path_to(name).c_str(), strerror(errno)));
        }
    }

    // Files 0 to size - 1. Most are alike, and those share an inode.
    void table(unsigned size, auto&& content_of) const {
        text previous;
        for (unsigned index = 0; index < size; ++index) {
            const text name("%u", index);
            const text content = content_of(index);
            if (strcmp(content.c_str(), previous.c_str()) != 0 ||
                ::link(path_to(text("%u", index - 1).c_str()).c_str(),
                       path_to(name.c_str()).c_str()) != 0) {
                file(name.c_str(), content);
            }
            previous = content;
        }
    }

    text path_to(const char* name) const { return text("%s/%s", path_.c_str(), name); }

private:
    text path_;
};

// What the tree shows of an adapter, whether or not it is an mlx4.
struct identity {
    unsigned index;
    text name;
    const char* driver;
    uint16_t pci_device;
    unsigned abi;
};

text pci_address(unsigned index) {
    return text(MLX4SIM_PCI_DOMAIN ":%02x:00.0", 2 * index + 1);
}

// Each adapter has a root complex and a bridge of its own.
text pci_path(unsigned index) {
    return text("devices/pci" MLX4SIM_PCI_DOMAIN ":%02x/" MLX4SIM_PCI_DOMAIN ":%02x:01.0/%s",
                2 * index, 2 * index, pci_address(index).c_str());
}

text groups_of_four(const uint8_t* bytes, size_t size) {
    text out;
    for (size_t at = 0; at < size; at += 2) {
        out.add("%s%04x", at == 0 ? "" : ":", be16(bytes + at));
    }
    return out;
}

text guid_text(uint64_t guid) {
    const uint64_t big_endian = htobe64(guid);
    return groups_of_four(reinterpret_cast<const uint8_t*>(&big_endian), sizeof guid);
}

// A NUMA node that the host lacks has a CPU that the host lacks, so that it is far from all.
text cpus_near(unsigned numa_node, const char* format) {
    char content[512];
    const int fd =
        os::open(text("/sys/devices/system/node/node%u/%s", numa_node, format).c_str(), O_RDONLY);
    const long size = os::read(fd, content, sizeof content);
    os::close(fd);
    if (size > 1) {
        return text("%.*s", static_cast<int>(size - 1), content);
    }
    constexpr long per_word = 32;
    const long empty_words = numa_node == 0 ? 0 : sysconf(_SC_NPROCESSORS_CONF) / per_word + 1;
    if (strcmp(format, "cpumap") != 0) {
        return text("%ld", empty_words * per_word);
    }
    text mask("1");
    for (long word = 0; word < empty_words; ++word) {
        mask.add(",00000000");
    }
    return mask;
}

void write_pci_device(const directory& sys, const settings& set, const identity& card) {
    static constexpr const char* speeds[] = {"2.5", "5.0", "8.0"};
    const directory pci = sys.below(pci_path(card.index));
    const unsigned numa_node = set.numa_node.at_or_last(card.index);
    pci.file("vendor", text("0x15b3"));
    pci.file("device", text("0x%04x", card.pci_device));
    pci.file("class", text("0x028000"));
    pci.file("modalias",
             text("pci:v000015B3d0000%04Xsv000015B3sd00000050bc02sc80i00", card.pci_device));
    pci.file("numa_node", text("%u", numa_node));
    pci.file("local_cpus", cpus_near(numa_node, "cpumap"));
    pci.file("local_cpulist", cpus_near(numa_node, "cpulist"));
    pci.file("current_link_speed",
             text("%s GT/s PCIe", speeds[set.pcie_gen.at_or_last(card.index) - 1]));
    pci.file("current_link_width", text("%u", set.pcie_width.at_or_last(card.index)));
    pci.file("max_link_speed", text("8.0 GT/s PCIe"));
    pci.file("max_link_width", text("8"));
    pci.link("driver", text("../../../../bus/pci/drivers/%s", card.driver));
    sys.below(text("bus/pci/drivers/%s", card.driver));
    sys.below("bus/pci/devices")
        .link(pci_address(card.index).c_str(), text("../../../%s", pci_path(card.index).c_str()));
}

// Returns the adapter's own directory.
directory write_device(const directory& root, const settings& set, const identity& card) {
    const directory sys = root.below("sys");
    const text uverbs_name("uverbs%u", card.index);
    const auto write_class_device = [&](const char* kind, const text& name) {
        const text path = pci_path(card.index).add("/%s/%s", kind, name.c_str());
        const directory device = sys.below(path);
        device.link("device", text("../../../%s", pci_address(card.index).c_str()));
        sys.below(text("class/%s", kind)).link(name.c_str(), text("../../%s", path.c_str()));
        return device;
    };
    write_pci_device(sys, set, card);
    const directory uverbs = write_class_device("infiniband_verbs", uverbs_name);
    uverbs.file("ibdev", card.name);
    uverbs.file("abi_version", text("%u", card.abi));
    uverbs.file("dev", text("%u:%u", uverbs_major, first_uverbs_minor + card.index));

    // stat() must find a character device. An adapter that cannot be opened gets a plain file.
    if (card.index < set.adapters) {
        root.below("dev/infiniband").link(uverbs_name.c_str(), text("/dev/null"));
    } else {
        root.below("dev/infiniband").file(uverbs_name.c_str(), text());
    }
    const directory device = write_class_device("infiniband", card.name);
    device.file("node_type", text("1: CA"));
    return device;
}

text chip_of(const adapter& card) {
    if (card.is_mthca()) {
        return text("MT25208%s", card.is_tavor() ? " (MT23108 compat mode)" : "");
    }
    return text("MT%u", card.host->set.traits().pci_device);
}

void write_adapter(const directory& root, const adapter& card) {
    const node& host = *card.host;
    const model_traits& model = host.set.traits();
    const directory device =
        write_device(root, host.set,
                     {card.index, device_name(card), card.is_mthca() ? "ib_mthca" : "mlx4_core",
                      model.pci_device, host.set.driver_abi()});
    device.file("node_guid", guid_text(guid_of(card)));
    device.file("sys_image_guid", guid_text(guid_of(card) + 3));
    device.file("node_desc", name_of(card));
    device.file("fw_ver",
                text("%u.%u.%u", model.firmware[0], model.firmware[1], model.firmware[2]));
    device.file("board_id", text("%s", model.board));
    device.file("hca_type", chip_of(card));
    device.file("hw_rev", text("1"));
    for (const port& via : card.ports) {
        publish_port(via);
    }
    // libibverbs takes a directory with the same time for the device that it has seen before.
    const timespec stamp{host.boots, static_cast<long>(host.id)};
    const timespec times[] = {stamp, stamp};
    utimensat(AT_FDCWD, device.path_to(".").c_str(), times, 0);
}

void write_gid_table(const directory& files, const port& via) {
    gid_entry unused{}; // on InfiniBand it still shows the subnet's prefix
    std::copy_n(gid_at(via, 0).value_or(unused).value.begin(), via.ethernet ? 0 : 8,
                unused.value.begin());
    const unsigned size = limits::of(*via.card).gids;
    files.below("gids").table(size, [&](unsigned index) {
        const gid value = gid_at(via, index).value_or(unused).value;
        return groups_of_four(value.data(), value.size());
    });
    files.below("gid_attrs/types").table(size, [&](unsigned index) {
        return text("%s",
                    gid_at(via, index).value_or(gid_entry{}).roce_v2 ? "RoCE v2" : "IB/RoCE v1");
    });
    const directory interfaces = files.below("gid_attrs/ndevs");
    for (unsigned index = 0; via.ethernet && gid_at(via, index); ++index) {
        interfaces.file(text("%u", index).c_str(), text("lo"));
    }
}

text rate_of(const settings& set) {
    const uint8_t code = set.traits().link_speed;
    const char* name = code == 1 ? "SDR" : code == 2 ? "DDR" : code == 4 ? "QDR" : "FDR";
    const double lane_gigabits = code <= 4 ? 2.5 * code : 14;
    return text("%g Gb/sec (%uX %s)", lane_gigabits * set.link_width, set.link_width, name);
}

void write_error_counters(const directory& counters, const settings& set) {
    counters.file("symbol_error", text("%u", set.symbol_errors));
    for (const char* name : {"link_error_recovery", "link_downed", "port_rcv_errors",
                             "port_rcv_remote_physical_errors", "port_xmit_discards",
                             "local_link_integrity_errors", "excessive_buffer_overrun_errors"}) {
        counters.file(name, text("0"));
    }
}

} // namespace

text root_of(const node& host) {
    return text("%s/node%u.%u", shared().directory.c_str(), host.id, host.boots);
}

void publish_port(const port& via) {
    const adapter& card = *via.card;
    const settings& set = card.host->set;
    const directory files =
        directory(root_of(*card.host))
            .below(text("sys/%s/infiniband/%s/ports/%u", pci_path(card.index).c_str(),
                        device_name(card).c_str(), via.number));
    files.file("state", text("%s", via.up ? "4: ACTIVE" : "1: DOWN"));
    files.file("phys_state", text("%u: %s", via.physical_state(),
                                  via.up         ? "LinkUp"
                                  : via.ethernet ? "Disabled"
                                                 : "Polling"));
    files.file("link_layer", text("%s", via.ethernet ? "Ethernet" : "InfiniBand"));
    files.file("rate", via.ethernet ? text("40 Gb/sec (4X QDR)") : rate_of(set));
    files.file("lid", text("0x%x", via.shown_lid()));
    files.file("sm_lid", text("0x%x", via.up ? via.sm_lid : 0));
    files.file("lid_mask_count", text("%u", via.ethernet ? 0 : set.lmc));
    files.below("pkeys").table(via.ethernet ? 1 : limits::of(card).pkeys,
                               [&](unsigned index) { return text("0x%04x", pkey_at(via, index)); });
    if (!card.host->booted) {
        write_gid_table(files, via);
        write_error_counters(files.below("counters"), set);
    }
}

node& booted_node(unsigned id) {
    node& host = shared().nodes[id];
    if (host.booted) {
        return host;
    }
    power_on(host);
    ++host.boots;
    mkdir(root_of(host).c_str(), 0755);
    const directory root(root_of(host));
    root.below("sys/class/infiniband");
    root.below("sys/class/infiniband_verbs")
        .file("abi_version", text("%d", IB_USER_VERBS_ABI_VERSION));
    for (unsigned index = 0; index < host.set.adapters; ++index) {
        next_numbers(adapter_of(host, index)).qpn = host.set.first_qpn;
        write_adapter(root, adapter_of(host, index));
    }
    if (host.set.infinihost) {
        const text name("mthca%u", host.set.is_mthca() ? host.set.adapters : 0);
        const directory device =
            write_device(root, host.set, {host.set.adapters, name, "ib_mthca", 0x6282, 1});
        device.file("hca_type", text("MT25208"));
        device.file("node_guid", guid_text(guid_of(adapter_of(host, 0)) + 8));
    }
    host.booted = true;
    return host;
}

} // namespace mlx4sim
