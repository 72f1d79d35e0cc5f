// SPDX-License-Identifier: BSD-3-Clause
// uct-mlx4-doctor: is the plug-in working on this node, and if not, why?
#include "tools/doctor/checks.h"

#include <getopt.h>

#include <charconv>
#include <cstdio>
#include <cstring>

namespace {

using namespace doctor;

constexpr int usage_error = 2;
constexpr const char* usage = R"(Usage: uct-mlx4-doctor [OPTION]...

Says whether uct-mlx4 works on this node, in this environment, and what to do if not.
The exit status is 0 if it does, and 1 if there is a problem.

  --ranks N     show what UCX selects for a job of N ranks (default 64)
  --self-test   also run every operation over loopback, and time it beside stock UCX
  --json        print JSON
  --version
)";

report diagnose(unsigned ranks, bool with_self_test) {
    report found;
    bool loaded = false;
    std::vector<std::string> ports;
    found.examine("plug-in", [&] { loaded = check_plug_in(found); });
    found.examine("adapters", [&] { ports = check_adapters(found); });
    if (!loaded) {
        ports.clear();
    }
    const size_t excluded = std::erase_if(ports, [&](const std::string& port) {
        bool allowed = true;
        found.examine(port, [&] { allowed = check_port(found, port); });
        return !allowed;
    });
    if (excluded > 0 && ports.empty()) {
        found.add(level::problem, "adapters", "the settings exclude every active port",
                  "check UCX_IB_SUBNET_PREFIX against the GIDs that ibv_devinfo -v shows");
    }
    // The rest would only repeat a problem that has been found.
    const bool usable = !found.has_problem();
    if (usable) {
        found.examine("selection", [&] { check_selection(found, ranks); });
    }
    found.examine("Open MPI", [&] { check_open_mpi(found); });
    if (usable && with_self_test) {
        for (const std::string& port : ports) {
            self_test(found, port);
            found.examine(port, [&] { check_assumptions(found, port); });
        }
    }
    return found;
}

bool parse_ranks(const char* text, unsigned& ranks) {
    const char* end = text + std::strlen(text);
    const auto [stop, error] = std::from_chars(text, end, ranks);
    return error == std::errc() && stop == end && ranks > 0;
}

} // namespace

int main(int argc, char** argv) {
    constexpr option options[] = {
        {"ranks", required_argument, nullptr, 'n'}, {"self-test", no_argument, nullptr, 't'},
        {"json", no_argument, nullptr, 'j'},        {"help", no_argument, nullptr, 'h'},
        {"version", no_argument, nullptr, 'v'},     {}};
    unsigned ranks = 64;
    bool json = false, with_self_test = false, valid = true;
    for (int choice; (choice = getopt_long(argc, argv, "h", options, nullptr)) != -1;) {
        if (choice == 'h' || choice == 'v') {
            std::fputs(choice == 'h' ? usage : PACKAGE_STRING "\n", stdout);
            return 0;
        }
        if (choice == 'n' && !parse_ranks(optarg, ranks)) {
            std::fprintf(stderr, "uct-mlx4-doctor: --ranks needs a positive number, not '%s'\n",
                         optarg);
            return usage_error;
        }
        json |= choice == 'j';
        with_self_test |= choice == 't';
        valid &= choice != '?';
    }
    if (!valid || optind < argc) {
        std::fputs(usage, stderr);
        return usage_error;
    }
    const report found = diagnose(ranks, with_self_test);
    json ? found.print_json() : found.print_text();
    return found.has_problem() ? 1 : 0;
}
