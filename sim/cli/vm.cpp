// SPDX-License-Identifier: BSD-3-Clause
// `mlx4sim vm`: runs a command in a guest whose own kernel drives the adapters.
#include "sim/cli/run.h"
#include "sim/cli/setup.h"
#include "sim/vm/boot_files.h"
#include "sim/vm/machine.h"

namespace mlx4sim {
namespace {

std::vector<gid_t> own_groups() {
    std::vector<gid_t> groups(static_cast<size_t>(checked(getgroups(0, nullptr), "list groups")) +
                              1);
    groups.front() = getgid();
    checked(getgroups(static_cast<int>(groups.size() - 1), groups.data() + 1), "list groups");
    return groups;
}

guest_job describe_job(const run_options& options) {
    guest_job job;
    job.user = options.user.value_or(getuid());
    job.groups = options.user ? std::vector<gid_t>{*options.user} : own_groups();
    job.directory = std::filesystem::current_path();
    for (char** word = options.command; *word != nullptr; ++word) {
        job.command.emplace_back(*word);
    }
    job.library = find_library("libmlx4sim-guest.so");
    for (char** variable = environ; *variable != nullptr; ++variable) {
        job.environment.emplace_back(*variable);
    }
    return job;
}

int boot_and_serve(const run_options& options) {
    const guest_ram ram;
    pci_bus adapters(options.nodes, ram.bytes());
    host_bus = &adapters;
    const std::string program = find_qemu();
    const boot_files files = find_boot_files(options.kernel, options.busybox);
    const size_t functions = adapters.functions().size();

    const descriptor signals = catch_ending_signals();
    qemu guest(program, files.kernel, make_initramfs(files, describe_job(options), functions), ram,
               functions);
    return machine(guest, adapters, signals.get(), options.hang_timeout * 1000 * millisecond).run();
}

} // namespace

int run_in_vm(const run_options& options) {
    if (getenv(directory_variable) != nullptr || getenv(guest_variable) != nullptr) {
        throw std::runtime_error("'mlx4sim vm' cannot run inside another mlx4sim");
    }
    check(create_fabric(nullptr));
    configure(options);
    return conclude(options, boot_and_serve(options));
}

} // namespace mlx4sim
