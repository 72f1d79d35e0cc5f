// SPDX-License-Identifier: BSD-3-Clause
// Whether the Open MPI on PATH would use the plug-in, and what it gets wrong over UCX.
#include "tools/doctor/checks.h"
#include "tools/doctor/command.h"
#include "uct_mlx4/node.h"

#include <map>

namespace doctor {
namespace {

using settings_map = std::map<std::string, std::string>;

// The parameters of pml and osc, and the "version". Empty if Open MPI is not on PATH.
settings_map open_mpi_settings() {
    settings_map settings;
    for (const std::string& line :
         output_of("exec 2>/dev/null; for framework in pml osc; do "
                   "ompi_info --parsable --level 9 --param $framework all; done; "
                   "ompi_info --version")) {
        char name[128], value[1024] = {};
        int matched = 0;
        std::sscanf(line.c_str(), "mca:%*[^:]:%*[^:]:param:%127[^:]:value:%n%1023[^\n]", name,
                    &matched, value);
        if (matched > 0) {
            settings[name] = value;
        } else if (std::sscanf(line.c_str(), "Open MPI v%1023s", value) == 1) {
            settings["version"] = value;
        }
    }
    return settings;
}

bool lists(const std::string& list, const std::string& item) {
    return (',' + list + ',').find(',' + item + ',') != std::string::npos;
}

// Open MPI's lists name what is allowed, or after a ^ what is not.
bool allows(const std::string& list, const std::string& item) {
    return list.starts_with('^') ? !lists(list.substr(1), item)
                                 : list.empty() || list == "any" || lists(list, item);
}

std::string cure_for(const std::string& parameter) {
    const std::string variable = "OMPI_MCA_" + parameter;
    const std::string remedy = std::getenv(variable.c_str()) != nullptr
                                   ? "unset " + variable
                                   : "remove any " + parameter + " from mca-params.conf";
    return remedy + ", and " + load_the_module;
}

// Open MPI 5 has no osc/pt2pt.
bool pt2pt_may_serve(settings_map& settings) {
    return settings["version"].starts_with("4.") && allows(settings["osc"], "pt2pt");
}

void check_messages(report& found, settings_map& settings) {
    const auto problem = [&](const std::string& text, const std::string& cure) {
        found.add(level::problem, "Open MPI", text, cure);
    };
    const bool excluded = !allows(settings["pml"], "ucx");
    if (excluded && settings["pml"].starts_with('^') && pt2pt_may_serve(settings)) {
        problem("pml is " + settings["pml"] +
                    ", and the module lifts no exclusion of UCX while osc allows pt2pt, which "
                    "hangs over it",
                "exclude pt2pt too, as with OMPI_MCA_osc=^ucx,pt2pt; windows between nodes then "
                "need osc/ucx");
    } else if (excluded) {
        problem("pml is " + settings["pml"] + ", which leaves UCX out", cure_for("pml"));
    } else if (!settings.contains("pml_ucx_priority")) {
        problem("has no pml ucx", "use an Open MPI that was built with --with-ucx");
    } else if (!allows(settings["pml_ucx_tls"], "rc_mlx4")) {
        problem("its list of transports, opal_common_ucx_tls, lacks ours",
                cure_for("opal_common_ucx_tls"));
    } else {
        found.add(level::ok, "Open MPI", "may use pml ucx over our transports");
    }
}

// These faults show over stock transports too: see docs/open-mpi.md.
void check_windows(report& found, settings_map& settings) {
    const std::string& version = settings["version"];
    const bool is_version_4 = version.starts_with("4.");
    if (settings.contains("osc_ucx_priority") && allows(settings["osc"], "ucx")) {
        found.add(level::warning, "Open MPI",
                  format("in %s, osc/ucx can give wrong results for %s", version.c_str(),
                         is_version_4 ? "MPI_Fetch_and_op on doubles and on 1- or 2-byte types, "
                                        "derived types and padded pairs, and can crash on dynamic "
                                        "windows"
                                      : "accumulates of padded pairs"),
                  format("it serves the MPI windows between nodes; to rule it out, add %s",
                         is_version_4
                             ? "--mca osc ^ucx --mca pml ob1, which gives up our transports"
                             : "--mca osc ^ucx"));
    } else if (pt2pt_may_serve(settings)) {
        if (allows(settings["pml"], "ucx") && settings.contains("pml_ucx_priority")) {
            found.add(level::warning, "Open MPI",
                      "osc/pt2pt may serve MPI windows, and hangs over pml ucx",
                      "for a job with windows between nodes, add --mca pml ob1 or --mca osc ucx");
        }
    } else if (!allows(settings["osc"], "ucx")) {
        found.add(level::note, "Open MPI",
                  "osc is " + settings["osc"] +
                      ", which the module leaves as it is, so MPI windows between nodes may fail",
                  "a job that needs them asks with --mca osc ucx; open-mpi.md lists its faults");
    }
}

} // namespace

void check_open_mpi(report& found) {
    settings_map settings = open_mpi_settings();
    if (settings.empty()) {
        found.add(level::note, "Open MPI", "was not checked: ompi_info is not on PATH");
        return;
    }
    if (!node_has_active_port()) {
        found.add(level::note, "Open MPI",
                  "was not checked: the module changes nothing on a node with no active port");
        return;
    }
    check_messages(found, settings);
    check_windows(found, settings);
}

} // namespace doctor
