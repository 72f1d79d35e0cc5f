// SPDX-License-Identifier: BSD-3-Clause
// Reads the command line, and refuses what makes no sense.
#include "tools/doctor/options.h"

#include "base/launcher.h"
#include "tools/release/release.h"

#include <getopt.h>

#include <charconv>
#include <cstdio>
#include <cstring>

namespace doctor {
namespace {

constexpr const char* usage = R"(Usage: uct-mlx4-doctor [OPTION]...

Says whether uct-mlx4 works on this node, in this environment, and what to do if not.
The exit status is 0 if it does, and 1 if there is a problem.

  --ranks N        show what UCX selects for a job of N ranks (default 64)
  --self-test      also run every operation over loopback, and time it beside stock UCX
  --plug-in        only check that the plug-in loads into UCX

  --fabric DIR     test between nodes: start one on each, under srun or mpirun.
                   They meet in DIR, which all must share
  --nodes N        how many take part (default: as many as the launcher started)
  --wait SECONDS   how long a node may be silent before it is given up (default 20)

  --summarize DIR  sum up the reports that a job left with UCX_MLX4_REPORT=DIR

  --brief          print one line for a node
  --json           print JSON
  --strict         exit with 1 after a warning too
  --version
)";

void print_help() {
    std::fputs(usage, stdout);
    if (*release::report_address != '\0') {
        std::printf("\nSend the output of --self-test on a real card to %s\n",
                    release::report_address);
    }
}

[[noreturn]] void refuse(const std::string& why) {
    std::fprintf(stderr, "uct-mlx4-doctor: %s\n", why.c_str());
    std::exit(2);
}

unsigned positive_number(const char* option, const char* text) {
    unsigned number = 0;
    const char* end = text + std::strlen(text);
    const auto [stop, error] = std::from_chars(text, end, number);
    if (error != std::errc() || stop != end || number == 0) {
        refuse(std::string(option) + " needs a positive number, not '" + text + "'");
    }
    return number;
}

void choose(options& given, options::task task, const char* directory = nullptr) {
    if (given.chosen != options::task::node) {
        refuse("give only one of --plug-in, --fabric and --summarize");
    }
    if (directory != nullptr && (*directory == '\0' || *directory == '-')) {
        refuse(std::string("--fabric and --summarize need a directory, not '") + directory + "'");
    }
    given.chosen = task;
    given.directory = directory != nullptr ? directory : "";
}

void choose(options& given, options::style style) {
    if (given.output != options::style::text && given.output != style) {
        refuse("give only one of --brief and --json");
    }
    given.output = style;
}

void complete(options& given) {
    if (given.self_test && given.chosen != options::task::node) {
        refuse("--self-test does not go with --plug-in, --fabric or --summarize");
    }
    if (given.chosen != options::task::fabric) {
        return given.nodes == 0 ? void() : refuse("--nodes needs --fabric");
    }
    given.nodes = given.nodes > 0 ? given.nodes : std::max(mlx4::launcher_size(), 0);
    if (given.nodes < 2) {
        refuse("--fabric needs two nodes or more: start it under srun or mpirun, or give --nodes");
    }
}

} // namespace

options parse_options(int argc, char** argv) {
    constexpr option known[] = {{"ranks", required_argument, nullptr, 'n'},
                                {"self-test", no_argument, nullptr, 't'},
                                {"plug-in", no_argument, nullptr, 'p'},
                                {"fabric", required_argument, nullptr, 'f'},
                                {"nodes", required_argument, nullptr, 'N'},
                                {"wait", required_argument, nullptr, 'w'},
                                {"summarize", required_argument, nullptr, 'S'},
                                {"brief", no_argument, nullptr, 'b'},
                                {"json", no_argument, nullptr, 'j'},
                                {"strict", no_argument, nullptr, 's'},
                                {"help", no_argument, nullptr, 'h'},
                                {"version", no_argument, nullptr, 'v'},
                                {}};
    options given;
    for (int choice; (choice = getopt_long(argc, argv, "h", known, nullptr)) != -1;) {
        // clang-format off
        switch (choice) {
        case 'n': given.ranks = positive_number("--ranks", optarg); break;
        case 'N': given.nodes = positive_number("--nodes", optarg); break;
        case 'w': given.wait_seconds = positive_number("--wait", optarg); break;
        case 't': given.self_test = true; break;
        case 's': given.strict = true; break;
        case 'p': choose(given, options::task::plug_in); break;
        case 'f': choose(given, options::task::fabric, optarg); break;
        case 'S': choose(given, options::task::summarize, optarg); break;
        case 'b': choose(given, options::style::brief); break;
        case 'j': choose(given, options::style::json); break;
        case 'h': print_help(); std::exit(0);
        case 'v': std::printf(PACKAGE " %s\n", release::version); std::exit(0);
        default: refuse("see --help");
        }
        // clang-format on
    }
    if (optind < argc) {
        refuse(std::string("'") + argv[optind] + "' is no option; see --help");
    }
    complete(given);
    return given;
}

} // namespace doctor
