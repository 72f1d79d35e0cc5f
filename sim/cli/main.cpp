// SPDX-License-Identifier: BSD-3-Clause
// The command line of mlx4sim.
#include "sim/cli/run.h"
#include "sim/cli/setup.h"
#include "sim/control/inject.h"
#include "sim/control/signals.h"
#include "sim/fabric/parse.h"
#include "sim/kernel/process_bus.h"
#include "sim/kernel/stand_in.h"
#include "sim/vm/guest_link.h"
#include "tools/release/release.h"

#include <getopt.h>
#include <stdexcept>

namespace mlx4sim {
namespace {

constexpr int usage_status = 2;

constexpr const char* usage = R"(Usage: mlx4sim run [OPTION]... [--] COMMAND [ARGUMENT]...
       mlx4sim vm [OPTION]... [--] COMMAND [ARGUMENT]...
       mlx4sim inject ACTION [KEY=VALUE]...

Runs COMMAND on a private fabric of software ConnectX-3 adapters. With run, mlx4sim stands in
for the kernel, and a process is on node MLX4SIM_NODE, else on its launcher rank divided by K,
else on node 0. With vm, Linux's own driver runs the adapters, in a QEMU guest that sees this
machine's files. The exit status is the command's; 70 if it succeeded but broke a rule of the
adapter; 71 if the guest hung or stopped.

Options of both:
  --set [nodeN.]KEY=VALUE   change every node, or one; may be repeated
  --jitter SEED             defer and interleave work as far as the hardware may
  --seed SEED               seed the loss, duplication and reordering of UD packets
  --stepped                 let the program drive the adapters with mlx4sim_step()
  --stats FILE              write the counters as JSON
  --trace FILE              write one line for each WQE and CQE

Option of run:
  --ranks-per-node K        ranks that share a node (default 1)

Options of vm:
  --nodes N                 plug the adapters of N nodes into the guest (default 1)
  --user UID                run COMMAND as this user and group, not as the caller
  --kernel FILE             a boot/vmlinuz-VERSION to use in place of Debian's
  --busybox FILE            a static busybox to use in place of Debian's
  --hang-timeout SECONDS    how long the guest may give no sign of life (default 120)
  --soft-roce loss=P[,duplicate=P][,reorder=P]
                            give the guest Linux's Soft-RoCE in place of the adapters, as rxe0
                            and rxe1 on the ends of a link with these faults; P is a probability
                            from 0 to 1, or a percentage such as 0.5%
  --cpus N                  with --soft-roce, the guest's CPUs (default 1)
)";

int print_help() {
    printf("%s\nKeys of --set:\n", usage);
    list_settings(stdout);
    printf("\nActions of inject, which works inside a run, and their keys:\n");
    list_actions(stdout);
    return 0;
}

uint64_t number_argument(const char* option, uint64_t min, uint64_t max) {
    if (const auto value = parse_number(optarg, min, max)) {
        return *value;
    }
    throw std::runtime_error(std::string(option) + " needs a number from " + std::to_string(min) +
                             " to " + std::to_string(max) + ", not '" + optarg + "'");
}

int run_command_line(int argc, char** argv) {
    const std::string verb = argv[0];
    static constexpr option known[] = {
        {"ranks-per-node", required_argument, nullptr, 'k'},
        {"set", required_argument, nullptr, 's'},
        {"jitter", required_argument, nullptr, 'j'},
        {"seed", required_argument, nullptr, 'r'},
        {"stepped", no_argument, nullptr, 'p'},
        {"stats", required_argument, nullptr, 'c'},
        {"trace", required_argument, nullptr, 't'},
        {"nodes", required_argument, nullptr, 'N'},
        {"user", required_argument, nullptr, 'U'},
        {"kernel", required_argument, nullptr, 'K'},
        {"busybox", required_argument, nullptr, 'B'},
        {"hang-timeout", required_argument, nullptr, 'T'},
        {"soft-roce", required_argument, nullptr, 'R'},
        {"cpus", required_argument, nullptr, 'C'},
        {"help", no_argument, nullptr, 'h'},
        {},
    };
    run_options options;
    const std::string_view of_the_other_verb = verb == "vm" ? "k" : "NUKBTRC";
    constexpr std::string_view of_the_card = "sjrptN";
    const char* card_option = nullptr;
    for (int choice = 0, index = 0;
         (choice = getopt_long(argc, argv, "+:h", known, &index)) != -1;) {
        if (of_the_other_verb.find(static_cast<char>(choice)) != std::string_view::npos) {
            throw std::runtime_error(verb + " does not take --" + known[index].name +
                                     "; try 'mlx4sim --help'");
        }
        if (of_the_card.find(static_cast<char>(choice)) != std::string_view::npos) {
            card_option = known[index].name;
        }
        switch (choice) {
        case 'k':
            options.ranks_per_node =
                static_cast<unsigned>(number_argument("--ranks-per-node", 1, 1U << 20));
            break;
        case 's':
            options.settings.emplace_back(optarg);
            break;
        case 'j':
            options.jitter = true;
            options.seed = number_argument("--jitter", 0, UINT64_MAX);
            break;
        case 'r':
            options.seed = number_argument("--seed", 0, UINT64_MAX);
            break;
        case 'p':
            options.stepped = true;
            break;
        case 'c':
            options.stats_file = optarg;
            break;
        case 't':
            options.trace_file = optarg;
            break;
        case 'N':
            options.nodes = static_cast<unsigned>(number_argument("--nodes", 1, max_nodes));
            break;
        case 'U':
            options.user = static_cast<unsigned>(number_argument("--user", 0, INT32_MAX));
            break;
        case 'K':
            options.kernel = optarg;
            break;
        case 'B':
            options.busybox = optarg;
            break;
        case 'T':
            options.hang_timeout = number_argument("--hang-timeout", 1, 1U << 20);
            break;
        case 'R':
            if (options.soft_roce) {
                throw std::runtime_error("give --soft-roce once, with commas between its faults");
            }
            options.soft_roce = link_faults::parse(optarg);
            break;
        case 'C':
            options.cpus = static_cast<unsigned>(number_argument("--cpus", 1, 8));
            break;
        case 'h':
            return print_help();
        case ':':
            throw std::runtime_error(std::string(argv[optind - 1]) + " needs a value");
        default:
            throw std::runtime_error("unknown option '" + std::string(argv[optind - 1]) +
                                     "'; try 'mlx4sim --help'");
        }
    }
    if (options.soft_roce && card_option != nullptr) {
        throw std::runtime_error(std::string("--") + card_option +
                                 " is for the emulated adapters, which --soft-roce replaces");
    }
    if (options.cpus > 1 && !options.soft_roce) {
        throw std::runtime_error("--cpus needs --soft-roce; with the adapters a guest has one CPU");
    }
    if (optind == argc) {
        throw std::runtime_error(verb + " needs a command, as in 'mlx4sim " + verb +
                                 " -- ibv_devinfo'");
    }
    options.command = argv + optind;
    return verb == "vm" ? run_in_vm(options) : run(options);
}

int inject_command_line(int argc, char** argv) {
    std::string line;
    for (int index = 1; index < argc; ++index) {
        line.append(index == 1 ? "" : " ").append(argv[index]);
    }
    if (line == "--help" || line == "-h") {
        return print_help();
    }
    const bool in_guest = getenv(guest_variable) != nullptr;
    if (!in_guest && !attach_fabric()) {
        throw std::runtime_error("inject works only inside 'mlx4sim run' or 'mlx4sim vm'");
    }
    const control_request request{.what = control_request::kind::inject,
                                  .node = in_guest ? 0 : node_from_environment(),
                                  .words = text("%s", line.c_str())};
    stand_in front;
    const control_reply reply = in_guest ? submit_to_host(request) : serve(front, request);
    check(reply.signal.pid != 0 ? deliver(reply.signal) : reply.message);
    return 0;
}

int dispatch(int argc, char** argv) {
    const std::string verb = argc > 1 ? argv[1] : "";
    if (verb == "vm-agent" && getpid() == 1) {
        run_agent();
    }
    if (verb == "run" || verb == "vm") {
        return run_command_line(argc - 1, argv + 1);
    }
    if (verb == "inject") {
        return inject_command_line(argc - 1, argv + 1);
    }
    if (verb == "--help" || verb == "-h" || verb == "help") {
        return print_help();
    }
    if (verb == "--version") {
        printf("mlx4sim %s\n", release::version);
        return 0;
    }
    fputs(usage, stderr);
    return usage_status;
}

process_bus processes_of_the_run;

} // namespace

bus* host_bus = &processes_of_the_run;

} // namespace mlx4sim

int main(int argc, char** argv) {
    try {
        return mlx4sim::dispatch(argc, argv);
    } catch (const std::exception& error) {
        fprintf(stderr, "mlx4sim: %s\n", error.what());
        return mlx4sim::usage_status;
    }
}
