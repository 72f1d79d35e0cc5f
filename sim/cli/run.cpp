// SPDX-License-Identifier: BSD-3-Clause
// `mlx4sim run`: makes a fabric, runs a command on it and removes it.
#include "sim/cli/run.h"

#include "sim/cli/stats.h"
#include "sim/cli/supervisor.h"
#include "sim/fabric/fabric.h"

#include <cstring>
#include <filesystem>
#include <fstream>
#include <sys/statvfs.h>

namespace mlx4sim {
namespace {

namespace fs = std::filesystem;

constexpr int violation_status = 70; // EX_SOFTWARE

void check(const text& error) {
    if (!error.empty()) {
        throw std::runtime_error(error.c_str());
    }
}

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

// Beside the command in a build tree; in an installation, wherever that has been moved to.
fs::path find_library() {
    const fs::path here = fs::read_symlink("/proc/self/exe").parent_path();
    const fs::path installed = here / fs::path(MLX4SIM_LIBDIR).lexically_relative(MLX4SIM_BINDIR);
    for (const fs::path& directory : {here, installed, fs::path(MLX4SIM_LIBDIR)}) {
        if (fs::exists(directory / "libmlx4sim.so")) {
            return fs::canonical(directory / "libmlx4sim.so");
        }
    }
    throw std::runtime_error("cannot find libmlx4sim.so in " + here.string() + " or " +
                             installed.lexically_normal().string());
}

void prepend_to(const char* variable, const std::string& value) {
    const char* before = getenv(variable);
    setenv(variable, (before != nullptr && *before != '\0' ? value + ":" + before : value).c_str(),
           1);
}

void prepare_environment(const fs::path& directory) {
    fs::path library = find_library();
    if (library.string().find_first_of(" :") != std::string::npos) { // LD_PRELOAD cannot quote
        fs::create_symlink(library, directory / library.filename());
        library = directory / library.filename();
    }
    setenv(directory_variable, directory.c_str(), 1);
    unsetenv("SYSFS_PATH");
    prepend_to("LD_PRELOAD", library);
    prepend_to("ASAN_OPTIONS", "verify_asan_link_order=0");
}

std::ofstream create_file(const std::string& name) {
    std::ofstream file(name);
    if (!file) {
        check(text("cannot write %s: %s", name.c_str(), strerror(errno)));
    }
    return file;
}

void configure(const run_options& options) {
    fabric& all = shared();
    all.ranks_per_node = options.ranks_per_node;
    all.stepped = options.stepped;
    all.jitter = options.jitter;
    all.choices = all.junk = {options.seed};
    // A setting for one node wins over one for all, in whichever order they come.
    for (const bool for_one_node : {false, true}) {
        for (const std::string& assignment : options.settings) {
            if ((assignment.find('.') < assignment.find('=')) == for_one_node) {
                check(apply_setting(assignment));
            }
        }
    }
    if (options.trace_file) {
        create_file(*options.trace_file);
        all.trace_path = text("%s", fs::absolute(*options.trace_file).c_str());
    }
    if (options.stats_file) {
        create_file(*options.stats_file); // so that a bad name shows before the run, not after it
    }
}

} // namespace

int run(const run_options& options) {
    supervisor watcher; // from here on, Ctrl-C waits until the directory is gone
    const private_directory directory;
    check(create_fabric(directory.path.c_str()));
    configure(options);
    prepare_environment(directory.path);

    const int status = watcher.run(options.command);
    if (options.stats_file) {
        std::ofstream file = create_file(*options.stats_file);
        write_stats(file);
        if (!file.flush()) {
            check(text("cannot write %s: %s", options.stats_file->c_str(), strerror(errno)));
        }
    }
    const uint64_t violations = shared().open_violations;
    if (violations != 0) {
        fprintf(stderr, "mlx4sim: %s violation%s of the adapter's rules\n",
                std::to_string(violations).c_str(), violations == 1 ? "" : "s");
    }
    return status == 0 && violations != 0 ? violation_status : status;
}

} // namespace mlx4sim
