// SPDX-License-Identifier: BSD-3-Clause
// Applies the options that both kinds of run share.
#include "sim/cli/setup.h"

#include "sim/fabric/fabric.h"

#include <cstring>
#include <fstream>

namespace mlx4sim {
namespace {

namespace fs = std::filesystem;

constexpr int violation_status = 70; // EX_SOFTWARE

void prepend_to(const char* variable, const std::string& value) {
    const char* before = getenv(variable);
    setenv(variable, (before != nullptr && *before != '\0' ? value + ":" + before : value).c_str(),
           1);
}

std::ofstream create_file(const std::string& name) {
    std::ofstream file(name);
    if (!file) {
        check(text("cannot write %s: %s", name.c_str(), strerror(errno)));
    }
    return file;
}

} // namespace

void check(const text& error) {
    if (!error.empty()) {
        throw std::runtime_error(error.c_str());
    }
}

fs::path find_library(const std::string& name) {
    const fs::path here = fs::read_symlink("/proc/self/exe").parent_path();
    const fs::path installed = here / fs::path(MLX4SIM_LIBDIR).lexically_relative(MLX4SIM_BINDIR);
    for (const fs::path& directory : {here, installed, fs::path(MLX4SIM_LIBDIR)}) {
        if (fs::exists(directory / name)) {
            return fs::canonical(directory / name);
        }
    }
    throw std::runtime_error("cannot find " + name + " in " + here.string() + " or " +
                             installed.lexically_normal().string());
}

void preload(fs::path library, const fs::path& scratch) {
    if (library.string().find_first_of(" :") != std::string::npos) { // LD_PRELOAD cannot quote
        fs::create_symlink(library, scratch / library.filename());
        library = scratch / library.filename();
    }
    prepend_to("LD_PRELOAD", library);
    prepend_to("ASAN_OPTIONS", "verify_asan_link_order=0");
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

int conclude(const run_options& options, int status,
             const std::function<void(std::ostream&)>& write) {
    if (options.stats_file) {
        std::ofstream file = create_file(*options.stats_file);
        write(file);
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
