// SPDX-License-Identifier: BSD-3-Clause
// Opens the ports, meets the others, tests, and hands in the result. A sick node goes through all
// the steps too, so that it is named and nobody waits for it.
#include "tools/doctor/fabric/take_part.h"

#include "base/host_name.h"
#include "base/launcher.h"
#include "tools/doctor/checks.h"
#include "tools/doctor/fabric/meeting.h"
#include "tools/doctor/fabric/rail_test.h"
#include "tools/doctor/json.h"

#include <ucp/api/ucp.h>

#include <algorithm>
#include <list>
#include <thread>
#include <utility>

namespace doctor::fabric {
namespace {

using namespace std::chrono_literals;

std::vector<finding> problems_in(const report& found) {
    std::vector<finding> problems = found.findings();
    std::erase_if(problems, [](const finding& f) { return f.severity != level::problem; });
    return problems;
}

class node_test {
public:
    node_test() {
        report found;
        std::vector<std::string> ports;
        found.examine("plug-in",
                      [&] { ports = check_plug_in(found) ? check_adapters(found, false) : ports; });
        card.host = mlx4::host_name();
        card.rank = mlx4::launcher_rank();
        card.traits["version"] = format(PACKAGE_VERSION " on UCX %s", ucp_get_version_string());
        for (const std::string& port : ports) {
            found.examine(port, [&] {
                if (tools::node("rc_mlx4", port).offers_transport()) {
                    card.ports.push_back(rails_.emplace_back(port).describe());
                }
            });
        }
        if (!rails_.empty()) {
            card.traits["port count"] = std::to_string(rails_.size());
        } else if (!found.has_problem()) {
            found.add(level::problem, "adapters",
                      "UCX_IB_SUBNET_PREFIX excludes every active port");
        }
        card.faults = problems_in(found);
        for (const rail_test& rail : rails_) {
            if (const std::optional<finding> errors = check_error_counters(rail.port())) {
                card.faults.push_back(*errors);
            }
        }
    }

    member_result run(const std::vector<member>& roster, unsigned self, clock::duration patience) {
        member_result result;
        report found;
        found.examine("test", [&] {
            for (unsigned number = 0; rail_test & rail : rails_) {
                rail.start(roster, self, number++);
            }
            while (
                !std::ranges::all_of(rails_, [&](rail_test& r) { return r.is_done(patience); })) {
                progress();
            }
            for (rail_test& rail : rails_) {
                std::ranges::copy(rail.results(), std::back_inserter(result.links));
            }
            sound_ = true;
        });
        result.faults = problems_in(found);
        return result;
    }

    // Answers those who are still testing. What fails now shows in their results.
    void serve() {
        if (!std::exchange(sound_, false)) {
            return std::this_thread::sleep_for(10ms);
        }
        report().examine("test", [this] {
            progress();
            sound_ = true;
        });
    }

    member card;

private:
    // Spins while packets come, so that round trips hold no time asleep.
    void progress() {
        for (rail_test& rail : rails_) {
            heard_ = rail.progress() ? clock::now() : heard_;
        }
        clock::now() - heard_ < 10ms ? std::this_thread::yield() : std::this_thread::sleep_for(2ms);
    }

    std::list<rail_test> rails_;
    clock::time_point heard_ = clock::now();
    bool sound_ = false; // the ports have been started, and have not failed since
};

} // namespace

std::optional<verdict> take_part(const std::string& directory, size_t expected,
                                 clock::duration patience) {
    meeting all(directory, expected, patience);
    node_test own;
    std::vector<member> roster;
    for (const std::string& card : all.gather(to_json(own.card))) {
        roster.push_back(member_from_json(card));
    }
    const auto texts =
        all.conclude(to_json(own.run(roster, all.own_place(), patience)), [&] { own.serve(); });
    if (!texts) {
        return std::nullopt;
    }
    std::vector<std::optional<member_result>> results;
    for (const std::string& text : *texts) {
        results.push_back(text.empty() ? std::nullopt : std::optional(result_from_json(text)));
    }
    return judge(roster, results, expected);
}

} // namespace doctor::fabric
