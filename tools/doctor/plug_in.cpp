// SPDX-License-Identifier: BSD-3-Clause
// Whether the plug-in loads into UCX, and if not, what is in its way.
#include "tools/doctor/checks.h"
#include "tools/doctor/command.h"
#include "tools/uct/objects.h"
#include "uct_mlx4/loader_entry.h"
#include "uct_mlx4/node.h"
#include "uct_mlx4/off_switch.h"

#include <dlfcn.h>
#include <link.h>
#include <ucp/api/ucp.h>

#include <filesystem>
#include <optional>

namespace doctor {
namespace {

namespace fs = std::filesystem;

// Empty unless this process has loaded the library.
fs::path path_of_loaded(const char* library) {
    const tools::owned<void*, dlclose> handle(dlopen(library, RTLD_LAZY | RTLD_NOLOAD));
    link_map* map = nullptr;
    return handle && dlinfo(handle.get(), RTLD_DI_LINKMAP, &map) == 0 ? map->l_name : "";
}

struct obstacle {
    std::string cause, cure;
};

// Repeats the loader's steps. On a node with no active port the loader takes none of them, so
// there they may all succeed, which shows that the plug-in would load on a node with one.
std::optional<obstacle> try_to_load() {
    const char* rebuild = "build uct-mlx4 with --with-ucx set to this UCX, and the same prefix";
    const fs::path loader = path_of_loaded("libuct_mlx4.so.0");
    if (loader.empty()) {
        const char* preload = std::getenv("LD_PRELOAD");
        if (preload != nullptr && std::string(preload).find("libuct_mlx4") != std::string::npos) {
            return obstacle{"the loader that LD_PRELOAD names cannot be read here",
                            "install uct-mlx4 on this node, or mount its prefix"};
        }
        return obstacle{"LD_PRELOAD lacks the loader", load_the_module};
    }
    if (read_off_switch() != transports_enabled) {
        return obstacle{format(OFF_SWITCH " is '%s'", off_switch_value()), "unset " OFF_SWITCH};
    }
    unsigned major = 0, minor = 0, release = 0;
    ucp_get_version(&major, &minor, &release);
    const fs::path binary = loader.parent_path() / format("ucx-%u.%u/transports.so", major, minor);
    if (!fs::exists(binary)) {
        return obstacle{"there is no binary for that version", rebuild};
    }
    void* opened = dlopen(binary.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (opened == nullptr) {
        const std::string error = dlerror();
        if (error.find("version `") != std::string::npos) {
            return obstacle{error,
                            "that library is older than the build's, so build uct-mlx4 here"};
        }
        const bool lacks_library = !error.starts_with(binary.string() + ':');
        return obstacle{error, lacks_library ? "install that library on this node, or add its "
                                               "folder to LD_LIBRARY_PATH"
                                             : rebuild};
    }
    auto* start = reinterpret_cast<decltype(&uct_mlx4_start)>(dlsym(opened, "uct_mlx4_start"));
    if (start == nullptr || dlsym(opened, "uct_mlx4_wireup_resources") == nullptr) {
        return obstacle{"its binary is from another release of uct-mlx4", rebuild};
    }
    if (const char* mismatch = start(major, minor)) {
        return obstacle{mismatch, rebuild};
    }
    if (node_has_active_port()) {
        return obstacle{"the loader was not called, or found no active port a moment ago",
                        "run the doctor again, with the loader first in LD_PRELOAD"};
    }
    return std::nullopt;
}

// Asks the dynamic linker which libucp the information tool beside mpirun comes to load. That finds
// it whether it is linked to libmpi or to a component. Empty if there is none.
fs::path libucp_of_mpirun() {
    constexpr std::string_view marker = "calling init: ";
    for (const std::string& line :
         output_of("mpirun=$(command -v mpirun) && export LD_DEBUG=libs && bin=${mpirun%/*} && "
                   "{ \"$bin/ompi_info\" --param pml ucx || \"$bin/mpichversion\"; } 2>&1")) {
        const size_t at = line.find(marker);
        if (at != std::string::npos && line.ends_with("/libucp.so.0")) {
            return line.substr(at + marker.size());
        }
    }
    return {};
}

} // namespace

bool check_plug_in(report& found) {
    const std::string name = "uct-mlx4 " PACKAGE_VERSION;
    const std::string ucx = std::string("UCX ") + ucp_get_version_string();
    if (tools::find_component("mlx4") != nullptr) {
        found.add(level::ok, "plug-in", name + " is loaded into " + ucx);
        return true;
    }
    if (const std::optional<obstacle> why = try_to_load()) {
        found.add(level::problem, "plug-in",
                  name + " is not loaded into " + ucx + ": " + why->cause, why->cure);
        return false;
    }
    found.add(level::ok, "plug-in",
              name + " fits " + ucx + ", and is loaded into it on a node with an active port");
    return true;
}

void check_ucx_of_mpirun(report& found) {
    const fs::path libucp = libucp_of_mpirun();
    if (libucp.empty() || fs::equivalent(libucp, path_of_loaded("libucp.so.0"))) {
        return;
    }
    // A process has room for one UCX, so a second doctor tries the other.
    const std::string folder = libucp.parent_path().lexically_normal();
    const std::string setting = "LD_LIBRARY_PATH=" + shell_word(folder);
    const std::vector<std::string> lines = output_of(
        setting + "${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} " +
        shell_word(fs::read_symlink("/proc/self/exe")) + " --plug-in --brief 2>/dev/null");
    const std::string verdict = lines.empty() ? "the doctor cannot run with it" : lines.front();
    if (verdict.ends_with(": ok")) {
        found.add(level::note, "mpirun",
                  "uses another UCX, in " + folder + ", into which the plug-in loads too",
                  "to examine that one, run the doctor with " + setting);
    } else {
        const size_t text = verdict.find("uct-mlx4 " PACKAGE_VERSION);
        found.add(level::problem, "mpirun",
                  "uses the UCX in " + folder + ", and " +
                      verdict.substr(text == std::string::npos ? 0 : text),
                  "run the doctor with " + setting + " for the cure");
    }
}

} // namespace doctor
