// SPDX-License-Identifier: BSD-3-Clause
// The command line of mlx4sim.
#include "sim/cli/run.h"
#include "sim/control/inject.h"
#include "sim/control/requests.h"
#include "sim/fabric/parse.h"
#include "sim/kernel/process_bus.h"
#include "sim/kernel/stand_in.h"

#include <getopt.h>
#include <stdexcept>

namespace mlx4sim {
namespace {

constexpr int usage_status = 2;

constexpr const char* usage = R"(Usage: mlx4sim run [OPTION]... [--] COMMAND [ARGUMENT]...
       mlx4sim inject ACTION [KEY=VALUE]...

Runs COMMAND on a private fabric of software ConnectX-3 adapters. A process is on node
MLX4SIM_NODE, else on its launcher rank divided by K, else on node 0. The exit status is the
command's, or 70 if it succeeded but broke a rule of the adapter.

Options of run:
  --ranks-per-node K        ranks that share a node (default 1)
  --set [nodeN.]KEY=VALUE   change every node, or one; may be repeated
  --jitter SEED             defer and interleave work as far as the hardware may
  --seed SEED               seed the loss, duplication and reordering of UD packets
  --stepped                 poll the queues, and let the program call mlx4sim_step()
  --stats FILE              write the counters as JSON
  --trace FILE              write one line for each WQE and CQE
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
    static constexpr option known[] = {
        {"ranks-per-node", required_argument, nullptr, 'k'},
        {"set", required_argument, nullptr, 's'},
        {"jitter", required_argument, nullptr, 'j'},
        {"seed", required_argument, nullptr, 'r'},
        {"stepped", no_argument, nullptr, 'p'},
        {"stats", required_argument, nullptr, 'c'},
        {"trace", required_argument, nullptr, 't'},
        {"help", no_argument, nullptr, 'h'},
        {},
    };
    run_options options;
    for (int choice = 0; (choice = getopt_long(argc, argv, "+:h", known, nullptr)) != -1;) {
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
        case 'h':
            return print_help();
        case ':':
            throw std::runtime_error(std::string(argv[optind - 1]) + " needs a value");
        default:
            throw std::runtime_error("unknown option '" + std::string(argv[optind - 1]) +
                                     "'; try 'mlx4sim --help'");
        }
    }
    if (optind == argc) {
        throw std::runtime_error("run needs a command, as in 'mlx4sim run -- ibv_devinfo'");
    }
    options.command = argv + optind;
    return run(options);
}

int inject_command_line(int argc, char** argv) {
    std::string line;
    for (int index = 1; index < argc; ++index) {
        line.append(index == 1 ? "" : " ").append(argv[index]);
    }
    if (line == "--help" || line == "-h") {
        return print_help();
    }
    if (!attach_fabric()) {
        throw std::runtime_error("inject works only inside 'mlx4sim run'");
    }
    stand_in front;
    const control_reply reply = serve(front, {.what = control_request::kind::inject,
                                              .node = node_from_environment(),
                                              .words = text("%s", line.c_str())});
    if (const text error = reply.message; !error.empty()) {
        throw std::runtime_error(error.c_str());
    }
    return 0;
}

int dispatch(int argc, char** argv) {
    const std::string verb = argc > 1 ? argv[1] : "";
    if (verb == "run") {
        return run_command_line(argc - 1, argv + 1);
    }
    if (verb == "inject") {
        return inject_command_line(argc - 1, argv + 1);
    }
    if (verb == "--help" || verb == "-h" || verb == "help") {
        return print_help();
    }
    if (verb == "--version") {
        puts("mlx4sim " PACKAGE_VERSION);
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
