// SPDX-License-Identifier: BSD-3-Clause
// Whether the plug-in loads into UCX, and if not, what is in its way.
#include "tools/doctor/checks.h"
#include "tools/doctor/command.h"
#include "tools/uct/objects.h"

#include <dlfcn.h>
#include <link.h>
#include <ucp/api/ucp.h>

#include <filesystem>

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

obstacle why_not_loaded() {
    const char* rebuild = "build uct-mlx4 with --with-ucx set to this UCX, and the same prefix";
    const fs::path loader = path_of_loaded("libuct_mlx4.so.0");
    if (loader.empty()) {
        const char* preload = std::getenv("LD_PRELOAD");
        if (preload != nullptr && std::string(preload).find("libuct_mlx4") != std::string::npos) {
            return {"the loader that LD_PRELOAD names cannot be read here",
                    "install uct-mlx4 on this node, or mount its prefix"};
        }
        return {"LD_PRELOAD lacks the loader", load_the_module};
    }
    unsigned major = 0, minor = 0, release = 0;
    ucp_get_version(&major, &minor, &release);
    const fs::path binary = loader.parent_path() / format("ucx-%u.%u/transports.so", major, minor);
    if (!fs::exists(binary)) {
        return {"there is no binary for that version", rebuild};
    }
    if (dlopen(binary.c_str(), RTLD_NOW | RTLD_LOCAL) != nullptr) {
        return {"its binary was built for another configuration of UCX", rebuild};
    }
    const std::string error = dlerror();
    const bool lacks_library = !error.starts_with(binary.string() + ':');
    return {error, lacks_library ? "install that library on this node, or add its folder to "
                                   "LD_LIBRARY_PATH"
                                 : rebuild};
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
    const bool loaded = tools::find_component("mlx4") != nullptr;
    const obstacle why = loaded ? obstacle{} : why_not_loaded();
    found.add(loaded ? level::ok : level::problem, "plug-in",
              format("uct-mlx4 " PACKAGE_VERSION " is %sloaded into UCX %s%s%s",
                     loaded ? "" : "not ", ucp_get_version_string(), loaded ? "" : ": ",
                     why.cause.c_str()),
              why.cure);
    return loaded;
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
