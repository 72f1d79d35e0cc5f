// SPDX-License-Identifier: BSD-3-Clause
// `mlx4sim run`: makes a fabric, runs a command on it and removes it.
#include "sim/cli/run.h"

#include "sim/cli/setup.h"
#include "sim/cli/supervisor.h"
#include "sim/fabric/fabric.h"

#include <cstring>
#include <filesystem>
#include <sys/statvfs.h>

namespace mlx4sim {
namespace {

namespace fs = std::filesystem;

// Memory is quicker than a disk, unless a container has given /dev/shm next to none.
fs::path scratch_space() {
    constexpr uint64_t enough = uint64_t{512} << 20U;
    if (const char* chosen = getenv("TMPDIR"); chosen != nullptr && *chosen != '\0') {
        return chosen;
    }
    struct statvfs space {};
    const bool roomy =
        statvfs("/dev/shm", &space) == 0 && space.f_bavail * space.f_frsize >= enough;
    return roomy && access("/dev/shm", W_OK) == 0 ? "/dev/shm" : "/tmp";
}

class private_directory {
public:
    private_directory() {
        constexpr size_t longest = 512; // leaves room in a `text` for the paths below it
        std::string name = scratch_space() / "mlx4sim.XXXXXX";
        errno = ENAMETOOLONG;
        if (name.size() > longest || mkdtemp(name.data()) == nullptr) {
            check(text("cannot create %s: %s; set TMPDIR", name.c_str(), strerror(errno)));
        }
        path = fs::canonical(name);
    }
    ~private_directory() {
        std::error_code ignored;
        fs::remove_all(path, ignored);
    }
    private_directory(const private_directory&) = delete;
    private_directory& operator=(const private_directory&) = delete;

    fs::path path;
};

} // namespace

int run(const run_options& options) {
    supervisor watcher; // from here on, Ctrl-C waits until the directory is gone
    const private_directory directory;
    check(create_fabric(directory.path.c_str()));
    configure(options);
    setenv(directory_variable, directory.path.c_str(), 1);
    unsetenv("SYSFS_PATH");
    preload(find_library("libmlx4sim.so"), directory.path);
    return conclude(options, watcher.run(options.command));
}

} // namespace mlx4sim
