// SPDX-License-Identifier: BSD-3-Clause
// `mlx4sim vm`: runs a command in a guest whose own kernel drives the adapters.
#include "sim/cli/run.h"
#include "sim/cli/setup.h"
#include "sim/fabric/os.h"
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
    if (options.soft_roce) {
        job.report_script = link_report_script();
    }
    return job;
}

struct guest_ending {
    int status;
    std::string report;
};

guest_ending boot_and_serve(const run_options& options) {
    const guest_ram ram;
    pci_bus adapters(options.soft_roce ? 0 : options.nodes, ram.bytes());
    host_bus = &adapters;
    const std::string program = find_qemu();
    const guest_driver driver = options.soft_roce ? guest_driver::soft_roce : guest_driver::mlx4;
    const boot_files files = find_boot_files(driver, options.kernel, options.busybox);
    const size_t functions = adapters.functions().size();

    const descriptor signals = catch_ending_signals();
    qemu guest(program, files.kernel,
               make_initramfs(files, describe_job(options), functions, options.soft_roce), ram,
               functions, options.cpus);
    machine server(guest, adapters, signals.get(), options.hang_timeout * 1000 * millisecond);
    const int status = server.run();
    return {status, server.report()};
}

int run_on_soft_roce(const run_options& options) {
    check_for_link_tools();
    const guest_ending ending = boot_and_serve(options);
    const link_counts counts(ending.report);
    if (!counts.empty()) {
        os::complain(text("%s", counts.summary().c_str()));
    }
    return conclude(options, ending.status, [&](std::ostream& out) { counts.write_json(out); });
}

} // namespace

int run_in_vm(const run_options& options) {
    if (getenv(directory_variable) != nullptr || getenv(guest_variable) != nullptr) {
        throw std::runtime_error("'mlx4sim vm' cannot run inside another mlx4sim");
    }
    check(create_fabric(nullptr));
    configure(options);
    return options.soft_roce ? run_on_soft_roce(options)
                             : conclude(options, boot_and_serve(options).status);
}

} // namespace mlx4sim
