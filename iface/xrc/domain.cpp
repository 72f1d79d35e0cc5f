// SPDX-License-Identifier: BSD-3-Clause
// Finds the inode that stands for this job.
#include "iface/xrc/domain.h"

#include "base/shared_instance.h"
#include "engine/error.h"

#include <fcntl.h>
#include <strings.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>

namespace mlx4 {
namespace {

namespace fs = std::filesystem;

bool is_same_file(const fs::path& path, const char* other) {
    std::error_code missing;
    return other != nullptr && fs::equivalent(path, other, missing);
}

// A launcher may be told to use a directory that the user's other jobs use too.
bool is_job_private(const fs::path& path) {
    struct stat info {};
    return stat(path.c_str(), &info) == 0 && S_ISDIR(info.st_mode) && info.st_uid == geteuid() &&
           (info.st_mode & (S_IWGRP | S_IWOTH)) == 0 && !is_same_file(path, getenv("TMPDIR")) &&
           !is_same_file(path, getenv("HOME"));
}

// The entry in /proc of the nearest ancestor that runs this program.
std::string ancestor_named(std::string_view program) {
    constexpr size_t longest_name = 15; // the kernel keeps no more
    for (long pid = getppid(); pid > 1;) {
        std::string folder = format("/proc/%ld", pid);
        if (read_line(folder + "/comm") == program.substr(0, longest_name)) {
            return folder;
        }
        const std::string status = read_line(folder + "/stat"); // "pid (name) state parent ..."
        const size_t name_end = status.rfind(") ");
        pid = name_end == std::string::npos ? 0 : std::strtol(&status[name_end + 3], nullptr, 10);
    }
    return {};
}

std::string launcher_folder() {
    // Open MPI gives each rank a directory inside the job's.
    if (const char* rank_folder = getenv("OMPI_FILE_LOCATION")) {
        if (const fs::path job = fs::path(rank_folder).parent_path(); is_job_private(job)) {
            return job;
        }
    }
    if (const char* server = getenv("PMIX_SERVER_TMPDIR"); server && is_job_private(server)) {
        return server;
    }
    // MPICH's launcher and Slurm without PMIx make no directory, but start a node's ranks from a
    // daemon that is the job's own.
    if (std::string proxy = getenv("PMI_RANK") != nullptr ? ancestor_named("hydra_pmi_proxy") : "";
        !proxy.empty()) {
        return proxy;
    }
    return getenv("SLURM_JOB_ID") != nullptr ? ancestor_named("slurmstepd") : "";
}

// Shared by the interfaces of this process, and by nobody else.
int process_inode() {
    static const int fd = memfd_create("uct-mlx4-xrc-domain", MFD_CLOEXEC);
    return fcntl(fd, F_DUPFD_CLOEXEC, 0);
}

} // namespace

xrc_domain::xrc_domain(const char* setting)
    : source_(strcasecmp(setting, "auto") == 0 || *setting == '\0' ? launcher_folder() : setting) {
    file_descriptor file(source_.empty() ? process_inode()
                                         : ::open(source_.c_str(), O_RDONLY | O_CLOEXEC));
    struct stat info {};
    if (!file || fstat(file.get(), &info) != 0) {
        fail(EINVAL,
             "cannot use '%s' for the XRC domain: %m; set UCX_MLX4_XRC_DOMAIN to auto, or to a "
             "file or directory that only this job uses",
             source_.c_str());
    }
    if (source_.empty()) {
        source_ = "this process";
    }
    id_ = info.st_ino ^ (info.st_dev * 0x9e3779b97f4a7c15);
    file_ = shared_instance<file_descriptor>(id_, std::move(file));
}

ibv_xrcd* xrc_domain::open(const device& adapter) {
    if (!xrcd_) {
        ibv_xrcd_init_attr attr{.comp_mask = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS,
                                .fd = file_->get(),
                                .oflags = O_CREAT};
        xrcd_.reset(ibv_open_xrcd(adapter.context(), &attr));
    }
    if (!xrcd_) {
        fail(errno,
             "cannot open the XRC domain of %s: %m; the adapter may be out of XRC domains, of "
             "which each job takes one: run fewer jobs on the node, or set UCX_TLS=^xrc_mlx4",
             source_.c_str());
    }
    return xrcd_.get();
}

} // namespace mlx4
