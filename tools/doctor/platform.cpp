// SPDX-License-Identifier: BSD-3-Clause
// The node's software and processor, for a report from hardware.
#include "base/host_name.h"
#include "tools/doctor/checks.h"
#include "tools/release/release.h"

#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <sys/utsname.h>

#include <filesystem>
#include <fstream>

namespace doctor {
namespace {

// What follows `key` and its separator on the first line of `file` that starts with it.
std::string value_in(const char* file, const std::string& key) {
    std::ifstream lines(file);
    for (std::string line; std::getline(lines, line);) {
        const size_t start = line.find_first_not_of(" \t:=\"", key.size());
        if (line.starts_with(key) && start != std::string::npos) {
            return line.substr(start, line.find('"', start) - start);
        }
    }
    return {};
}

// x86, POWER and Arm each name the model in their own way.
std::string processor() {
    for (const char* key : {"model name", "cpu\t", "CPU part"}) {
        if (std::string name = value_in("/proc/cpuinfo", key); !name.empty()) {
            return name;
        }
    }
    return "unknown";
}

// rdma-core has no call for its version, but ends its libraries' names with it.
std::string rdma_core_version() {
    Dl_info library{};
    dladdr(reinterpret_cast<void*>(ibv_get_device_name), &library);
    const std::filesystem::path file = std::filesystem::canonical(library.dli_fname);
    const std::string name = file.filename();
    return file.stem().extension().string().substr(1) + file.extension().string() + " (" + name +
           ")";
}

} // namespace

void describe_platform(report& found) {
    utsname system{};
    uname(&system);
    found.add(level::note, "platform",
              format("host %s, CPU %s (%s, %ld threads)", mlx4::host_name().c_str(),
                     processor().c_str(), system.machine, sysconf(_SC_NPROCESSORS_ONLN)));
    found.add(level::note, "platform",
              format("%s, kernel %s, rdma-core %s",
                     value_in("/etc/os-release", "PRETTY_NAME").c_str(), system.release,
                     rdma_core_version().c_str()));
    found.add(level::note, "platform", format("doctor of uct-mlx4 %s", release::version),
              *release::report_address != '\0'
                  ? format("if this is a real card, please send this output to %s",
                           release::report_address)
                  : "");
}

} // namespace doctor
