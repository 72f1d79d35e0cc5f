// SPDX-License-Identifier: BSD-3-Clause
// uct-mlx4-doctor: is the plug-in working on this node and between nodes, and if not, why?
#include "base/host_name.h"
#include "tools/doctor/checks.h"
#include "tools/doctor/fabric/take_part.h"
#include "tools/doctor/json.h"
#include "tools/doctor/options.h"

#include <cstdio>

namespace {

using namespace doctor;

report diagnose(const options& given) {
    report found;
    bool loaded = false;
    std::vector<std::string> ports;
    found.examine("plug-in", [&] { loaded = check_plug_in(found); });
    if (given.chosen == options::task::plug_in) {
        return found;
    }
    if (given.self_test) {
        found.examine("platform", [&] { describe_platform(found); });
    }
    found.examine("adapters", [&] { ports = check_adapters(found, check_locked_memory(found)); });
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
        found.examine("selection", [&] { check_selection(found, given.ranks); });
    }
    if (loaded) {
        found.examine("mpirun", [&] { check_ucx_of_mpirun(found); });
    }
    found.examine("Open MPI", [&] { check_open_mpi(found); });
    if (usable) {
        found.add(level::note, "fabric",
                  "no other node was tried; 'srun uct-mlx4-doctor --fabric DIR' does that");
    }
    if (usable && given.self_test) {
        for (const std::string& port : ports) {
            bool possible = false;
            found.examine(port, [&] { possible = allows_loopback(found, port); });
            if (possible) {
                const bool uses_rings = self_test(found, port);
                found.examine(port, [&] { check_assumptions(found, port, uses_rings); });
            }
        }
    }
    return found;
}

void print_in_full(const report& found, const options& given, const char* where) {
    if (given.output == options::style::json) {
        std::puts(to_json(found).c_str());
    } else {
        found.print_findings();
        std::printf("\nuct-mlx4 is %sworking %s.\n", found.has_problem() ? "NOT " : "", where);
    }
}

level examine_node(const options& given) {
    const report found = diagnose(given);
    given.output == options::style::brief ? found.print_brief(mlx4::host_name())
                                          : print_in_full(found, given, "here");
    return found.worst();
}

level examine_fabric(const options& given) {
    const auto verdict =
        fabric::take_part(given.directory, given.nodes, std::chrono::seconds(given.wait_seconds));
    if (!verdict) {
        return level::ok; // another process gives it
    }
    if (given.output == options::style::brief) {
        for (const std::string& node : verdict->nodes) {
            verdict->found.about(node).print_brief(node);
        }
        verdict->found.about("fabric").print_brief("fabric");
    } else {
        print_in_full(verdict->found, given, "between these nodes");
    }
    return verdict->found.worst();
}

level examine_job(const options& given) {
    const job_summary job = summarize(given.directory);
    if (given.output == options::style::json) {
        std::puts(to_json(job).c_str());
    } else if (given.output == options::style::brief) {
        job.found.print_brief("job");
    } else {
        print(job);
    }
    return job.found.worst();
}

} // namespace

int main(int argc, char** argv) {
    const options given = parse_options(argc, argv);
    try {
        const level worst = given.chosen == options::task::fabric      ? examine_fabric(given)
                            : given.chosen == options::task::summarize ? examine_job(given)
                                                                       : examine_node(given);
        return worst >= (given.strict ? level::warning : level::problem) ? 1 : 0;
    } catch (const std::exception& error) {
        std::fprintf(stderr, "uct-mlx4-doctor: %s: %s\n", mlx4::host_name().c_str(), error.what());
        return 1;
    }
}
