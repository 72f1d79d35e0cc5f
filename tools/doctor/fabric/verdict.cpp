// SPDX-License-Identifier: BSD-3-Clause
// A fault shows at both ends of a link. It is laid to the node that has it on most of its links.
#include "tools/doctor/fabric/verdict.h"

#include <algorithm>
#include <numeric>

namespace doctor::fabric {
namespace {

// A link, with what both of its ends saw.
struct link {
    unsigned ends[2]{};
    bool answered = true;
    std::string unreachable, data_fault;
    unsigned sent = 0, lost = 0;
    double microseconds = 0;

    bool touches(unsigned node) const { return ends[0] == node || ends[1] == node; }
};
using link_list = std::vector<link>;

link_list those(const link_list& links, auto&& wanted) {
    link_list chosen;
    std::ranges::copy_if(links, std::back_inserter(chosen), wanted);
    return chosen;
}

link_list links_of(unsigned node, const link_list& links) {
    return those(links, [node](const link& l) { return l.touches(node); });
}

// Leaves out the links to a member with no result, which has a finding of its own.
link_list links_on(unsigned rail, const std::vector<std::optional<member_result>>& results) {
    const auto tested = [&](unsigned node) {
        return node < results.size() && results[node] && !results[node]->links.empty();
    };
    std::map<std::pair<unsigned, unsigned>, link> joined;
    for (unsigned node = 0; node < results.size(); ++node) {
        const member_result own = results[node].value_or(member_result{});
        for (const link_result& seen : own.links) {
            if (seen.rail == rail && tested(seen.partner)) {
                link& both = joined[std::minmax(node, seen.partner)];
                std::tie(both.ends[0], both.ends[1]) = std::minmax(node, seen.partner);
                both.answered &= seen.probes.answered;
                both.unreachable = std::max(both.unreachable, seen.unreachable);
                both.data_fault = std::max(both.data_fault, seen.data_fault);
                both.sent += seen.probes.sent;
                both.lost += seen.probes.lost;
                both.microseconds = std::max(both.microseconds, seen.probes.microseconds);
            }
        }
    }
    link_list links;
    for (const auto& entry : joined) {
        links.push_back(entry.second);
    }
    return links;
}

// For each node, a number that it shares with all that it reaches, directly or through others.
std::vector<unsigned> islands_of(size_t nodes, const link_list& working) {
    std::vector<unsigned> island(nodes);
    std::iota(island.begin(), island.end(), 0);
    for (const link& l : working) {
        std::ranges::replace(island, unsigned{island[l.ends[1]]}, unsigned{island[l.ends[0]]});
    }
    return island;
}

// The value that occurs most often, and how often. Of equals, the first.
template <class T>
std::pair<T, size_t> commonest(const std::vector<T>& values) {
    std::map<T, size_t> counts;
    for (const T& value : values) {
        ++counts[value];
    }
    const T& most = *std::ranges::max_element(values, {}, [&](const T& v) { return counts[v]; });
    return {most, counts[most]};
}

std::string describe_loss(const link_list& links) {
    unsigned sent = 0, lost = 0;
    for (const link& l : links) {
        sent += l.sent;
        lost += l.lost;
    }
    return format("is lossy: %u of %u round trips were lost (%.1f%%)", lost, sent,
                  100.0 * lost / sent);
}

class examiner {
public:
    explicit examiner(const std::vector<member>& roster) : roster_(roster) {
        for (const member& node : roster) {
            const bool shared = std::ranges::count(roster, node.host, &member::host) > 1;
            const int number = node.rank >= 0 ? node.rank : static_cast<int>(result.nodes.size());
            result.nodes.push_back(shared ? format("%s[%d]", node.host.c_str(), number)
                                          : node.host);
        }
    }

    void name_the_absent(size_t expected) {
        if (roster_.size() >= expected) {
            return;
        }
        std::vector<std::string> ranks;
        for (int rank = 0; roster_.front().rank >= 0 && rank < static_cast<int>(expected); ++rank) {
            if (std::ranges::count(roster_, rank, &member::rank) == 0) {
                ranks.push_back(std::to_string(rank));
            }
        }
        result.found.add(level::problem, "fabric",
                         format("%zu of %zu nodes did not come%s%s", expected - roster_.size(),
                                expected, ranks.empty() ? "" : ": rank ",
                                listed(ranks, 20).c_str()),
                         "check that they run, and that they share the directory; or raise --wait");
    }

    void pass_on(unsigned node, const std::vector<finding>& faults) {
        for (const finding& fault : faults) {
            result.found.add(fault.severity, result.nodes[node], fault.topic + ": " + fault.text,
                             fault.cure);
        }
    }

    // Names those whose traits are unusual. `subject_of` gives the words that start the finding.
    void compare(auto&& traits_of, auto&& subject_of) {
        std::map<std::string, std::vector<std::string>> values;
        for (const member& node : roster_) {
            for (const auto& [name, value] : traits_of(node)) {
                values[name].push_back(value);
            }
        }
        for (const auto& [name, all] : values) {
            const auto [usual, count] = commonest(all);
            for (unsigned node = 0; node < roster_.size(); ++node) {
                const trait_list own = traits_of(roster_[node]);
                if (own.contains(name) && own.at(name) != usual) {
                    result.found.add(level::warning, result.nodes[node],
                                     format("%shas %s %s, where %zu of %zu have %s",
                                            subject_of(roster_[node]).c_str(), name.c_str(),
                                            own.at(name).c_str(), count, all.size(),
                                            usual.c_str()));
                }
            }
        }
    }

    void examine_rail(unsigned rail, const link_list& all) {
        constexpr const char* check_the_cable = "check its cable and its switch port";
        rail_ = rail;
        const link_list working = those(all, [](const link& l) { return l.answered; });
        blame(
            name_the_cut_off(all, working), level::problem, check_the_cable,
            [](const link& l) { return !l.answered; },
            [](const link_list& bad) { return "gets no answer" + reason_for(bad); });
        blame(
            working, level::problem, "run the doctor there with --self-test",
            [](const link& l) { return !l.data_fault.empty(); },
            [](const link_list& bad) { return "fails over rc_mlx4: " + bad.front().data_fault; });
        blame(
            working, level::warning, check_the_cable, [](const link& l) { return l.lost > 0; },
            describe_loss);
        summarize(all.size(), working);
    }

    verdict result;

private:
    static std::string reason_for(const link_list& links) {
        return links.front().unreachable.empty() ? "" : ": " + links.front().unreachable;
    }

    void accuse(unsigned node, level severity, const std::string& text, const char* cure) {
        result.found.add(severity, result.nodes[node],
                         roster_[node].ports.at(rail_).name + ' ' + text, cure);
    }

    std::string name_of(const link& l) const {
        return result.nodes[l.ends[0]] + " to " + result.nodes[l.ends[1]];
    }

    // Names all that are apart from the largest island, and returns the links within that.
    link_list name_the_cut_off(const link_list& all, const link_list& working) {
        const std::vector<unsigned> island = islands_of(roster_.size(), working);
        const auto [mainland, size] = commonest(island);
        const auto is_apart = [&, main = mainland, alone = size == 1](unsigned node) {
            return alone || island[node] != main;
        };
        const link_list broken = those(all, [](const link& l) { return !l.answered; });
        for (unsigned node = 0; node < roster_.size(); ++node) {
            if (!is_apart(node) || links_of(node, all).empty()) {
                continue;
            }
            const link_list own = links_of(node, broken);
            const std::string reason = own.empty() ? "" : reason_for(own);
            const auto company = std::ranges::count(island, island[node]) - 1;
            accuse(node, level::problem,
                   company == 0 ? format("is cut off: it reaches none of its %zu partners%s",
                                         own.size(), reason.c_str())
                                : format("is cut off, with %td more, from the rest%s", company,
                                         reason.c_str()),
                   reason.empty() ? "check its cable, its switch and the subnet manager" : "");
        }
        return those(all,
                     [&](const link& l) { return !is_apart(l.ends[0]) && !is_apart(l.ends[1]); });
    }

    // What no node accounts for lies between two nodes: in a switch, or a cable between switches.
    void blame(const link_list& links, level severity, const char* cure, auto&& is_bad,
               auto&& describe) {
        const link_list bad = those(links, is_bad);
        link_list unexplained = bad;
        for (unsigned node = 0; node < roster_.size(); ++node) {
            const link_list own = links_of(node, bad);
            if (2 * own.size() > links_of(node, links).size()) {
                accuse(node, severity, describe(own), cure);
                std::erase_if(unexplained, [node](const link& l) { return l.touches(node); });
            }
        }
        for (const link& l : unexplained) {
            result.found.add(severity, "fabric",
                             "the path from " + name_of(l) + ' ' + describe(link_list{l}),
                             "check the switches between them, as ibtracert lists them");
        }
    }

    void summarize(size_t tried, link_list working) {
        if (working.empty()) {
            return;
        }
        std::ranges::sort(working, {}, &link::microseconds);
        const size_t sound = those(working, [](const link& l) {
                                 return l.lost == 0 && l.data_fault.empty();
                             }).size();
        const std::string topic = format("rail %u", rail_ + 1);
        result.found.add(
            sound == tried ? level::ok : level::note, topic,
            format("%zu of %zu links carried exact data and lost nothing", sound, tried));
        result.found.add(level::note, topic,
                         format("round trip, us (meaningless on mlx4sim): median %.1f, slowest "
                                "%.1f from %s",
                                working[working.size() / 2].microseconds,
                                working.back().microseconds, name_of(working.back()).c_str()));
    }

    const std::vector<member>& roster_;
    unsigned rail_ = 0;
};

} // namespace

verdict judge(const std::vector<member>& roster,
              const std::vector<std::optional<member_result>>& results, size_t expected) {
    examiner work(roster);
    report& found = work.result.found;
    found.add(level::ok, "fabric", format("%zu nodes took part", roster.size()));
    work.name_the_absent(expected);
    size_t rails = 0;
    for (unsigned node = 0; node < roster.size(); ++node) {
        rails = std::max(rails, roster[node].ports.size());
        work.pass_on(node, roster[node].faults);
        if (const std::optional<member_result>& result = results[node]) {
            work.pass_on(node, result->faults);
        } else {
            found.add(level::problem, work.result.nodes[node], "came, but gave no result",
                      "see whether the doctor died there, or hangs");
        }
    }
    work.compare([](const member& node) { return node.traits; },
                 [](const member&) { return std::string(); });
    for (unsigned rail = 0; rail < rails; ++rail) {
        work.examine_rail(rail, links_on(rail, results));
        work.compare(
            [rail](const member& node) {
                return rail < node.ports.size() ? node.ports[rail].traits : trait_list{};
            },
            [rail](const member& node) { return node.ports[rail].name + ' '; });
    }
    return work.result;
}

} // namespace doctor::fabric
